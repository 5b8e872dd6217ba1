"""The worker: what claims due schedules, runs them and keeps their leases."""
