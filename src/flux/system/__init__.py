"""The only code that touches the workspace, processes and the network for an operation."""
