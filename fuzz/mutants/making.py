"""mutmut's mutants of a module, each with a name that does not depend on line numbers."""

import json
import re
from collections import Counter
from functools import reduce
from hashlib import sha256
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from textwrap import shorten
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
KEPT = ROOT / ".mutants"


class Mutant(NamedTuple):
    name: str
    module: str
    function: str  # with its class, if it has one
    source: str  # of the whole function

    def original(self):
        return reduce(getattr, self.function.split("."), import_module(self.module))

    def compiled(self):
        made = {}
        exec(self.source, vars(import_module(self.module)), made)
        return made.popitem()[1]

    def plant(self):
        """In this process, and for every caller, however it has imported the function."""
        original, changed = self.original(), self.compiled()
        for part in ("__code__", "__defaults__", "__kwdefaults__"):
            setattr(original, part, getattr(changed, part))


def digest(*files):
    return sha256(b"".join(Path(file).read_bytes() for file in files)).hexdigest()[:16]


def mutants_of(module):
    file = import_module(module).__file__
    cache = KEPT / f"{module}-{digest(file, __file__, ROOT / 'pyproject.toml')}.json"
    if not cache.exists():
        KEPT.mkdir(exist_ok=True)
        cache.write_text(json.dumps(list(make(module, Path(file).read_text()))))
    return [Mutant(*each) for each in json.loads(cache.read_text())]


def make(module, text):
    from libcst import ClassDef, FunctionDef
    from mutmut.mutation.file_mutation import create_mutations

    tree, mutations, *_ = create_mutations(module, text)
    classes = {node: f"{top.name.value}." for top in tree.body if isinstance(top, ClassDef) for node in top.body.body}
    count, sources = Counter(), {}
    for mutation in mutations:
        if isinstance(node := mutation.contained_by_top_level_function, FunctionDef):
            function = classes.get(node, "") + node.name.value
            old = sources[node] = sources.get(node) or tree.code_for_node(node)
            new = tree.code_for_node(node.deep_replace(mutation.original_node, mutation.mutated_node))
            name = f"{module.rpartition('.')[2]}.{function}: {_difference(old, new)}"
            count[name] += 1
            yield Mutant(name if count[name] == 1 else f"{name} ({count[name]})", module, function, new)


def _difference(old, new):
    """What has changed, with a little of its line on either side: `now [>= -> >] until`."""
    old, new = (re.findall(r"\w+|[<>=!]=|\s+|.", re.sub(r"(  # .*)?\n *", "\n", text)) for text in (old, new))
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    before, after = "".join(old[:start][-8:]).split("\n")[-1], "".join(old[len(old) - end :][:6]).split("\n")[0]
    gone, come = (shorten("".join(text[start : len(text) - end]), 60, placeholder="...") for text in (old, new))
    return f"{before}[{gone} -> {come}]{after}".strip()


def _shared(one, other):
    return sum(takewhile(bool, map(str.__eq__, one, other)))
