"""Text from users and subjects, made safe to show."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections.abc import Sequence
from typing import TypeVar

Item = TypeVar("Item")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Escapes the characters that a terminal would obey, or that XML or UTF-8 cannot hold."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def table(rows: list[tuple[str, str]]) -> list[str]:
    """Lays out labelled texts, and leaves out the empty ones."""
    return [
        f"  {name:<9} {textwrap.indent(printable(text), ' ' * 12).strip()}"
        for name, text in rows
        if text.strip()
    ]


def shorten(items: Sequence[Item], most: int) -> tuple[Sequence[Item], Sequence[Item]]:
    """Returns those to show, and the rest. That is never one item, which is as short as a count."""
    if len(items) == most + 1:
        return items, items[:0]
    return items[:most], items[most:]


def first_few(names: Sequence[str], most: int = 3) -> str:
    """Lists the first names, and says how many more there are."""
    shown, rest = shorten(names, most)
    return f"{', '.join(shown)} and {len(rest)} more" if rest else ", ".join(shown)


def spans(text: str) -> list[tuple[str, bool]]:
    """Splits a line into parts, and says of each whether it stood in backticks."""
    parts = re.split(r"(?<!`)`([^`\s](?:[^`]*[^`\s])?)`(?!`)", text)
    return [(part, place % 2 == 1) for place, part in enumerate(parts) if part]


def paragraphs(text: str) -> list[tuple[str, bool]]:
    """Splits text into lines, and says of each whether it is code: indented lines, together."""
    found = []
    lines = [line for line in text.split("\n") if line.strip()]
    for is_code, run in itertools.groupby(lines, lambda line: line[0] in " \t"):
        parts = list(run)
        if is_code:
            parts = [textwrap.dedent("\n".join(parts))]
        found += [(part, is_code) for part in parts]
    return found


def percent(share: float) -> str:
    """At most three digits, and no exponent between a millionth of a percent and a million."""
    value = float(f"{100 * share:.3g}")
    if 0 < value < 1e-6:
        return "<0.000001%"
    return f"{value:.3g}%" if value >= 1e6 else f"{value:,.8f}".rstrip("0").rstrip(".") + "%"
