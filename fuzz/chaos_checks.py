"""Holds a store to the ledger of a chaos run, once the run has healed."""

from collections import Counter, defaultdict
from itertools import pairwise

from fuzz.chaos import BATCH


def nothing_acknowledged_is_lost(registry, ledger):
    records = {rec.id: rec for rec in registry.list(status="all")}
    asked = {entry["id"] for entry in ledger.read("deleting")}
    deleted = {entry["id"] for entry in ledger.read("deleted", done=True)}
    acknowledged = [id for entry in ledger.read("created") for id in entry["ids"]]
    assert len(acknowledged) == len(set(acknowledged)), "an id was given out twice"
    for id in acknowledged:
        allowed = {"cancelled"} if id in deleted else {"cancelled", "dispatched"} if id in asked else {"dispatched"}
        assert records[id].status in allowed, records[id]
    sizes = Counter(rec.created_by for rec in records.values() if rec.created_by)
    assert set(sizes.values()) == {BATCH}, "part of a create_many was stored"
    returned = {(entry["id"], entry["token"]) for entry in ledger.read("returned")}
    for event in registry.events():
        assert event.kind != "dispatch" or (event.schedule_id, event.token) in returned, f"{event} never ran"
    assert {entry["code"] for entry in ledger.read("refused")} <= {"not_future", "store_busy"}
    return len(acknowledged)


def nothing_ran_early(registry, ledger):
    """By the very reading at which it was claimed. Any other would prove nothing, once the clock has been a year on."""
    due = {id: entry["due"] for entry in ledger.read("created") for id in entry["ids"]}
    claims = {(event.schedule_id, event.token): event.at for event in registry.events() if event.kind == "claim"}
    for call in ledger.read("call"):
        assert call["occurrence"] == due.get(call["id"], call["occurrence"]), call
        logged = claims[call["id"], call["token"]].timestamp()
        assert abs(call["reading"] - logged) < 0.002, f"{call} was claimed at {logged}, which its worker never read"
        assert logged >= call["occurrence"], f"{call} ran early"


def only_the_dead_were_declared_dead(registry, ledger):
    killed = {entry["victim"] for entry in ledger.read("killed")}
    for event in registry.events():
        assert event.details.get("reason") != "dead" or int(event.worker.split("-")[-2]) in killed, event


def every_duplicate_is_explained(registry, ledger):
    """Returns how many there were."""
    ending, recalls = {}, defaultdict(list)
    for event in registry.events():
        if event.kind in ("release", "dispatch"):
            ending[event.schedule_id, event.token] = event.details.get("reason", event.kind)
        elif event.details.get("reason") == "false_future":
            recalls[event.schedule_id].append(event.token)
    runs = defaultdict(list)
    for call in ledger.read("call"):
        assert ending.get((call["id"], call["token"])) != "unstarted", f"{call} was also handed back"
        runs[call["id"], call["occurrence"]].append(call["token"])
    for (id, _), tokens in runs.items():
        for first, second in pairwise(sorted(tokens)):
            lost = ending[id, first] in ("dead", "expired")
            recalled = any(first <= token < second for token in recalls[id])
            assert first != second and (lost or recalled), f"{id} ran under the tokens {tokens}"
    return sum(len(tokens) - 1 for tokens in runs.values())
