"""The columns of each table. Each dialect has its own spelling of the words in braces.

0.1 checks the format only on opening. Each of its calls names `retry_at`, `created_at` or `schedule_id`, and must fail
once a store is migrated. So `schedules` and `schedule_events` never have a column with one of those names again.
"""

_COUNT = "{integer} NOT NULL DEFAULT 0"
_FLAG = _COUNT  # 0 or 1

# Times and durations are integer milliseconds, and times count from 1970 in UTC.
# What changes comes first, so that reading it never has to step over a long prompt.
SCHEDULES = {
    "id": "{id}",
    "status": "TEXT NOT NULL DEFAULT 'scheduled'",  # never 'overdue': readers work that out
    "scheduled_at": "{integer} NOT NULL",
    "next_at": "{integer}",  # the first occurrence of a recurring rule that it does not owe yet
    "owed": "TEXT",  # [[occurrence, due], ...]. NULL for none, and for a one-shot that owes only its scheduled_at
    "spread_by": _COUNT,  # how long after its rule's own times it runs
    "occurrence_at": "{integer}",  # the one last taken up
    "claimed_by": "TEXT",
    "claimed_at": "{integer}",
    "lease_until": "{integer}",
    "moved_from": "TEXT",  # the queue that its lease counts against, if that is no longer its own
    "stopping": _FLAG,  # a user has asked the run to end
    "abandoned": _FLAG,  # its worker has shut down, and could not stop the run
    "unconfirmed": _FLAG,  # its run can still be missed, and no renewal has shown yet that it has started
    "delayed_until": "{integer}",
    "timed_at": "{integer}",  # when lease_until or delayed_until was set
    "pinned": _FLAG,  # the run asked for its own delay, so a newer occurrence does not replace this one
    "token": _COUNT,
    "attempt": _COUNT,
    "failures": _COUNT,  # the attempts that count against max_attempts
    "losses": _COUNT,  # leases lost in a row
    "tried_at": "{integer}",  # an owed occurrence that can no longer be missed
    "dispatch_count": _COUNT,
    "dispatched_at": "{integer}",
    "previous_at": "{integer}",  # these three lead back from a false future
    "high_water": "{integer}",
    "stretches": "TEXT",
    "zone_data": "{integer}",  # the release of tzdata by which a cron line's next_at was found
    "utc_offset": "{integer}",  # and the zone's offset then, in seconds
    "undeclared_at": "{integer}",  # since when no running code declares it. Its status is then 'paused'
    "pause_kept": _FLAG,  # and a user has paused it too
    "streak": _COUNT,  # failed attempts in a row, across occurrences. No rule reads this or the next three
    "interruptions": _COUNT,  # in a row
    "gave_up_at": "{integer}",  # when its latest occurrence was given up or missed
    "set_aside_at": "{integer}",  # when it was found damaged
    "size": _COUNT,  # characters of prompt, job and payload, which a claim must know without reading them
    "added_at": "{integer} NOT NULL",
    "created_by": "TEXT",
    "key": "TEXT",
    "queue": "TEXT NOT NULL",
    "rule": "TEXT NOT NULL",
    "limits": "TEXT",
    "last_error": "TEXT",
    "job": "{json}",
    "payload": "{json}",
    "prompt": "TEXT NOT NULL",
}
EVENTS = {
    "seq": "{number}",
    "schedule": "{integer} NOT NULL",  # its id
    "place": "{integer} NOT NULL",  # the schedule's
    "kind": "TEXT NOT NULL",
    "at": "{integer} NOT NULL",
    "worker": "TEXT",
    "token": "{integer} NOT NULL",  # this and the next three are the row's, just after the change
    "occurrence_at": "{integer}",
    "scheduled_at": "{integer} NOT NULL",
    "next_at": "{integer}",
    "owed_at": "{integer}",  # the oldest occurrence that a recurring schedule owes
    "outcome": "TEXT",  # only where a run ends, or is missed
    "attempt": "{integer}",  # that run's
    "claimed_at": "{integer}",
    "queue": "TEXT",  # only beside an outcome. The schedule may move to another later
    "details": "TEXT",
}
WORKERS = {
    "name": "TEXT PRIMARY KEY",
    "host": "TEXT NOT NULL",
    "pid": "{integer} NOT NULL",
    "version": "TEXT NOT NULL",
    "queues": "TEXT NOT NULL",  # a JSON array
    "lease": "{integer} NOT NULL",  # it counts as alive for this long after seen_at
    "started_at": "{integer} NOT NULL",
    "seen_at": "{integer} NOT NULL",
    "declaration": "TEXT",  # what its code declares: see `agreement`
}
QUEUES = {
    "name": "TEXT PRIMARY KEY",
    "max_leases": "{integer}",  # what set_queue gave, which is stronger than the next
    "declared_max_leases": "{integer}",
    "paused": _FLAG,
    "on_demand": _FLAG,
}
# Which schedules a named set has made. An entry outlasts its schedule, so that a finished one-shot is not made again.
SETS = {
    "schedule_id": "{integer} PRIMARY KEY",
    "name": "TEXT NOT NULL",
    "declared": _FLAG,  # by workers, rather than applied
    "known_as": "TEXT NOT NULL",  # a JSON array of every key that the set has had for it
    "given_rule": "TEXT NOT NULL",
}
CURSORS = {
    "name": "TEXT PRIMARY KEY",
    "passed": "{integer} NOT NULL",  # the seq of the last log entry that is dealt with
    "holder": "TEXT",  # who is dealing with the next
    "lease": _COUNT,  # for this long after used_at
    "used_at": "{integer} NOT NULL",
}
COUNTERS = {
    "measure": "TEXT NOT NULL",
    "queue": "TEXT NOT NULL",  # this and the next two are empty or 0 where the measure is not divided by them
    "outcome": "TEXT NOT NULL",
    "bucket": "{integer} NOT NULL",  # a histogram's upper bound, or the number of an hour
    "total": "{integer} NOT NULL",
}
TABLES = {
    "schedules": SCHEDULES,
    "schedule_events": EVENTS,
    "schedule_workers": WORKERS,
    "schedule_queues": QUEUES,
    "schedule_sets": SETS,
    "schedule_cursors": CURSORS,
    "schedule_counters": COUNTERS,
    "schedule_meta": {"name": "TEXT PRIMARY KEY", "value": "TEXT NOT NULL"},
}
