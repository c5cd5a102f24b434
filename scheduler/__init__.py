"""Plans and publishes checks, and turns their verdicts into accounts, alerts and pages."""
