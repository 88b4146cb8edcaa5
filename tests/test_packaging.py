"""Every way to install distcheck gives all of it, and it declares all that it imports."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from distcheck.conformance.config.toml_files import read_toml

FOLDERS = ["adapters", "conformance", "reference", "reports"]


def files_in(package):
    """The relative paths of all files in the four folders, but for caches and hidden files."""
    paths = [path for folder in FOLDERS for path in (package / folder).rglob("[!.]*")]
    files = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
    return {str(path.relative_to(package)) for path in files}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
            yield from (name.partition(".")[0] for name in names)


def output_of(*command, cwd):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(kind, checkout):
    """Returns the path of a new "wheel" or "sdist"."""
    code = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    output_of(sys.executable, "-c", code, cwd=checkout)
    (built,) = (checkout / "dist").iterdir()
    return built


def pip_arguments(way, checkout):
    if way == "editable":
        return ["--editable", checkout]
    if way == "git":
        git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        for words in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=All"]:
            output_of(*git, *words, cwd=checkout)
        return [f"git+{checkout.as_uri()}"]
    return [build(way, checkout)]


@pytest.fixture
def checkout(tmp_path):
    """A copy of the source, so that a build neither finds nor leaves anything in the real one."""
    copy = tmp_path / "checkout"
    leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for folder in "src", *FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder, symlinks=True, ignore=leftovers)
    for file in "LICENSE", "README.md", "pyproject.toml":
        shutil.copy(ROOT / file, copy)
    return copy


def test_the_wheel_has_every_source_file_and_no_other(checkout):
    with zipfile.ZipFile(build("wheel", checkout)) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    wanted = files_in(ROOT) | {"__init__.py", "__main__.py", "py.typed"}
    assert packed == {f"distcheck/{file}" for file in wanted}


@pytest.mark.thorough
@pytest.mark.parametrize("way", ["editable", "wheel", "sdist", "git"])
def test_an_installation_is_whole_and_typed_and_runs(way, checkout, tmp_path):
    environment = tmp_path / "environment"
    venv.create(environment, with_pip=True)
    python = environment / "bin" / "python"
    install = (python, "-m", "pip", "install", "--no-deps", *pip_arguments(way, checkout))
    output_of(*install, cwd=tmp_path)

    where = "import distcheck; print(distcheck.__path__[0])"
    package = Path(output_of(python, "-c", where, cwd=tmp_path).strip())
    assert package.is_relative_to(tmp_path)
    assert files_in(package) == files_in(ROOT)

    program = "from distcheck.reports.common.text import printable; reveal_type(printable(''))"
    mypy = (sys.executable, "-m", "mypy", "--strict", "--python-executable", python)
    revealed = output_of(*mypy, "-c", program, cwd=tmp_path)
    assert 'Revealed type is "str"' in revealed.replace("builtins.", "")

    # The dependencies come from the tests' own environment, which stands last on the path.
    (site_packages,) = environment.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    command = environment / "bin" / "distcheck"
    output_of(command, "run", "ref.mirrored", "-k", "run.args_list", cwd=tmp_path)
    assert (tmp_path / "distcheck-report.html").read_text().startswith("<!doctype html>")


def test_a_checkout_without_symbolic_links_says_what_is_wrong(checkout, execute):
    for folder in FOLDERS:
        link = checkout / "src" / "distcheck" / folder
        target = os.readlink(link)
        link.unlink()
        link.write_text(target)  # This is what Git writes in place of a link.
    done = execute(sys.executable, "-m", "distcheck", "--version", cwd=checkout / "src")
    assert done.code != 0
    assert "git clone -c core.symlinks=true" in done.err


@pytest.mark.parametrize(("words", "code"), [(["--help"], 0), (["diff", "no.json", "no.json"], 2)])
def test_python_dash_m_is_the_command(execute, distcheck, tmp_path, words, code):
    (tmp_path / "argparse.py").write_text("raise SystemExit('a file of the user was imported')")
    done = execute(sys.executable, "-m", "distcheck", *words)
    assert done.code == code
    assert done == distcheck(*words)


def test_every_import_is_declared():
    project = read_toml(ROOT / "pyproject.toml")["project"]
    providers, extras = metadata.packages_distributions(), project["optional-dependencies"]
    lines = [*project["dependencies"], *extras["tensorflow"], *extras["mpi"], *extras["torch"]]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    sources = [ROOT / file for file in files_in(ROOT) if file.endswith(".py")]
    imported = {name for path in sources for name in imports(path)}
    foreign = imported - sys.stdlib_module_names - {"distcheck", "tomllib"}
    assert "wrapt" in foreign
    assert {canonicalize_name(providers.get(name, [name])[0]) for name in foreign} <= declared
