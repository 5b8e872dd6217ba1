"""The columns of the three tables. Each dialect has its own spelling of the words in braces."""

# Times and durations are integer milliseconds, and times count from 1970 in UTC.
# What changes comes first, so that reading it never has to step over a long prompt.
SCHEDULES = {
    "id": "{number}",
    "status": "TEXT NOT NULL DEFAULT 'scheduled'",  # never 'overdue': readers work that out
    "scheduled_at": "{integer} NOT NULL",
    "next_at": "{integer}",  # the oldest unsettled occurrence of a recurring rule
    "extra_at": "{integer}",  # an occurrence that run_now added to one
    "occurrence_at": "{integer}",
    "claimed_by": "TEXT",
    "lease_until": "{integer}",
    "retry_at": "{integer}",
    "timed_at": "{integer}",  # when lease_until or retry_at was set
    "token": "{integer} NOT NULL DEFAULT 0",
    "attempt": "{integer} NOT NULL DEFAULT 0",  # 0 under a lease: it was given a new time during the run
    "failures": "{integer} NOT NULL DEFAULT 0",  # the attempts that count against max_attempts
    "losses": "{integer} NOT NULL DEFAULT 0",  # leases lost in a row
    "tried_at": "{integer}",  # an unsettled occurrence that can no longer be missed
    "dispatch_count": "{integer} NOT NULL DEFAULT 0",
    "dispatched_at": "{integer}",
    "previous_at": "{integer}",  # these three lead back from a false future
    "high_water": "{integer}",
    "stretches": "TEXT",
    "created_at": "{integer} NOT NULL",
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
    "schedule_id": "{integer} NOT NULL",
    "kind": "TEXT NOT NULL",
    "at": "{integer} NOT NULL",
    "worker": "TEXT",
    "token": "{integer} NOT NULL",
    "occurrence_at": "{integer}",
    "scheduled_at": "{integer} NOT NULL",
    "next_at": "{integer}",
    "details": "TEXT",
}
TABLES = {
    "schedules": SCHEDULES,
    "schedule_events": EVENTS,
    "schedule_meta": {"name": "TEXT PRIMARY KEY", "value": "TEXT NOT NULL"},
}
