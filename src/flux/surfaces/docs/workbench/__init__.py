"""The workbench: an editor's page, and what runs its flows."""
