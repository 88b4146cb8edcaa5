"""Subjects that a project declares in `[tool.distcheck.subjects]` of its pyproject.toml."""

from __future__ import annotations

import dataclasses
import shlex
import shutil
from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator, model_validator

from distcheck.adapters import subjects
from distcheck.adapters.builtin import BUILTINS
from distcheck.adapters.loading import is_file
from distcheck.adapters.subjects import CannotRun, Subject
from distcheck.conformance.user_files import Table, read_toml, validate


class Declaration(Table):
    factory: str
    workers: Annotated[int, Field(ge=1, le=64)] = 1
    """Processes that each call the factory; with `parameter_servers`, servers that it drives."""
    parameter_servers: Annotated[int, Field(ge=0, le=64)] = 0
    launcher: str = ""
    rank: str = ""

    @field_validator("launcher")
    @classmethod
    def _can_be_split(cls, launcher: str) -> str:
        shlex.split(launcher)
        return launcher

    @model_validator(mode="after")
    def _fits_together(self) -> Declaration:
        if self.launcher and self.parameter_servers:
            raise ValueError("a launcher cannot start parameter servers: give one or the other")
        if self.rank and not self.launcher:
            raise ValueError("rank is for workers that a launcher starts")
        return self


class _Configuration(Table):
    subjects: dict[str, Declaration] = Field(default_factory=dict)


def declared() -> tuple[dict[str, Declaration], Path]:
    """Reads the nearest pyproject.toml. Returns its subjects, and the folder it is in."""
    for folder in [Path.cwd(), *Path.cwd().parents]:
        if (path := folder / "pyproject.toml").is_file():
            tool = read_toml(path).get("tool")
            table = tool.get("distcheck", {}) if isinstance(tool, dict) else {}
            return validate(_Configuration, table, path).subjects, folder
    return {}, Path.cwd()


def resolve(name: str, replicas: int | None = None, *, gpu: bool = False) -> Subject:
    """Returns the subject of this name: a built-in, a factory, or one that is declared."""
    if name in BUILTINS or ":" in name:
        return subjects.resolve(name, replicas, gpu=gpu)
    declarations, folder = declared()
    if name not in declarations:
        return subjects.resolve(name, replicas, gpu=gpu, also_known=declarations)
    entry = declarations[name]
    if ":" not in entry.factory:
        raise CannotRun(f"the factory of {name} must be FILE.py:NAME or MODULE:NAME")
    if entry.launcher and not shutil.which(program := shlex.split(entry.launcher)[0]):
        raise CannotRun(f"the launcher of {name}, {program}, is not installed")

    def located(address: str) -> str:
        return str(folder / address) if is_file(address.rpartition(":")[0]) else address

    drives = bool(entry.parameter_servers)
    return dataclasses.replace(
        subjects.resolve(located(entry.factory)),
        name=name,
        workers=1 if drives else entry.workers,
        worker_servers=entry.workers if drives else 0,
        parameter_servers=entry.parameter_servers,
        launcher=entry.launcher,
        rank=located(entry.rank),
    )
