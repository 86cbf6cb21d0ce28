"""What several surfaces share: conversations, served sessions, A2A and apps."""
