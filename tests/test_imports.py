"""The import rules that CONTRIBUTING.md states."""

import ast
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import schedule_core

ROOT = Path(__file__).parent.parent
# A module may import from its own layer and those after it. What is not named here is pure.
LAYERS = [
    {"__main__", "_words", "web", "cli", "mcp", "tasks"},
    {"__init__"},
    {"aio", "testing", "audit"},
    {"registry", "_monitor"},
    {"_worker"},
    {"_store"},
    {"_db"},
]


def modules(folder, package):
    """Each module's top-level name within the package, its source, and the full names that it imports."""
    for file in sorted((ROOT / folder / package).rglob("*.py")):
        parts = file.relative_to(ROOT / folder).with_suffix("").parts
        source, names = file.read_text(), set()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                names |= {f"{base}.{alias.name}" for alias in node.names}
        yield parts[1], source, names


IMPLEMENTATION = list(modules("impl", "schedule_core"))


def importers(*packages):
    return {name for name, _, names in IMPLEMENTATION if any(full.split(".")[0] in packages for full in names)}


def layer(name):
    return next((depth for depth, names in enumerate(LAYERS) if name in names), len(LAYERS))


def inner(names):
    return {full.split(".")[1] for full in names if full.startswith("schedule_core.")}


def test_the_spec_has_no_io_no_clock_and_nothing_of_the_library():
    pure = {"collections", "dataclasses", "enum", "functools", "typing", "schedule_spec"}
    for name, _, names in modules("spec", "schedule_spec"):
        assert {full.split(".")[0] for full in names} <= pure | ({"argparse", "sys"} if name == "__main__" else set())


def test_only_the_audit_imports_the_spec():
    assert importers("schedule_spec") == {"audit"}


def test_imports_run_one_way():
    upward = [
        (name, other) for name, _, names in IMPLEMENTATION for other in inner(names) if layer(other) < layer(name)
    ]
    assert upward == []


def test_the_command_line_and_the_mcp_server_use_only_public_names():
    used = set().union(*(inner(names) for name, _, names in IMPLEMENTATION if layer(name) == 0))
    assert used <= {*schedule_core.__all__, *LAYERS[0]}


def test_only_one_module_of_the_library_reads_a_clock():
    readers = {name for name, source, _ in IMPLEMENTATION if re.search(r"datetime\.(now|utcnow|today)\(", source)}
    assert {name for name in readers | importers("time") if layer(name)} == {"_runtime"}


def test_only_the_store_holds_sql():
    holders = {name for name, source, _ in IMPLEMENTATION if re.search(r"\b(SELECT|UPDATE|INSERT|PRAGMA) ", source)}
    assert holders == {"_store", "_db"}
    assert importers("sqlite3", "psycopg") == {"_db"}


def test_importing_the_library_loads_no_extra():
    program = "import schedule_core, sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"asyncio", "click", "mcp", "psycopg", "rich", "schedule_spec"} & set(loaded)
