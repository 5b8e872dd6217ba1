"""`migrate`: for the operator who knows that 0.1 may be stopped."""

from contextlib import closing

from ..._db import Location, open_database
from ..._runtime.clock import Clock
from ..schema import ensure


def migrate(db: Location) -> bool:
    """Bring a store up to this release's format, even if 0.1 is using it. False if there was nothing to do.

    It is all or nothing, and there is no way back. Every later call by a 0.1 process fails.
    """
    with closing(open_database(db, create=False)) as database:
        return ensure(database, Clock(None), create=False, regardless=True)
