"""Reads the TOML files that users type, and words what is wrong with them."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from distcheck.adapters.errors import CannotRun, suggest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 4 << 20
_MOST_KEY_PARTS = 32
_KEY_PART = r"""[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""
_LONG_KEY = re.compile(rf"(?m)(?:^|[\[{{,])(?:{_KEY_PART}\.){{{_MOST_KEY_PARTS}}}")
"""The parser's memory grows with the square of the number of parts in a dotted key."""

Model = TypeVar("Model", bound=BaseModel)
Strings = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
"""A list, which may be written as its only item."""


class Table(BaseModel):
    """Keys are read in any letter case, and an unknown one is an error."""

    model_config = ConfigDict(str_strip_whitespace=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        table = {key.lower().replace("-", "_"): value for key, value in data.items()}
        if len(table) < len(data):
            raise ValueError("a key is given twice, in different spellings")
        for key in table.keys() - cls.model_fields.keys():
            raise ValueError(f"unknown key {key}.{suggest(key, cls.model_fields)}")
        return table


def one_of(choices: Sequence[str]) -> BeforeValidator:
    """Accepts a word of `choices` in any letter case, or a list of them."""

    def word(value: Any) -> Any:
        if isinstance(value, list):
            return [word(item) for item in value]
        if isinstance(value, str) and (value := value.strip().lower()) not in choices:
            raise ValueError(
                f"{value} is not one of {', '.join(choices)}.{suggest(value, choices)}"
            )
        return value

    return BeforeValidator(word)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CannotRun(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise CannotRun(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    return data


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_bytes(path), path)


def parse_toml(data: bytes, path: Path) -> dict[str, Any]:
    try:
        if _LONG_KEY.search(text := data.decode("utf-8-sig")):
            raise CannotRun(f"{path} has a key of more than {_MOST_KEY_PARTS} parts")
        table: dict[str, Any] = tomllib.loads(text)
    except UnicodeDecodeError:
        raise CannotRun(f"{path} is not UTF-8, which TOML requires: save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise CannotRun(f"{path} is not valid TOML: {error}") from None
    return table


def validate(model: type[Model], data: Any, path: Path) -> Model:
    try:
        return model.model_validate(data, context=path)
    except ValidationError as error:
        first = error.errors()[0]
        where = [f"entry {part + 1}" if isinstance(part, int) else part for part in first["loc"]]
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] in ("model_type", "dict_type"):
            problem = "this must be a table"
        elif first["type"] == "list_type" and isinstance(first["input"], dict):
            problem = "this is a list: begin each entry with a heading in [[double brackets]]"
        raise CannotRun(": ".join([str(path), *where, problem])) from None
