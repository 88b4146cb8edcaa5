"""The wheel has every package, and declares all that it imports."""

import ast
import sys
from importlib import metadata

from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from distcheck.conformance.config.toml_files import read_toml

PROJECT = read_toml(ROOT / "pyproject.toml")
FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"].values()
SOURCES = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
            yield from (name.partition(".")[0] for name in names)


def test_every_folder_of_source_is_a_listed_package():
    found = {".".join(["distcheck", *path.parent.relative_to(ROOT).parts]) for path in SOURCES}
    assert found == set(PROJECT["tool"]["setuptools"]["packages"])


def test_every_import_is_declared():
    project, providers = PROJECT["project"], metadata.packages_distributions()
    extras = project["optional-dependencies"]
    lines = [*project["dependencies"], *extras["tensorflow"], *extras["mpi"], *extras["torch"]]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    imported = {name for path in SOURCES for name in imports(path)}
    foreign = imported - sys.stdlib_module_names - {"distcheck", "tomllib"}
    assert "wrapt" in foreign
    assert {canonicalize_name(providers.get(name, [name])[0]) for name in foreign} <= declared
