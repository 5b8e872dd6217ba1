"""What the store needs from one transaction."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

Parameters = Mapping[str, Any]
Rows = Sequence[Sequence[Any]]


class Session(ABC):
    """One transaction."""

    server_time: float | None = None  # read as the transaction began, where a server keeps the time

    @abstractmethod
    def execute(self, sql: str, parameters: Parameters) -> int:
        """Returns how many rows were changed."""

    @abstractmethod
    def column(self, sql: str, parameters: Parameters) -> list[Any]:
        """Returns the first column of every row."""

    @abstractmethod
    def insert(self, table: str, columns: Sequence[str], rows: Rows) -> Sequence[int]:
        """Returns the numbers that the rows were given, in order."""

    @abstractmethod
    def append(self, sql: str, parameters: Parameters) -> Sequence[int]:
        """Runs an INSERT ... SELECT into the log, and returns the new entries' numbers."""

    @abstractmethod
    def update(self, columns: Sequence[str], rows: Rows) -> None:
        """Sets columns of `schedules`. Each row holds their values, then the id."""

    @abstractmethod
    def tables(self) -> list[str]:
        """The names of the tables that start with `schedule`."""

    @abstractmethod
    def last_number(self, table: str, at_least: int = 0) -> int:
        """The highest id or seq that the table has ever given out, after raising it to `at_least`."""

    @abstractmethod
    def announce(self, due: int) -> None:
        """Have other processes told, once this commits, that something becomes claimable at `due`."""

    def lock_all(self) -> None:  # noqa: B027
        """Wait for any other transaction that has called this, even where no table exists yet."""

    def log_horizon(self) -> int:
        """No entry up to this number is still to be committed."""
        return 2**62
