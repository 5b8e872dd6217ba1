"""Values and the checking of input: what a schedule is, and when it runs. Nothing here does I/O on a store."""
