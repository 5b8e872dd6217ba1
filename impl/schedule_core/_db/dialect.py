"""How a statement that is written once becomes each database's own.

In a statement, `$name` is a parameter. `$PIECE` and `${PIECE argument}` are the parts that differ between databases,
and each dialect spells every one of them. Nothing else in a statement is touched.
"""

from collections.abc import Mapping
from functools import lru_cache
from string import Template
from typing import NamedTuple


class Pieces(NamedTuple):
    """`{0}` stands for the piece's argument, and `{1}` for that argument as a parameter."""

    ARRAY: str  # the function that makes a JSON array
    OBJECT: str  # the function that makes a JSON object
    JOIN: str  # the aggregate that joins text, in no particular order
    IS_JSON: str  # whether a column holds JSON
    AMONG: str  # follows an integer: whether it is in a parameter, which is a JSON array
    EACH: str  # a table of the texts in a parameter, which is a JSON array. Its column is `value`
    PLACE: str  # the column by which a schedule's row is stored
    BY_PLACE: str  # follows `schedules`: find rows by their places
    USING: str  # follows a table: find rows by this index
    LOCK: str  # ends a query: lock its rows, waiting for whoever has them
    LOCK_OR_SKIP: str  # ends a query: lock its rows, and leave out those that somebody else has


class _Statement(Template):
    braceidpattern = r"\w+[ ]\w+"


class Dialect:
    def __init__(self, pieces: Pieces, parameter: str, percent: str, types: Mapping[str, str]) -> None:
        """`parameter` and `percent` are how its driver spells those. `types` has the words in `tables`."""
        self._pieces, self._parameter, self._percent, self._types = pieces, parameter, percent, types
        self.render = lru_cache(maxsize=1024)(self._render)

    def column_type(self, kind: str, name: str) -> str:
        return kind.format_map(self._types).format(name)

    def _render(self, sql: str) -> str:
        statement = _Statement(sql.replace("%", self._percent))
        return statement.substitute({field: self._spell(field) for field in statement.get_identifiers()})

    def _spell(self, field: str) -> str:
        if not field[0].isupper():
            return self._parameter.format(field)
        name, _, argument = field.partition(" ")
        piece: str = getattr(self._pieces, name)
        return piece.format(argument, self._parameter.format(argument))
