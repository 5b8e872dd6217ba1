"""What the store needs from one transaction. `dialect` says how statements are written."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._model.requests import Wake

Parameters = Mapping[str, Any]
Rows = Sequence[Sequence[Any]]


class Added(NamedTuple):
    """New schedules, in the order in which they were given."""

    ids: Sequence[int]
    places: Sequence[int]


class Session(ABC):
    """One transaction."""

    server_time: float | None = None  # read as the transaction began, where a server keeps the time
    wake: Wake | None = None  # for other processes, once this commits

    @abstractmethod
    def execute(self, sql: str, parameters: Parameters) -> int:
        """Returns how many rows were changed."""

    @abstractmethod
    def column(self, sql: str, parameters: Parameters) -> list[Any]:
        """Returns the first column of every row."""

    @abstractmethod
    def add_schedules(self, columns: Sequence[str], rows: Rows) -> Added:
        """The columns include `scheduled_at`. Unless they include `id`, new ids are given out."""

    @abstractmethod
    def update_schedules(self, columns: Sequence[str], rows: Rows) -> None:
        """Each row holds the columns' values, then the schedule's place."""

    @abstractmethod
    def insert(self, table: str, columns: Sequence[str], rows: Rows) -> Sequence[int]:
        """For any other table. For the log, it returns the new entries' numbers."""

    @abstractmethod
    def append(self, sql: str, parameters: Parameters) -> Sequence[int]:
        """Runs an INSERT ... SELECT into the log, and returns the new entries' numbers."""

    @abstractmethod
    def create_table(self, table: str, columns: Mapping[str, str]) -> None:
        """The columns are as in `tables`."""

    @abstractmethod
    def tables(self) -> list[str]:
        """The names of the tables that start with `schedule`."""

    @abstractmethod
    def last_number(self, table: str, at_least: int = 0) -> int:
        """The highest id or seq that the table has ever given out, after raising it to `at_least`."""

    def keep_ids(self) -> None:  # noqa: B027
        """Called before schedules are removed, so that their ids are never given out again."""

    def lock_all(self) -> None:  # noqa: B027
        """Wait for any other transaction that has called this, even where no table exists yet."""

    def log_horizon(self) -> int:
        """No entry up to this number is still to be committed."""
        return 2**62
