"""What the scheduler and the checker both use."""
