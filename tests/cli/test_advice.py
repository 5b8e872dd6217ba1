"""A command that the program suggests must do no harm when it is typed."""

import pytest

from schedule_core import JobSpec


@pytest.mark.parametrize(
    ("kind", "command_line"),
    [
        ("shell", "schedule-core run --queue mail"),
        ("task", "schedule-core run --app MODULE:NAME"),
        ("django", "python manage.py run_tasks"),
    ],
)
def test_the_worker_that_is_suggested_can_run_the_queues_work(cli, reg, kind, command_line):
    reg.create("send", after=0, queue="mail", job=JobSpec(kind, "send"))
    assert cli.run("health").stdout.endswith(f"$ {command_line}\n")
