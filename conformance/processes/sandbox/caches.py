"""The download caches: the only folders of the user's in which a program's writes are real."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path


def tensorflow_hub() -> str:
    return _setting("TFHUB_CACHE_DIR", f"{tempfile.gettempdir()}/tfhub_modules")


def _setting(variable: str, default: str) -> str:
    return os.path.expanduser(os.environ.get(variable) or default)


def _named() -> list[str]:
    """Where Keras, TFDS, TF Hub, Kaggle and Hugging Face keep downloads, by their own settings."""
    hugging_face = _setting("HF_HOME", _setting("XDG_CACHE_HOME", "~/.cache") + "/huggingface")
    return [
        _setting("KERAS_HOME", "~/.keras"),
        _setting("TFDS_DATA_DIR", "~/tensorflow_datasets"),
        tensorflow_hub(),
        _setting("KAGGLEHUB_CACHE", "~/.cache/kagglehub"),
        _setting("HF_HUB_CACHE", f"{hugging_face}/hub"),
        _setting("HF_DATASETS_CACHE", f"{hugging_face}/datasets"),
    ]


def _only_for_downloads(program: str) -> list[Path]:
    """A setting such as `TFDS_DATA_DIR=.` names a folder that holds much besides downloads."""
    places = (os.getcwd(), program, os.path.expanduser("~"), tempfile.gettempdir())
    others = [Path(os.path.realpath(place)) for place in places]
    caches = (Path(os.path.realpath(cache)) for cache in _named() if "://" not in cache)
    return [cache for cache in caches if not any(path.is_relative_to(cache) for path in others)]


def lead_matplotlib_to(folder: str) -> None:
    """Keras imports matplotlib before there is a sandbox. Its first import would fill a cache."""
    usual = _setting("MPLCONFIGDIR", _setting("XDG_CACHE_HOME", "~/.cache") + "/matplotlib")
    if not os.path.isdir(usual):
        os.environ["MPLCONFIGDIR"] = f"{folder}/matplotlib"


def existing(program: str) -> list[str]:
    caches = map(str, _only_for_downloads(program))
    return [cache for cache in caches if os.path.isdir(cache) and os.access(cache, os.W_OK)]


def make(program: str) -> list[str]:
    """The guard can leave only an existing folder open. Returns those that had to be made."""
    made = []
    for cache in _only_for_downloads(program):
        for folder in [*reversed(cache.parents), cache]:
            with contextlib.suppress(OSError):
                folder.mkdir()
                made.append(str(folder))
    return made


def remove_unused(made: list[str]) -> None:
    for folder in reversed(made):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
