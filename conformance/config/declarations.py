"""What an author says of a subject: how to bring it up, what it lacks, and where it deviates."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from distcheck.adapters.errors import suggest
from distcheck.adapters.subjects.capabilities import CAPABILITIES, KINDS, MODES, Capability, Lack
from distcheck.adapters.subjects.subject import EVERYWHERE
from distcheck.adapters.user_code.address import Address
from distcheck.conformance.config.expectations import Expectation
from distcheck.conformance.config.toml_files import Strings, Table, one_of


def _beside_the_file(path: str, info: ValidationInfo) -> str:
    return str(Path(info.context or "").parent / Path(path).expanduser())


def _located(address: str, info: ValidationInfo) -> str:
    return _beside_the_file(address, info) if Address.parse(address).in_a_file else address


Paths = Annotated[
    Strings, AfterValidator(lambda paths, info: [_beside_the_file(p, info) for p in paths])
]
"""Relative to the file that names them."""
_Located = Annotated[str, AfterValidator(_located)]


class _Lacking(Table):
    """May be written as its reason alone."""

    reason: str = Field(min_length=1)
    modes: Annotated[Strings, one_of(MODES)] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_a_reason(cls, data: Any) -> Any:
        if not isinstance(data, str | dict):
            raise ValueError("give the reason, in quotes")
        return {"reason": data} if isinstance(data, str) else data


class Declaration(Table):
    factory: _Located = ""
    kind: Annotated[str, one_of(KINDS)] = ""
    workers: Annotated[int, Field(ge=1, le=64)] = 1
    """Processes that each call the factory; with `parameter_servers`, servers that it drives."""
    parameter_servers: Annotated[int, Field(ge=0, le=64)] = 0
    launcher: str = ""
    rank: _Located = ""
    listen: str = ""
    lacks: dict[Capability, _Lacking] = Field(default_factory=dict)
    intended: list[Expectation] = Field(default_factory=list)
    bugs: list[Expectation] = Field(default_factory=list)
    expect: Paths = Field(default_factory=list)

    @field_validator("launcher")
    @classmethod
    def _can_be_split(cls, launcher: str) -> str:
        shlex.split(launcher)
        return launcher

    @field_validator("listen", mode="before")
    @classmethod
    def _may_be_a_switch(cls, listen: Any) -> Any:
        word = str(listen).strip().lower()
        return {"true": EVERYWHERE, "0.0.0.0": EVERYWHERE, "false": ""}.get(word, listen)

    @field_validator("lacks", mode="before")
    @classmethod
    def _name_capabilities(cls, lacks: Any) -> Any:
        if not isinstance(lacks, dict):
            raise ValueError('give each capability with its reason: lacks.gather = "Why."')
        known = {name.replace("-", "_"): name for name in (*CAPABILITIES, *MODES)}
        found = {}
        for key, reason in lacks.items():
            if not (name := known.get(key.strip().lower().replace("-", "_"))):
                hint = suggest(key, known.values()) or f" There are {', '.join(known.values())}."
                raise ValueError(f"unknown capability {key}.{hint}")
            found[name] = reason
        return found

    @field_validator("intended", "bugs")
    @classmethod
    def _take_their_kind(
        cls, entries: list[Expectation], info: ValidationInfo
    ) -> list[Expectation]:
        kind = "intended" if info.field_name == "intended" else "bug"
        if any("kind" in entry.model_fields_set and entry.kind != kind for entry in entries):
            raise ValueError(f"an entry here is of the kind {kind}: move it, or drop its kind")
        return [entry.model_copy(update={"kind": kind}) for entry in entries]

    @model_validator(mode="after")
    def _fits_together(self) -> Declaration:
        if self.launcher and self.parameter_servers:
            raise ValueError("a launcher cannot start parameter servers: give one or the other")
        for key in "rank", "listen":
            if getattr(self, key) and not self.launcher:
                raise ValueError(f"{key} is for workers that a launcher starts")
        if self.kind and (self.kind == "parameter_server") != bool(self.parameter_servers):
            raise ValueError("the kind parameter_server and the key parameter_servers go together")
        if self.workers > 1 and self.kind not in ("", "multi_worker", "parameter_server"):
            raise ValueError(f"with several workers the kind is multi_worker, not {self.kind}")
        return self

    def lacking(self) -> list[Lack]:
        return [Lack(name, e.reason, tuple(e.modes) or MODES) for name, e in self.lacks.items()]

    def overridden_by(self, other: Declaration) -> Declaration:
        return self.model_copy(update={key: getattr(other, key) for key in other.model_fields_set})
