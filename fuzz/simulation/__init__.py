"""Real worker cores against the real SQLite store, on one thread and in virtual time.

`run` has the event loop and the faults, `process` stands in for a worker's shell and pool, `users` makes and edits
schedules, and `judge` has the checks. The spec follows every transaction, as in the differential machine.
"""
