"""The `schedule-core` command, which a plain install has too, but cannot run."""

import sys
from importlib.util import find_spec


def main() -> None:
    if not all(map(find_spec, ("click", "rich", "tzlocal"))):
        sys.exit("error: the command line needs the cli extra: pip install click rich tzlocal")
    from .cli import run

    sys.exit(run())


if __name__ == "__main__":
    main()
