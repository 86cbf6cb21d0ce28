"""The host, which assembles the layers below and starts, resumes and replays runs."""
