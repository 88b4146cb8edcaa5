import json
import sys
from pathlib import Path

import numpy as np
import pytest

from distcheck.adapters.user_code import libraries
from distcheck.adapters.user_code.frames import is_users
from distcheck.adapters.user_code.libraries import is_within, is_within_keras, module_of


def record(folder, *files):
    (folder / "thing-1.0.dist-info").mkdir(parents=True)
    (folder / "thing-1.0.dist-info" / "RECORD").write_text("".join(f"{f},,\n" for f in files))


@pytest.mark.parametrize(
    "file",
    [
        "/home/me/my-packages/train.py",
        "/home/me/site-packages-notes/train.py",
        "/home/me/tensorflow/python/train.py",
        "/home/me/keras/src/initializers/mine.py",
        "train.py",
        __file__,
    ],
)
def test_the_name_of_a_folder_does_not_make_a_library(file):
    assert is_users(file)


@pytest.mark.parametrize(
    ("file", "module"),
    [
        (np.__file__, "numpy.__init__"),
        (json.decoder.__file__, f"{libraries.STANDARD_LIBRARY}.json.decoder"),
        (libraries.__file__, libraries.__name__),
        ("/usr/lib/python3/dist-packages/yaml/loader.py", "yaml.loader"),
        ("/old/lib/python3.10/site-packages/keras/src/backend.py", "keras.src.backend"),
        ("<frozen runpy>", libraries.NO_FILE),
        ("/tmp/__autograph_generated_fileab12.py", libraries.AUTOGRAPH_OUTPUT),
    ],
)
def test_a_librarys_file_has_its_module(file, module):
    assert module_of(file) == module


def test_only_the_files_that_a_distribution_lists_are_its_own(tmp_path):
    record(tmp_path, "thing/core.py")
    assert module_of(str(tmp_path / "thing" / "core.py")) == "thing.core"
    assert is_users(str(tmp_path / "helpers.py"))


def test_a_project_that_is_installed_as_editable_stays_the_users(tmp_path):
    record(tmp_path, "__editable__.thing-1.0.pth")
    (tmp_path / "thing.egg-info").mkdir()
    (tmp_path / "thing.egg-info" / "SOURCES.txt").write_text("thing/core.py\n")
    assert is_users(str(tmp_path / "thing" / "core.py"))


def test_a_record_that_cannot_be_read_is_ignored(tmp_path):
    record(tmp_path)
    (tmp_path / "thing-1.0.dist-info" / "RECORD").write_bytes(b"\xff\0")
    assert is_users(str(tmp_path / "train.py"))


def test_a_checkout_of_keras_is_a_library(tmp_path, monkeypatch):
    (tmp_path / "tf_keras").mkdir()
    (tmp_path / "tf_keras" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tf_keras", raising=False)
    assert module_of(str(tmp_path / "tf_keras" / "layers.py")) == "tf_keras.layers"


def test_distchecks_files_are_its_own_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(Path(libraries.__file__).parents[1])
    assert module_of(str(tmp_path / "link" / "user_code" / "libraries.py")) == libraries.__name__


def test_a_package_is_matched_by_whole_names():
    assert is_within("keras.src.ops", "keras")
    assert not is_within("keras_tuner.engine", "keras")
    assert is_within_keras("tf_keras.src.initializers.initializers", "initializers")
    assert not is_within_keras("sonnet.src.initializers", "initializers")
