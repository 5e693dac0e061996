"""pyproject.toml declares every library that the package imports."""

import ast
import tomllib
from importlib.metadata import packages_distributions

from docs_helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def parse_names(requirements):
    return {canonicalize_name(Requirement(requirement).name) for requirement in requirements}


def find_imported_modules():
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_imported_libraries_are_declared():
    project, distributions = PYPROJECT["project"], packages_distributions()
    extras = project["optional-dependencies"]
    declared = parse_names([*project["dependencies"], *extras["train"], *extras["cluster"]])
    installed_modules = set(find_imported_modules()) & distributions.keys() - {"funduscope"}
    assert "numpy" in installed_modules
    undeclared = {
        module for module in installed_modules if not parse_names(distributions[module]) & declared
    }
    assert undeclared == set()
