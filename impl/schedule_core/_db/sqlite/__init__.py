"""SQLite: one file, one writer at a time, any number of processes on one machine."""
