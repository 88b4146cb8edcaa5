"""The download caches: the user's only folders to which a sandboxed program really writes."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path


def tensorflow_hub() -> str:
    """Returns the folder in which TensorFlow Hub keeps its downloads."""
    return _path_from("TFHUB_CACHE_DIR", f"{tempfile.gettempdir()}/tfhub_modules")


def _path_from(variable: str, default: str) -> str:
    return os.path.expanduser(os.environ.get(variable) or default)


def _configured() -> list[str]:
    """Where Keras, TFDS, TF Hub, Kaggle and Hugging Face keep downloads, by their own settings."""
    hugging_face = _path_from("HF_HOME", _path_from("XDG_CACHE_HOME", "~/.cache") + "/huggingface")
    return [
        _path_from("KERAS_HOME", "~/.keras"),
        _path_from("TFDS_DATA_DIR", "~/tensorflow_datasets"),
        tensorflow_hub(),
        _path_from("KAGGLEHUB_CACHE", "~/.cache/kagglehub"),
        _path_from("HF_HUB_CACHE", f"{hugging_face}/hub"),
        _path_from("HF_DATASETS_CACHE", f"{hugging_face}/datasets"),
    ]


def _only_for_downloads(program: str) -> list[Path]:
    """Returns the caches that hold neither the program nor the working, home or temp folder.

    A setting such as `TFDS_DATA_DIR=.` names a folder that holds much besides downloads.
    """
    places = (os.getcwd(), program, os.path.expanduser("~"), tempfile.gettempdir())
    others = [Path(os.path.realpath(place)) for place in places]
    caches = (Path(os.path.realpath(cache)) for cache in _configured() if "://" not in cache)
    return [cache for cache in caches if not any(path.is_relative_to(cache) for path in others)]


def redirect_matplotlib_cache(folder: str) -> None:
    """Points matplotlib at `folder` if the user has no cache of matplotlib's yet.

    Keras imports matplotlib before there is a sandbox, and that import would create the cache.
    """
    usual = _path_from("MPLCONFIGDIR", _path_from("XDG_CACHE_HOME", "~/.cache") + "/matplotlib")
    if not os.path.isdir(usual):
        os.environ["MPLCONFIGDIR"] = f"{folder}/matplotlib"


def existing(program: str) -> list[str]:
    """Returns the caches that exist and are writable."""
    caches = map(str, _only_for_downloads(program))
    return [cache for cache in caches if os.path.isdir(cache) and os.access(cache, os.W_OK)]


def make(program: str) -> list[str]:
    """Creates the missing caches, and returns the folders that it created.

    The guard can allow writes only to a folder that exists.
    """
    made = []
    for cache in _only_for_downloads(program):
        for folder in [*reversed(cache.parents), cache]:
            with contextlib.suppress(OSError):
                folder.mkdir()
                made.append(str(folder))
    return made


def remove_unused(made: list[str]) -> None:
    """Removes those of the folders from `make` that are still empty."""
    for folder in reversed(made):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
