"""`schedule-core mcp`, through the SDK's own stdio client."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

import pytest
from mcp import Client, StdioServerParameters, stdio_client

from schedule_core import InputError, JobSpec
from schedule_core.mcp import Reminders
from tests.cli.conftest import PROGRAM
from tests.rigs.stores import eventually

BERLIN = {"date": "2099-03-01", "time": "09:00", "time_zone": "Europe/Berlin"}
MISTAKES = [
    ({}, "invalid_selector", "after_seconds, at, every_seconds and cron"),
    ({"after_seconds": 5, "cron": "@daily"}, "invalid_selector", "exactly one"),
    ({"after_seconds": 5, "prompt": " "}, "invalid_prompt", "blank"),
    ({"after_seconds": 5, "prompt": None}, "invalid_prompt", "text"),
    ({"after_seconds": 5, "command": "ls"}, "invalid_rule", "unknown argument 'command'"),
    ({"after_seconds": 5, "created_by": "other"}, "invalid_rule", "unknown argument"),
    ({"after_seconds": "5m"}, "invalid_rule", "after_seconds must be a number"),
    ({"every_seconds": True}, "invalid_rule", "every_seconds must be a number"),
    ({"after_seconds": -5}, "not_future", "now is"),
    ({"after_seconds": 10**30}, "time_out_of_range", "9999"),
    ({"every_seconds": 5}, "frequency_too_high", "at least 300 seconds"),
    ({"cron": "0 9 * * *"}, "invalid_time_zone", "needs a time_zone"),
    ({"at": "2099-03-01T09:00:00"}, "invalid_time_zone", "offset"),
    ({"at": 5}, "invalid_rule", "RFC 3339"),
    ({"at": BERLIN | {"second": 1}}, "invalid_rule", "only these"),
    ({"at": BERLIN | {"time_zone": "Berlin"}}, "invalid_time_zone", "Europe/Berlin"),
    ({"at": BERLIN | {"date": "2099-10-25", "time": "02:30"}}, "invalid_rule", "2099-10-25T02:30:00+02:00"),
    ({"at": BERLIN, "time_zone": "UTC"}, "invalid_time_zone", "differ"),
]


@asynccontextmanager
async def agent(cli, *options, **settings):
    """Yields a function that calls a tool, and returns its answer."""
    server = StdioServerParameters(command=PROGRAM, args=["mcp", *options], env=cli.env)
    async with Client(stdio_client(server), read_timeout_seconds=60, **settings) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(f"schedule_{tool}", arguments)
            answer = json.loads(result.content[0].text)
            assert answer == result.structured_content and result.is_error == ("message" in answer)
            return answer

        call.tools = (await client.list_tools()).tools
        yield call


def reminders(registry, cap=100):
    return Reminders(registry, "me", "default", cap, timedelta(minutes=5))


def test_an_agent_manages_its_own_reminders_and_nothing_else(command, db, registries):
    reg = registries(db)
    others = [
        reg.create("another agent's", after=600, created_by="you", key="theirs"),
        reg.create("a person's", after=600),
        reg.create("a command", after=600, created_by="me", job=JobSpec("shell", "true")),
    ]

    async def talk():
        async with agent(command.on(db), "--owner", "me", "--max-schedules", "6") as call:
            assert [tool.name for tool in call.tools] == ["schedule_create", "schedule_list", "schedule_delete"]
            rules = [
                {"at": BERLIN},
                {"at": "2099-03-01T09:00:00+01:00"},
                {"after_seconds": 600, "cron": None},
                {"every_seconds": 3600},
                {"cron": "0 9 * * MON", "time_zone": "UTC"},
            ]
            made = [await call("create", prompt="tea \u8336", **rule) for rule in rules]
            common = {"kind": "at", "prompt": "tea \u8336", "scheduledAt": "2099-03-01T08:00:00.000Z"}
            assert made[0] == {"id": "sch-4", **common, "state": "scheduled"} == made[1] | {"id": "sch-4"}
            assert [view["kind"] for view in made[2:]] == ["after", "every", "cron"]
            assert (made[3]["everySeconds"], made[4]["cron"]) == (3600, "0 9 * * MON")
            assert await call("list") == {"schedules": made, "truncated": False}

            for arguments, code, advice in MISTAKES:
                error = await call("create", **{"prompt": "x"} | arguments)
                assert error["code"] == code and advice in error["message"], arguments
            assert "unknown argument 'owner'" in (await call("list", owner="you"))["message"]
            assert "id must be" in (await call("delete"))["message"]
            assert "unknown tool" in (await call("run"))["message"]
            assert len(reg.list(status="all")) == 8

            assert await call("delete", id="sch-4") == {"id": "sch-4", "deleted": True}
            for id in ("sch-4", "sch-99", "theirs", *(record.id for record in others)):
                assert await call("delete", id=id) == {"id": id, "deleted": False, "code": "schedule_not_found"}

            rush = await asyncio.gather(*(call("create", prompt="x", after_seconds=600) for _ in range(20)))
            assert sorted(answer.get("code", "made") for answer in rush) == ["made"] * 2 + ["too_large"] * 18

    asyncio.run(talk())
    assert [reg.get(record.id) for record in others] == others


def test_a_reminder_outlives_its_server_and_is_delivered_by_a_worker(cli, tmp_path):
    async def talk():
        async with agent(cli, "--queue", "chat", mode="legacy") as call:
            return await call("create", prompt="check the build", after_seconds=0.001)

    made = asyncio.run(talk())
    worker = cli.worker("--queue", "chat", "--json")
    delivered = json.loads(eventually(lambda: worker.out))
    assert (delivered["id"], delivered["prompt"], delivered["created_by"]) == (made["id"], "check the build", "agent")


def test_the_cap_holds_between_servers_that_share_an_owner(db, registries):
    servers = [reminders(registries(db), cap=3) for _ in range(6)]
    everyone_has_counted = threading.Barrier(len(servers))

    def rush(server):
        create = server._registry.create

        def create_together(*arguments, **options):
            server._registry.create = create
            everyone_has_counted.wait(30)
            return create(*arguments, **options)

        server._registry.create = create_together
        with suppress(InputError):
            return server.schedule_create("x", after_seconds=600)["id"]

    with ThreadPoolExecutor(len(servers)) as pool:
        admitted = set(pool.map(rush, servers)) - {None}
    assert 1 <= len(admitted) <= 3 and admitted == {record.id for record in registries(db).list()}


@pytest.mark.parametrize("prompt", ["x" * 100_000, "\x01" * 600, "x"], ids=["long", "escaped", "many"])
def test_a_list_is_bounded_and_can_be_continued(reg, prompt):
    ids = reg.create_many([{"prompt": prompt, "after": 600, "created_by": "me"}] * (250 if prompt == "x" else 50))
    pages = [reminders(reg).schedule_list()]
    while pages[-1]["truncated"]:
        pages.append(reminders(reg).schedule_list(pages[-1]["schedules"][-1]["id"]))
    assert len(pages) > 1 and max(len(json.dumps(page)) for page in pages) < 20_100
    views = [view for page in pages for view in page["schedules"]]
    assert [view["id"] for view in views] == ids
    assert (views[0]["prompt"], "promptTruncated" in views[0]) == (prompt[:500], prompt != "x")
