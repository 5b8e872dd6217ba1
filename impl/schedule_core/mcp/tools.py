"""What a model is told about the tools. The first three have the names and arguments of DeepSeek Harness's own."""

from typing import Any

from mcp.types import Tool, ToolAnnotations


def _object(*required: str, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _of(kind: str, description: str) -> dict[str, str]:
    return {"type": kind, "description": description}


_LOCAL_TIME = _object(
    "date",
    "time",
    date=_of("string", "Like 2027-03-01."),
    time=_of("string", "Like 09:00 or 09:00:00, on the 24-hour clock."),
    time_zone=_of("string", "An IANA name like Europe/Berlin, or UTC. Default: the user's zone, if it is known."),
)
_ID = _of("string", "An id from schedule_create or schedule_list, like sch-1, or the key that you gave it.")
_RULE = {
    "after_seconds": _of("number", "Once, this many seconds from now."),
    "at": {
        "description": "Once, at an RFC 3339 time like 2027-03-01T09:00:00+01:00, or at a local date and time.",
        "anyOf": [{"type": "string"}, _LOCAL_TIME],
    },
    "every_seconds": _of("number", "Again and again, at this interval from now, or from start."),
    "cron": _of("string", "Again and again, by a five-field line like '0 9 * * MON-FRI'."),
    "time_zone": _of(
        "string", "The zone of cron and of local times, like Europe/Berlin. Default: the user's, if known."
    ),
    "start": _of("string", "With every_seconds or cron: not before this time, like 2027-03-01T09:00, or this date."),
    "until": _of("string", "With every_seconds or cron: not after this time or date. 'never' means no end."),
}

_TOOLS = (
    Tool(
        name="schedule_create",
        description=(
            "Create a reminder that outlives this session and any restart. When it falls due, its prompt is "
            "delivered. Give exactly one of after_seconds, at, every_seconds and cron. "
            "A reminder runs no command."
        ),
        input_schema=_object(
            "prompt",
            prompt=_of("string", "What to be reminded of. It must make sense without this conversation."),
            **_RULE,
            key=_of(
                "string", "A name of your choice. Creating it again replaces that reminder, and adds no second one."
            ),
        ),
        annotations=ToolAnnotations(destructive_hint=False, open_world_hint=False),
    ),
    Tool(
        name="schedule_list",
        description=(
            "List your unfinished reminders, oldest first, with long prompts shortened. "
            "If the answer has truncated: true, call again with after_id set to the last id."
        ),
        input_schema=_object(after_id=_of("string", "List only those created after this id.")),
        annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False),
    ),
    Tool(
        name="schedule_delete",
        description="Cancel one of your reminders. If it is unknown or has finished, the answer has deleted: false.",
        input_schema=_object("id", id=_ID),
        annotations=ToolAnnotations(idempotent_hint=True, open_world_hint=False),
    ),
    Tool(
        name="schedule_update",
        description=(
            "Move, reword, pause or resume one of your unfinished reminders. Give only what should change. "
            "One of after_seconds, at, every_seconds and cron replaces its rule."
        ),
        input_schema=_object(
            "id",
            id=_ID,
            prompt=_of("string", "Its new text."),
            **_RULE,
            action=_of("string", "'pause' holds it. 'resume' ends a pause, if it was you who paused it."),
        ),
        annotations=ToolAnnotations(open_world_hint=False),
    ),
    Tool(
        name="schedule_get",
        description="One of your reminders, even a finished one: its whole prompt, and whether and when it fired.",
        input_schema=_object("id", id=_ID),
        annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False),
    ),
)
TOOLS = {tool.name: tool for tool in _TOOLS}


def instructions(zone: str | None) -> str:
    common = (
        "These tools keep reminders that outlive this session. Every answer has the present time as `now`: "
        "call schedule_list to learn it before you work out a date. "
    )
    if zone is None:
        return common + (
            "Times in answers are UTC. The user's time zone is not known: give time_zone with cron and with any "
            "local time, and ask the user if you do not know it."
        )
    return common + (
        f"The user's time zone is {zone}. A cron line, or a time with no offset, is read in that zone unless you give "
        "time_zone. Answers give each time in UTC, and in the user's zone under the same name with `Local` added."
    )
