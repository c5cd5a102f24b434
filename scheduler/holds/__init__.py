"""Holds are silences and declared maintenance windows."""
