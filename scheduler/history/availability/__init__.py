"""Availability by quorum and coverage: when each monitor was observed, and when it was down."""
