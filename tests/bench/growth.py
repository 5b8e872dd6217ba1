"""What each call, command and tool costs on a store of a given size, in milliseconds."""

import asyncio
import itertools
import statistics
import subprocess
import sys
import time

from schedule_core import ScheduleRegistry

from .harness import PAYLOAD

DUE = 400  # overdue schedules for `claim` to take


def _timed(action, times):
    def once():
        began = time.perf_counter()
        action()
        return (time.perf_counter() - began) * 1e3

    return statistics.median(once() for _ in range(times))


def calls(db, size):
    with ScheduleRegistry(db, now=lambda: time.time() - 100) as past:
        past.create_many({"prompt": "due", "after": 1} for _ in range(DUE))
    with ScheduleRegistry(db) as registry:
        ids = itertools.cycle(f"sch-{n * 7919 % size + 1}" for n in range(size))
        made, held, keys = [], [], map(str, itertools.count(time.time_ns()))
        mine = (made[n % len(made)].id for n in itertools.count())
        page = f"sch-{size // 2}"
        actions = {
            "create": lambda: made.append(registry.create("work", after=9e6, payload=PAYLOAD, key=next(keys))),
            "get": lambda: registry.get(next(ids)),
            "list, a page": lambda: registry.list(limit=100, after_id=page),
            "list, overdue": lambda: registry.list(limit=100, status="overdue"),
            "events of one": lambda: registry.events(next(ids)),
            "events, a page": lambda: registry.events(limit=100, after_seq=size // 2),
            "claim": lambda: held.extend(registry.claim()),
            "renew": lambda: registry.renew(held[0]),
            "complete": lambda: registry.complete(held.pop()),
            "update": lambda: registry.update(next(mine), prompt=next(keys)),
            "pause": lambda: registry.pause(next(mine)),
            "resume": lambda: registry.resume(next(mine)),
            "run_now": lambda: registry.run_now(next(mine)),
            "delete": lambda: registry.delete(next(mine)),
        }
        costs = {name: _timed(action, DUE) for name, action in actions.items()}
        assert len(made) == DUE and not held and not registry.list(status="overdue")
        costs["open"] = _timed(lambda: ScheduleRegistry(db).dispose(), 20)
        costs |= {name: _timed(getattr(registry, name), 20) for name in ("health", "runs", "queues", "workers")}
        costs["prune, with nothing to do"] = _timed(lambda: registry.prune(older_than="100d"), 3)
        costs["stats"] = _timed(registry.stats, 3)
    return costs


def commands(db):
    def command(*words, times=3):
        arguments = [sys.executable, "-m", "schedule_core", words[0], "--db", db, *words[1:]]
        return _timed(lambda: subprocess.run(arguments, stdout=subprocess.DEVNULL, check=True), times)

    key = f"bench-{time.time_ns()}"
    costs = {"add": command("add", "work", "--after", "1h", "--key", key)}
    costs |= {verb: command(verb, key) for verb in ("show", "pause", "resume", "run-now")}
    costs["update"] = command("update", key, "--after", "2h")
    costs |= {"list --limit 100": command("list", "--limit", "100"), "log --last 100": command("log", "--last", "100")}
    costs |= {"status": command("status"), "delete": command("delete", key, times=1)}
    return {f"schedule-core {verb}": cost for verb, cost in costs.items()}


def tools(db):
    from mcp import Client, StdioServerParameters

    async def main():
        arguments = ["-m", "schedule_core", "mcp", "--db", db, "--owner", "bench"]
        costs = {"schedule_create": [], "schedule_list": [], "schedule_delete": []}

        async def call(tool, **given):
            began = time.perf_counter()
            answer = await client.call_tool(tool, given)
            costs[tool].append((time.perf_counter() - began) * 1e3)
            assert not answer.is_error
            return answer.structured_content

        async with Client(StdioServerParameters(command=sys.executable, args=arguments)) as client:
            for _ in range(50):
                made = await call("schedule_create", prompt="work", after_seconds=3600)
                await call("schedule_list")
                await call("schedule_delete", id=made["id"])
        return {tool: statistics.median(values) for tool, values in costs.items()}

    return asyncio.run(main())
