"""What the process gives us: clocks, forks and logging."""
