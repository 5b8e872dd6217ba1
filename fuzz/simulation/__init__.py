"""Real worker cores against the real SQLite store, on one thread and in virtual time.

`run` has the event loop and the faults, `process` stands in for a worker's shell and pool, `users` makes and edits
schedules, `judge` checks what comes of it all, and `conduct` checks each of a core's decisions. The spec follows every
transaction, as in the differential machine.
"""
