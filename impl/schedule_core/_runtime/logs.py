"""The library's logger."""

import logging
import re
import traceback

logger = logging.getLogger("schedule_core")


def _escape_traceback(record: logging.LogRecord) -> bool:
    """An exception may quote a prompt. Formatters use this text, in which nothing can act on a terminal."""
    if record.exc_info and record.exc_info[1] is not None:
        text = "".join(traceback.format_exception(record.exc_info[1])).rstrip().replace("\n", "\n  ")
        record.exc_text = re.sub(r"[^ -~\n]", lambda c: c[0] if c[0].isprintable() else ascii(c[0])[1:-1], text)
    return True


logger.addFilter(_escape_traceback)
