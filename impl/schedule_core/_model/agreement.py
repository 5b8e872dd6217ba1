"""What workers declare, and what a store should do about it. There is no I/O here.

During a deploy, workers with different code are alive together. Each compares the store with all their declarations:

- A schedule that it declares and the store lacks is added at once, so that new code does not wait for old code to go.
- A stored one changes only when every live worker that declares it agrees. So it does not swing between two versions.
- One that no live worker declares is marked undeclared, and the mark goes when any declares it again.

A worker writes only its own definitions, so the others need to publish no more than a digest of theirs.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple


class Declaration(NamedTuple):
    """What one worker's code declares, as the roster has it."""

    name: str
    digests: Mapping[str, str]  # of its schedules, by key
    aliases: Mapping[str, Sequence[str]]  # the keys that a schedule had in earlier code
    limits: Mapping[str, int]  # by queue
    prompts: Mapping[str, Sequence[str]]  # by queue, the only work that it can run
    unknown: Sequence[str]  # work that it cannot run in any other queue


class Stored(NamedTuple):
    """An unfinished schedule that was made by a declaration of the same name."""

    id: int
    key: str | None
    known_as: Collection[str]  # every key that any code has had for it
    digest: str
    undeclared: bool


class Step(NamedTuple):
    action: Literal["add", "change", "declare", "undeclare"]
    key: str | None = None  # of the worker's own definition
    id: int | None = None


def decide(
    own: Declaration, live: Iterable[Declaration], stored: Sequence[Stored], ended: Collection[str] = ()
) -> list[Step]:
    """What a live worker should do. `ended` are those of its keys whose rules have no occurrence left."""
    ours = match(own, stored)
    versions: dict[int, set[str]] = {row.id: set() for row in stored}
    for declaration in (own, *live):
        if declaration.name == own.name:
            for id, key in match(declaration, stored).items():
                versions[id].add(declaration.digests[key])
    steps = []
    for row in stored:
        wanted = bool(versions[row.id])
        if row.id in ours:
            key = ours[row.id]
            if own.digests[key] != row.digest and len(versions[row.id]) == 1:
                if key in ended:  # the new rule has no occurrence to store, and the old one must not go on
                    wanted = False
                else:
                    steps.append(Step("change", key, row.id))
            elif own.digests[key] != row.digest and key in ended:
                continue
            if wanted and row.undeclared:
                steps.append(Step("declare", key, row.id))
        if not wanted and not row.undeclared:
            steps.append(Step("undeclare", id=row.id))
    missing = own.digests.keys() - {*ours.values(), *ended}
    return steps + [Step("add", key) for key in own.digests if key in missing]


def match(declaration: Declaration, stored: Sequence[Stored]) -> dict[int, str]:
    """The key by which this code knows each stored schedule: its present one, or else one from before a renaming."""
    keys = {row.id: row.key for row in stored if row.key is not None and row.key in declaration.digests}
    taken = set(keys.values())
    for key in declaration.digests:
        if key not in taken:
            names = {key, *declaration.aliases.get(key, ())}
            for row in stored:
                if row.id not in keys and not names.isdisjoint(row.known_as):
                    keys[row.id] = key
                    break
    return keys


def limit_changes(
    queues: Iterable[str], live: Collection[Declaration], stored: Mapping[str, int]
) -> dict[str, int | None]:
    """The lowest limit that any live worker declares holds, since a limit protects something."""
    wanted = {
        queue: min((each.limits[queue] for each in live if queue in each.limits), default=None) for queue in queues
    }
    return {queue: limit for queue, limit in wanted.items() if limit != stored.get(queue)}
