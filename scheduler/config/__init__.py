"""Monitor files."""
