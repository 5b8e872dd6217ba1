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
    {"__main__", "_words", "web", "cli", "mcp", "tasks", "django"},
    {"__init__"},
    {"aio", "testing", "audit", "_replay"},
    {"registry", "_monitor"},
    {"_worker"},
    {"_store"},
    {"_db"},
]


def modules(folder, package):
    """Each module's top-level name within the package, its source, and the full names that it imports."""
    for file in sorted((ROOT / folder / package).rglob("*.py")):
        parts = file.relative_to(ROOT / folder).with_suffix("").parts
        yield parts[1], (source := file.read_text()), imports(source, ".".join(parts[:-1]))


def imports(source, package):
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names |= {f"{base}.{alias.name}" for alias in node.names}
    return names


PURE = ("agenda", "core", "ledger", "pacing", "protocol", "shutdown")
IMPLEMENTATION = list(modules("impl", "schedule_core"))


def importers(*packages):
    return {name for name, _, names in IMPLEMENTATION if any(full.split(".")[0] in packages for full in names)}


def layer(name):
    return next((depth for depth, names in enumerate(LAYERS) if name in names), len(LAYERS))


def inner(names):
    return {full.split(".")[1] for full in names if full.startswith("schedule_core.")}


def test_the_spec_has_no_io_no_clock_and_nothing_of_the_library():
    pure = {"collections", "dataclasses", "enum", "functools", "itertools", "typing", "schedule_spec"}
    for name, _, names in modules("spec", "schedule_spec"):
        assert {full.split(".")[0] for full in names} <= pure | ({"argparse", "sys"} if name == "__main__" else set())


def test_only_the_replay_imports_the_spec():
    assert importers("schedule_spec") == {"_replay"}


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
    statement = r"\b(SELECT|UPDATE|INSERT|PRAGMA) (?!wal_autocheckpoint=1\b)"  # that one is for Django's test database
    holders = {name for name, source, _ in IMPLEMENTATION if re.search(statement, source)}
    assert holders == {"_store", "_db"}
    assert importers("sqlite3", "psycopg") == {"_db"}


def test_importing_the_library_loads_no_extra():
    program = "import schedule_core, sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"asyncio", "click", "mcp", "psycopg", "rich", "schedule_spec", "starlette"} & set(loaded)


def private_names_read_from_elsewhere(source):
    """Imports of private names, and private attributes that the module does not itself define."""
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)}
    defined |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    defined |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)} - defined
    used |= {alias.name for node in nodes if isinstance(node, ast.ImportFrom) and node.module for alias in node.names}
    documented = {"_replace", "_fields", "_asdict", "_make", "_exit"}  # of named tuples, and of os
    return {name for name in used - documented if name.startswith("_") and not name.startswith("__")}


def test_no_module_reads_another_modules_private_names():
    assert private_names_read_from_elsewhere("from .a import _b\nrecord._number\nself._own = 1") == {"_b", "_number"}
    everything = [*IMPLEMENTATION, *modules("spec", "schedule_spec")]
    assert [
        (name, found) for name, source, _ in everything if (found := private_names_read_from_elsewhere(source))
    ] == []


def test_the_worker_core_has_no_thread_lock_clock_or_io():
    allowed = re.compile(
        rf"math|collections|typing|logging\.[A-Z]+$|schedule_core\.(_model|_worker\.({'|'.join(PURE)}))\."
    )
    for name in PURE:
        source = (ROOT / "impl/schedule_core/_worker" / f"{name}.py").read_text()
        assert [full for full in imports(source, "schedule_core._worker") if not allowed.match(full)] == []
