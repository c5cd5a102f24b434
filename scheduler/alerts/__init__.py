"""Turns verdicts into incidents, and incidents into notifications that are sent once."""
