"""Every example in the docs runs, and everything that they point to exists."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

from schedule_spec import laws, properties
from schedule_spec.diagram import diagram
from schedule_spec.explore import PROGRESS

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"(?<!<!-- not run -->\n)^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_a_pages_python_runs_from_top_to_bottom(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    run = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (run.returncode, run.stderr) == (0, "")


def test_the_walk_through_the_spec_runs_as_a_doctest():
    text = "\n".join(blocks(ROOT / "docs/spec.md", "pycon"))
    failed, attempted = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "spec.md", None, 0))
    assert failed == 0 and attempted > 20


def test_the_state_diagram_is_current():
    assert blocks(ROOT / "docs/spec.md", "mermaid") == [diagram() + "\n"], "see python -m schedule_spec --diagram"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([^)]*))?\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_each_guarantee_names_real_properties_and_tests_and_no_property_is_left_out():
    text = (ROOT / "docs/guarantees.md").read_text()
    sources = "".join(file.read_text() for top in ("tests", "diff", "fuzz") for file in (ROOT / top).rglob("*.py"))
    named = set(re.findall(r"`([a-z0-9]+(?:_[a-z0-9]+)+)`", text))
    assert [name for name in named if name.startswith("test_") and f"def {name}(" not in sources] == []
    assert named >= {*laws.LAWS, *properties.ALWAYS, PROGRESS}
