"""Reading the examples out of the docs."""

import re
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]


def blocks(page, *languages):
    """A page's code blocks in these languages, in order, also those inside a list."""
    found = re.findall(r"^ *```(\w+)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [dedent(code) for language, code in found if language in languages]


def write_file(folder, code):
    """Add a block to the file that its first line names, as in `# jobs.py`."""
    with (folder / re.match(r"# (\S+\.py)\n", code)[1]).open("a") as file:
        file.write(code)
