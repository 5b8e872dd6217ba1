"""Three hosts share one store. Each conversation has a queue, which only the host that has it open serves."""

import tempfile
from datetime import timedelta

from schedule_core import ScheduleRegistry, Snooze
from schedule_core.testing import ManualClock

clock = ManualClock("2030-01-01T09:00:00Z")  # a real host leaves out `now` and `autostart`


class AgentHost:
    def __init__(self, db):
        self.conversations = {}  # the open ones: each id's messages
        self.calls = 0
        self.reg = ScheduleRegistry(db, executor=self.deliver, queues=[], now=clock, autostart=False)

    def open(self, chat):
        self.conversations[chat] = []
        self.reg.set_queue(chat, on_demand=True)  # having no worker is normal for it
        self.reg.serve(self.conversations)

    def close(self, chat):
        del self.conversations[chat]
        self.reg.serve(self.conversations)

    def deliver(self, rec):
        self.calls += 1
        messages = self.conversations.get(rec.queue)
        if messages is None:
            raise Snooze(1)  # it closed just after this was claimed
        messages.append(f"Reminder, due {rec.occurrence_at:%a %H:%M}: {rec.prompt}")

    def remind(self, chat, prompt, **rule):
        """What `schedule-core mcp --owner CHAT --queue CHAT` does when the model calls schedule_create."""
        self.reg.create(prompt, created_by=chat, queue=chat, **rule)


def live_through(hours):
    for _ in range(hours):
        clock.advance(timedelta(hours=1))
        for host in hosts:
            host.reg.sweep()


def report(news):
    problems = hosts[0].reg.health()
    print(f"{clock.now:%a %H:%M} {news}. Calls by host: {[host.calls for host in hosts]}. Problems: {problems}")


with tempfile.TemporaryDirectory() as folder:
    hosts = first, second, third = [AgentHost(f"{folder}/schedules.db") for _ in range(3)]
    first.open("chat-7")
    first.remind("chat-7", "check whether the build has passed", after="10m")
    first.remind("chat-7", "look at the error rate", every="1h")
    first.close("chat-7")
    second.open("chat-8")
    second.remind("chat-8", "ask how the trip was", after="1d")

    live_through(hours=72)
    report("chat-7 has been closed for three days")

    third.open("chat-7")
    third.reg.sweep()
    report("chat-7 is back, on the third host")
    print(*third.conversations["chat-7"], sep="\n")

    for host in hosts:
        host.reg.dispose()
