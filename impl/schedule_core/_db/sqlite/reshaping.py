"""Changing a table by building it anew, with the application's views, triggers, indexes and foreign keys kept."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ..migration import Changes
from ..session import Rows, Session
from ..tables import TABLES
from .session import SQLiteSession, place_of

_FORMER = "schedule_former"
_TEXT_OR_COMMENT = r"'[^']*'|--[^\n]*|/\*.*?\*/"
_BARE_REFERENCE = re.compile(
    rf"""{_TEXT_OR_COMMENT}|(\bREFERENCES\s*["'`\[]?schedules\b["'`\]]?+)(?!\s*\()""", re.IGNORECASE | re.DOTALL
)
_PLACES = {
    "schedules": "place_of(id, CAST(scheduled_at AS INTEGER))",
    # A row may have been deleted by hand.
    "schedule_events": f"coalesce((SELECT place FROM schedules WHERE id = {_FORMER}.schedule), -schedule)",
}


class SQLiteChanges(Changes):
    def __init__(self, session: Session) -> None:
        assert isinstance(session, SQLiteSession)
        self.session, self._run = session, session.connection.execute
        self._run_many = session.connection.executemany
        self._attached: list[str] = []
        session.connection.create_function("place_of", 2, place_of)
        self._run("PRAGMA ignore_check_constraints=ON")  # a damaged row is kept as it is

    @contextmanager
    def _with(self, pragma: str) -> Iterator[None]:
        self._run(f"PRAGMA {pragma}=ON")
        try:
            yield
        finally:
            self._run(f"PRAGMA {pragma}=OFF")

    def rename_column(self, table: str, old: str, new: str) -> None:
        with self._with("writable_schema"):  # or a view that calls a function of the application's would stop it
            self._run(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")

    def reshape(self, table: str, values: Mapping[str, str], dropped: Collection[str] = ()) -> None:
        (last,) = self._run("SELECT max(seq) FROM sqlite_sequence WHERE name = ?", (table,)).fetchone()
        sql = "SELECT sql FROM sqlite_master WHERE type <> 'table' AND tbl_name = ? COLLATE NOCASE AND sql NOT NULL"
        attached = self._run(sql, (table,)).fetchall()
        old = self._run("SELECT name, type, dflt_value FROM pragma_table_info(?)", (table,)).fetchall()
        old = [(name, kind, default) for name, kind, default in old if name not in dropped or self._is_used(name)]
        if table == "schedules":
            self._spell_out_references()
        with self._with("legacy_alter_table"):  # so that what names the table goes on to name the new one
            self._run(f"ALTER TABLE {table} RENAME TO {_FORMER}")
        self.add_table(table)
        for name, kind, default in old:
            if name not in TABLES[table]:
                self._run(f"ALTER TABLE {table} ADD COLUMN {_quoted(name)} {kind} DEFAULT {default or 'NULL'}")

        sources = {name: _quoted(name) for name, _, _ in old} | dict(values)
        into = f"INTO {table} ({', '.join(map(_quoted, sources))}, place) SELECT {', '.join(sources.values())}"
        if table == "schedules":
            copied = self._run(f"INSERT OR IGNORE {into}, {_PLACES[table]} AS place FROM {_FORMER} ORDER BY place")
            if (copied.rowcount,) != self._run(f"SELECT count(*) FROM {_FORMER}").fetchone():  # two had one place
                self._run(f"INSERT {into}, -id FROM {_FORMER} WHERE id NOT IN (SELECT id FROM schedules)")
        else:
            self._run(f"INSERT {into}, {_PLACES[table]} FROM {_FORMER}")
        self._run(f"DROP TABLE {_FORMER}")
        self.session.last_number(table, last or 0)
        self._attached += [sql for (sql,) in attached]

    def finish(self) -> None:
        """Put the application's indexes and triggers back. That comes last, so that no trigger sees our changes."""
        for sql in self._attached:
            self._run(sql)

    def _is_used(self, column: str) -> bool:
        sql = "SELECT 1 FROM sqlite_master WHERE type <> 'table' AND instr(lower(sql), ?)"
        return bool(self._run(sql, (column,)).fetchall())

    def _spell_out_references(self) -> None:
        """A foreign key that names no column means the primary key, and that is about to be `place`, not `id`.

        Editing the schema's text is the way to change a constraint: sqlite.org/lang_altertable.html#otheralter.
        """
        query = """SELECT DISTINCT child.name, child.sql
            FROM sqlite_master AS child, pragma_foreign_key_list(child.name) AS link
            WHERE child.type = 'table' AND child.sql LIKE '%REFERENCES%'
            AND link."table" = 'schedules' COLLATE NOCASE AND link."to" IS NULL"""
        for name, sql in self._run(query).fetchall():
            spelled = _BARE_REFERENCE.sub(lambda found: f"{found[0]} (id)" if found[1] else found[0], sql)
            with self._with("writable_schema"):
                self._run("UPDATE sqlite_master SET sql = ? WHERE type = 'table' AND name = ?", (spelled, name))

    def add_table(self, table: str) -> None:
        self.session.create_table(table, TABLES[table])

    def update(self, table: str, columns: Sequence[str], key: str, rows: Rows) -> None:
        self._run_many(f"UPDATE {table} SET {', '.join(f'{name} = ?' for name in columns)} WHERE {key} = ?", rows)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
