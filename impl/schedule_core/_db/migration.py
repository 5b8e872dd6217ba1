"""What a change of format needs from a database."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager

from .session import Rows, Session

SETTLING = 0.5  # seconds for which a connection has to stay, so that one that is closing does not count
TURN_RETRY_INTERVAL = 0.05  # seconds between tries for the turn to migrate


class Changes(ABC):
    """One transaction that has the store to itself, for as long as it takes. The application's objects survive it."""

    session: Session

    @abstractmethod
    def rename_column(self, table: str, old: str, new: str) -> None: ...

    @abstractmethod
    def reshape(self, table: str, values: Mapping[str, str], dropped: Collection[str] = ()) -> None:
        """Give a table the columns in `TABLES`. `values` is SQL over the columns that it had, for some of them.

        Log entries get their `place`, so `schedules` goes first. A column is dropped only if nothing else uses it.
        """

    @abstractmethod
    def add_table(self, table: str) -> None:
        """Make one of `TABLES`, for all who may use `schedules`."""

    @abstractmethod
    def update(self, table: str, columns: Sequence[str], key: str, rows: Rows) -> None:
        """Each row holds the columns' values, then its value of `key`."""


class Migration(ABC):
    """The turn to migrate a store, which one opener has at a time."""

    sees_every_worker = False  # if not, leases are worth a look too

    @abstractmethod
    def read(self) -> AbstractContextManager[Session]: ...

    @abstractmethod
    def sign_of_old_release(self) -> str | None:
        """What shows that 0.1 is using the store, in words for a message."""

    @abstractmethod
    def changes(self) -> AbstractContextManager[Changes]:
        """They are committed, durably, unless the block raises."""
