import sys
from pathlib import Path

import nbformat
import pytest

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.user_code import notebooks, scripts
from distcheck.adapters.user_code.location import Location


def saved(tmp_path, *sources, encoding="utf-8"):
    cells = [nbformat.v4.new_markdown_cell("# Größe"), *map(nbformat.v4.new_code_cell, sources)]
    path = tmp_path / "n.ipynb"
    path.write_text(nbformat.writes(nbformat.v4.new_notebook(cells=cells)), encoding)
    return str(path)


@pytest.mark.parametrize(
    "source",
    [
        "%matplotlib inline\nx = 1",
        "!pip install \\\n  'a (b'\nx = 1",
        "files = !ls\nx = 1",
        "if True:\n    !echo it's\nx = 1",
        "if True:\n    x = 1\n    %ls ..",
        "x = (7\n% 2)",
        "x = len('''\n!'''.strip())",
        "%%time\nx = 1",
        "%time x = 1",
        "x = 1\nlen?",
        "x = 1\r\n!ls\r\n",
    ],
)
def test_magics_are_left_out_and_python_is_not(tmp_path, source):
    names = {}
    _, code, shell = notebooks.cells(saved(tmp_path, source, "%%bash\nx=2"))
    exec("".join(code + shell), names)
    assert names["x"] == 1


@pytest.mark.parametrize(
    "magic",
    [
        "%cd my work",
        "%cd 'my work'  # there",
        "%cd -q $name",
        "%cd {name}",
        "%cd no\n%cd my\\ work",
    ],
)
def test_cd_is_followed(tmp_path, monkeypatch, magic):
    (tmp_path / "my work").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(sys, "path", sys.path[:])
    scripts.run(saved(tmp_path, "name = 'my work'", magic))
    assert Path.cwd() == tmp_path / "my work"


def test_what_is_nested_too_deeply_is_refused(tmp_path):
    (tmp_path / "json.ipynb").write_text("[" * 200_000)
    for file in str(tmp_path / "json.ipynb"), saved(tmp_path, "1+" * 100_000 + "1"):
        with pytest.raises(CannotRun, match="nested too deeply"):
            notebooks.cells(file)


def test_a_place_is_a_cell_and_a_line(tmp_path):
    file = saved(tmp_path, "a = 1\nb = 2", "!ls\nc = 3", encoding="utf-8-sig")
    assert str(Location(file, 4, "")) == f"{file}, cell 3, line 2"


@pytest.mark.parametrize("text", ["", "print(1)", "[]", "{}", '{"nbformat": 9}', '{"nbformat": 4}'])
def test_what_is_no_notebook_is_refused(tmp_path, text):
    (tmp_path / "n.ipynb").write_text(text)
    with pytest.raises(CannotRun, match="is not a notebook"):
        notebooks.cells(str(tmp_path / "n.ipynb"))
