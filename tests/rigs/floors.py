"""Prints the lowest declared version of each dependency, as constraints for pip."""

import re
import tomllib
from pathlib import Path

FOR_DEVELOPERS = {"dev", "bench", "mutants"}


def floors(project):
    """Takes pyproject.toml's [project] table. Refuses a dependency that has no floor, since it could not be tested."""
    extras = (listed for extra, listed in project["optional-dependencies"].items() if extra not in FOR_DEVELOPERS)
    for requirements in (project["dependencies"], *extras):
        for requirement in requirements:
            versions, semicolon, marker = requirement.partition(";")
            name = re.match(r"[\w.-]+", versions)[0]
            if name == project["name"]:
                continue
            if not (floor := re.search(r">=\s*([\w.]+)", versions)):
                raise ValueError(f"{requirement!r} has no lowest version: give it one with >= in pyproject.toml")
            yield f"{name}=={floor[1]}{semicolon}{marker}"


def our_project():
    return tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


if __name__ == "__main__":
    print(*floors(our_project()), sep="\n")
