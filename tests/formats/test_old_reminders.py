"""What the MCP server of 0.1 stored, under today's server and hosts."""

from datetime import timedelta

from schedule_core.mcp import Reminders
from schedule_core.testing import ManualClock


def test_reminders_of_the_old_server_are_seen_and_delivered_by_either_kind_of_host(path, old_release, registries):
    old = old_release(path)
    made = old("""
        from schedule_core.mcp import Reminders
        tools = Reminders(ScheduleRegistry(db, now=clock), "chat-7", "agents", 100, timedelta(minutes=5))
        [tools.schedule_create(prompt, after_seconds=600) for prompt in ("first", "second")]
    """)
    old.kill()

    clock, inboxes = ManualClock("2030-01-01T00:00:00Z"), {}

    def deliver(rec):
        return inboxes[rec.created_by].append(rec.prompt) if rec.created_by in inboxes else "retry"

    shared, own = (
        registries(path, now=clock, executor=deliver, autostart=False, queues=[queue]) for queue in ("agents", "chat-7")
    )
    tools = Reminders(shared, "chat-7", "chat-7", 100, timedelta(minutes=5))
    assert tools.schedule_list()["schedules"] == made
    assert clock.run(shared, "15m") == 0
    inboxes["chat-7"] = []
    own.update(made[1]["id"], queue="chat-7")
    assert (clock.run(own, "1m"), clock.run(shared, "1m"), inboxes) == (1, 1, {"chat-7": ["second", "first"]})
    assert all(tools.schedule_get(view["id"])["fired"] for view in made)
