"""An agent's reminder falls due while its conversation is closed. The host answers "retry" until it is back."""

import tempfile
from datetime import timedelta

from schedule_core import ScheduleRegistry
from schedule_core.testing import ManualClock


class AgentHost:
    def __init__(self):
        self.conversations = {}  # the open ones: each id's messages

    def __call__(self, rec):
        messages = self.conversations.get(rec.created_by)
        if messages is None:
            return "retry"  # it stays overdue, through restarts too, and is offered again within a minute
        messages.append(f"Reminder, due at {rec.occurrence_at:%H:%M}: {rec.prompt}")
        return "done"


host, clock = AgentHost(), ManualClock("2030-01-01T09:00:00Z")  # a real host leaves out `now` and `autostart`
with (
    tempfile.TemporaryDirectory() as folder,
    ScheduleRegistry(f"{folder}/schedules.db", executor=host, now=clock, autostart=False) as reg,
):
    rec = reg.create("check whether the build has passed", after=timedelta(minutes=10), created_by="chat-7")

    clock.run(reg, timedelta(minutes=30))
    print(f"{clock.now:%H:%M} chat-7 is closed, and the reminder is {reg.get(rec.id).status}")

    host.conversations["chat-7"] = []
    clock.run(reg, timedelta(minutes=1))
    print(f"{clock.now:%H:%M} chat-7 is back, and the reminder is {reg.get(rec.id).status}")
    print(*host.conversations["chat-7"], sep="\n")
