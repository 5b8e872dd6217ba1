"""What a model is told about the tools. Their names and arguments are those of DeepSeek Harness's own."""

from typing import Any

from mcp.types import Tool, ToolAnnotations


def _object(*required: str, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _of(kind: str, description: str) -> dict[str, str]:
    return {"type": kind, "description": description}


_LOCAL_TIME = _object(
    "date",
    "time",
    "time_zone",
    date=_of("string", "Like 2027-03-01."),
    time=_of("string", "Like 09:00 or 09:00:00, on the 24-hour clock."),
    time_zone=_of("string", "An IANA name like Europe/Berlin, or UTC."),
)

_TOOLS = (
    Tool(
        name="schedule_create",
        description=(
            "Create a reminder that outlives this session and any restart. When it falls due, its prompt is "
            "delivered. Give exactly one of after_seconds, at, every_seconds and cron. "
            "A reminder runs no command. Times in the answer are UTC."
        ),
        input_schema=_object(
            "prompt",
            prompt=_of("string", "What to be reminded of. It must make sense without this conversation."),
            after_seconds=_of("number", "Once, this many seconds from now."),
            at={
                "description": "Once, at an RFC 3339 time like 2027-03-01T09:00:00+01:00, or at a local date and time.",
                "anyOf": [{"type": "string"}, _LOCAL_TIME],
            },
            every_seconds=_of("number", "Again and again, at this interval from now."),
            cron=_of("string", "Again and again, by a five-field line like '0 9 * * MON-FRI'. Needs time_zone."),
            time_zone=_of("string", "The zone of cron: an IANA name like Europe/Berlin, or UTC."),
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
        input_schema=_object("id", id=_of("string", "An id from schedule_create or schedule_list, like sch-1.")),
        annotations=ToolAnnotations(idempotent_hint=True, open_world_hint=False),
    ),
)
TOOLS = {tool.name: tool for tool in _TOOLS}
