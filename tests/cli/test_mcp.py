"""`schedule-core mcp`, through the SDK's own stdio client."""

import asyncio
import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, stdio_client

from schedule_core import InputError, JobSpec, verify
from schedule_core.mcp import Reminders
from schedule_core.testing import ManualClock
from tests.cli.conftest import PROGRAM
from tests.rigs.stores import eventually

TOOLS = [f"schedule_{name}" for name in ("create", "list", "delete", "update", "get")]
BERLIN = {"date": "2099-03-01", "time": "09:00", "time_zone": "Europe/Berlin"}
MISTAKES = [
    ({}, "invalid_selector", "after_seconds, at, every_seconds and cron"),
    ({"after_seconds": 5, "cron": "@daily"}, "invalid_selector", "after_seconds and cron are each a rule"),
    ({"every_seconds": 0, "at": ""}, "invalid_selector", "exactly one"),
    ({"after_seconds": 5, "key": "sch-1"}, "invalid_rule", "key must be a name"),
    ({"after_seconds": 5, "key": "k" * 250}, "too_large", "key is over 246"),
    ({"after_seconds": 5, "until": "2099-01-01T00:00Z"}, "invalid_rule", "go with every"),
    ({"after_seconds": 5, "prompt": " "}, "invalid_prompt", "blank"),
    ({"after_seconds": 5, "prompt": None}, "invalid_prompt", "text"),
    ({"after_seconds": 5, "command": "ls"}, "invalid_rule", "unknown argument 'command'"),
    ({"after_seconds": 5, "created_by": "other"}, "invalid_rule", "unknown argument"),
    ({"after_seconds": "soon"}, "invalid_rule", "after_seconds must be a number"),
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
            assert abs(datetime.fromisoformat(answer.pop("now")) - datetime.now(UTC)) < timedelta(minutes=1)
            return answer

        call.instructions = client.instructions
        call.tools = (await client.list_tools()).tools
        yield call


def reminders(registry, cap=100, owner="me", zone=None):
    return Reminders(registry, owner, "default", cap, timedelta(minutes=5), zone)


def refusal(call, *arguments, **options):
    with pytest.raises(InputError) as caught:
        call(*arguments, **options)
    return caught.value.message


@pytest.mark.slow_on_postgres
def test_an_agent_manages_its_own_reminders_and_nothing_else(command, db, registries):
    reg = registries(db)
    others = [
        reg.create("another agent's", after=600, created_by="you", key="theirs"),
        reg.create("a person's", after=600),
        reg.create("a command", after=600, created_by="me", job=JobSpec("shell", "true")),
    ]

    async def talk():
        async with agent(command.on(db), "--owner", "me", "--max-schedules", "6") as call:
            assert [tool.name for tool in call.tools] == TOOLS
            assert "time zone is not known" in call.instructions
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
                assert (await call("update", id=id, prompt="mine", action="pause"))["code"] == "schedule_not_found"
                assert (await call("get", id=id)).get("state") == ("cancelled" if id == "sch-4" else None)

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


EMPTY = {"after_seconds": 0, "at": "", "every_seconds": 0, "cron": "", "time_zone": "", "start": "", "key": ""}


@pytest.mark.parametrize(
    ("arguments", "due"),
    [
        (EMPTY | {"every_seconds": 7200}, "01T02:00"),
        (EMPTY | {"after_seconds": "1200", "at": dict.fromkeys(BERLIN, "")}, "01T00:20"),
        (EMPTY, "01T00:00"),
        ({"after_seconds": "20 minutes", "cron": "null"}, "01T00:20"),
        ({"at": {"date": "2030-01-02", "time": "9:00", "time_zone": "Europe/Berlin"}}, "02T08:00"),
        ({"at": '{"date": "2030-01-02", "time": "9:00", "time_zone": "Europe/Berlin"}'}, "02T08:00"),
        ({"at": {"date": "2030-01-02", "time": "9 pm", "time_zone": ""}}, "02T12:00"),
        ({"at": "2030-01-02 18:00"}, "02T09:00"),
        ({"at": "2030-01-02T18:00+01:00"}, "02T17:00"),
        ({"at": "2030-01-02T18:00:00.000Z"}, "02T18:00"),
        ({"cron": "0 10 * * *"}, "01T01:00"),
        ({"cron": "0 10 * * *", "time_zone": "UTC"}, "01T10:00"),
        ({"cron": "0 10 * * *", "start": "2030-01-05", "until": "2030-01-05"}, "05T01:00"),
        ({"every_seconds": 600, "start": "2030-01-05T12:00", "until": "never"}, "05T03:00"),
    ],
)
def test_arguments_are_understood_as_models_send_them(registries, path, arguments, due):
    tools = reminders(registries(path, now=ManualClock()), zone="Asia/Tokyo")
    assert tools.schedule_create("x", **arguments)["scheduledAt"] == f"2030-01-{due}:00.000Z"


def test_an_agent_is_told_the_time_in_the_users_zone(cli, path):
    assert "Europe/Berlin" in cli.refuses("mcp", "--tz", "Berlin") and not Path(path).exists()

    async def talk():
        async with agent(cli, "--tz", "asia/kolkata") as call:
            assert "time zone is Asia/Kolkata" in call.instructions
            made = await call("create", prompt="x", at="2099-03-01 09:00")
            assert made["scheduledAt"] == "2099-03-01T03:30:00.000Z"
            assert made["scheduledAtLocal"] == "2099-03-01T09:00:00+05:30"
            for answer in (made, await call("list"), await call("get", id="none")):
                assert answer["nowLocal"].endswith("+05:30") and answer["userTimeZone"] == "Asia/Kolkata"
                assert answer["userWeekday"] == f"{datetime.fromisoformat(answer['nowLocal']):%A}"

    asyncio.run(talk())


def test_an_agent_moves_a_reminder_and_learns_when_it_fired(db, registries):
    clock, delivered = ManualClock(), []
    reg = registries(db, now=clock, executor=lambda rec: delivered.append(rec.prompt), autostart=False)
    tools, long = reminders(reg, zone="Asia/Tokyo"), "tea " * 500
    tools.schedule_create("coffee", key="drink", after_seconds=600)
    assert tools.schedule_update("drink", at="2030-01-01 11:00")["scheduledAt"] == "2030-01-01T02:00:00.000Z"
    fillers = {name: value for name, value in EMPTY.items() if name != "key"}
    assert "nothing to change" in refusal(tools.schedule_update, "drink", "", "", **fillers)
    assert tools.schedule_update("drink", long, **fillers)["scheduledAt"] == "2030-01-01T02:00:00.000Z"
    clock.run(reg, "1h")
    assert tools.schedule_get("drink")["fired"] is False
    clock.run(reg, "2h")
    seen = tools.schedule_get("drink")
    assert delivered == [long] == [seen["prompt"]] and seen == tools.schedule_get("sch-1")
    assert (seen["state"], seen["fired"], seen["firedCount"]) == ("dispatched", True, 1)
    assert seen["lastFiredAtLocal"] == "2030-01-01T11:00:00+09:00"
    assert "has finished" in refusal(tools.schedule_update, "drink", after_seconds=5)


def test_a_cron_reminder_stays_in_its_zone_until_another_is_named(reg):
    tools = reminders(reg, zone="Asia/Tokyo")
    tools.schedule_create("x", key="k", cron="0 9 * * *", time_zone="Europe/Berlin")
    changed = tools.schedule_update("k", cron="0 10 * * *", until="2099-01-01")
    assert (changed["timeZone"], changed["until"]) == ("Europe/Berlin", "2099-01-01T22:59:59.000Z")
    changed = tools.schedule_update("k", time_zone="UTC", until="never")
    assert changed["timeZone"] == "UTC" and "until" not in changed
    assert tools.schedule_update("k", at="2099-01-01 09:00")["scheduledAt"] == "2099-01-01T00:00:00.000Z"


def test_an_agents_key_replaces_only_its_own_reminder(db, registries):
    reg, job = registries(db), JobSpec("shell", "true")
    others = [reg.create("job", key=key, after=600, job=job) for key in ("backup", "agent:me:squatted")]
    others.append(reg.get(reminders(reg, owner="me:a").schedule_create("x", key="b", after_seconds=600)["id"]))
    tools = reminders(reg, cap=2)
    first = tools.schedule_create("one", key="backup", after_seconds=600)
    tools.schedule_create("two", key="a:b", after_seconds=600)
    again = tools.schedule_create("one again", key=" backup ", after_seconds=600)  # though the cap is reached
    assert again == first | {"prompt": "one again"} and again["key"] == "backup"
    assert tools.schedule_delete("backup") == {"id": first["id"], "deleted": True}
    assert "choose another" in refusal(tools.schedule_create, "x", key="squatted", after_seconds=600)
    for key in ("squatted", others[2].key):
        assert "no reminder" in refusal(tools.schedule_get, key)
    assert [reg.get(record.id) for record in others] == others


def test_an_agent_resumes_only_its_own_pauses(db, registries):
    reg = registries(db)
    id = reminders(reg).schedule_create("x", key="k", every_seconds=600)["id"]

    def act(action, **changes):
        return reminders(reg).schedule_update("k", action=action, **changes)["state"]

    assert act("pause") == act("pause") == "paused"
    assert reminders(reg).schedule_create("y", key="k", every_seconds=900)["state"] == "paused"
    assert act("resume") == act("resume") == "scheduled" and reg.get(id).payload is None

    act("pause")
    reg.resume(id)
    held = reg.pause(id)
    assert act("pause") == "paused"
    assert "ask the user" in refusal(act, "resume", prompt="changed")
    assert reg.get(id) == held
    reg.prune(0)
    assert "ask the user" in refusal(act, "resume")


def test_a_zone_alone_does_not_pass_for_moving_a_one_shot(reg):
    made = reg.create("x", after=600, created_by="me")
    assert "give the time" in refusal(reminders(reg).schedule_update, made.id, time_zone="Europe/Paris")


def test_an_agent_cannot_resume_what_an_operator_has_paused_as_well(db, registries):
    reg = registries(db)
    made = reg.create("x", after=600, created_by="me", payload=["the host's"])
    reminders(reg).schedule_update(made.id, action="pause")
    reg.pause(made.id)
    assert "ask the user" in refusal(reminders(reg).schedule_update, made.id, action="resume")
    with pytest.raises(InputError, match="paused only by 'me'"):
        reg.resume(made.id, by="me")
    assert reg.resume(made.id) == made and verify(db) == []


def test_an_offline_conversation_costs_nothing_and_is_served_at_once_on_return(db, registries):
    clock, calls = ManualClock(), []
    hosts = [
        registries(db, now=clock, autostart=False, queues=[f"chat-{n}"], executor=lambda _, n=n: calls.append(n))
        for n in range(3)
    ]
    hosts[0].set_queue("chat-7", on_demand=True)
    for _ in range(10):
        Reminders(hosts[0], "chat-7", "chat-7", 100, timedelta(minutes=5)).schedule_create("x", after_seconds=60)
    for host in hosts:
        clock.run(host, "1d")
    assert (calls, len(hosts[0].events()), hosts[0].health()) == ([], 10, [])
    hosts[2].serve(["chat-2", "chat-7"])
    assert [host.sweep() for host in hosts] == [0, 0, 10]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js and npm")
def test_the_official_typescript_client_can_use_every_tool(cli, tmp_path):
    install = ["npm", "install", "--prefix", ".", "--no-audit", "--ignore-scripts", "@modelcontextprotocol/sdk@1"]
    subprocess.run(install, cwd=tmp_path, check=True, capture_output=True, timeout=200)
    calls = [
        ("create", {"prompt": "tea \u8336", "key": "tea", "at": "2099-03-01 09:00", "after_seconds": 0}),
        ("update", {"id": "tea", "action": "pause"}),
        ("get", {"id": "tea"}),
        ("list", {}),
        ("delete", {"id": "tea"}),
        ("create", {"prompt": "x"}),
    ]
    client = ["node", shutil.copy(Path(__file__).with_name("mcp_client.mjs"), tmp_path)]
    server = [PROGRAM, "mcp", "--tz", "Europe/Berlin"]
    seen = json.loads(subprocess.check_output([*client, *server], input=json.dumps(calls).encode(), env=cli.env))
    assert seen["tools"] == TOOLS and "Europe/Berlin" in seen["instructions"]
    assert [result.get("isError", False) for result in seen["results"]] == [False] * 5 + [True]
    made, paused, got, listed, deleted, refused = (result["structuredContent"] for result in seen["results"])
    assert (made["prompt"], made["scheduledAt"]) == ("tea \u8336", "2099-03-01T08:00:00.000Z")
    assert (paused["state"], got["fired"], listed["schedules"][0]["key"]) == ("paused", False, "tea")
    assert (deleted["deleted"], refused["code"]) == (True, "invalid_selector")
