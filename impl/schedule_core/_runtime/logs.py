"""The library's logger."""

import logging
import re
import traceback

from .._model.passwords import hide_passwords

logger = logging.getLogger("schedule_core")


def _escape_traceback(record: logging.LogRecord) -> bool:
    """An exception may quote a prompt. Formatters use this text, with no password and nothing for a terminal."""
    if record.exc_info and record.exc_info[1] is not None:
        text = hide_passwords("".join(traceback.format_exception(record.exc_info[1]))).rstrip().replace("\n", "\n  ")
        record.exc_text = re.sub(r"[^ -~\n]", lambda c: c[0] if c[0].isprintable() else ascii(c[0])[1:-1], text)
    return True


logger.addFilter(_escape_traceback)
