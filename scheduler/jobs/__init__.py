"""Heartbeat monitors. A job calls the scheduler, which turns its calls and its silence into verdicts."""
