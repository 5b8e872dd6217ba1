"""Keeping a command to one user's workers.

The test is the first line of the command itself, so no executor and no older worker can pass over it.
"""

import re
import shlex

_TEST = '[ "$(command -p id -un)" = {user} ] || {{ echo {complaint} >&2; exit 1; }}\n'


def only_for(user: str, command: str) -> str:
    complaint = f"only a worker of the user {user} may run this"
    return _TEST.format(user=shlex.quote(user), complaint=shlex.quote(complaint)) + command


def split(stored: str) -> tuple[str | None, str]:
    """The user, if it is kept to one, and the command as it was written."""
    test, _, command = stored.partition("\n")
    found = re.search("of the user (.+) may run this", test)
    return (found[1], command) if found and only_for(found[1], command) == stored else (None, stored)
