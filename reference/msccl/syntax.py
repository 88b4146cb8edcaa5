"""The part of XML that the executors' own parser takes, and how it reads a number."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

_MOST_ATTRIBUTES = 16
"""The parser drops those that follow. It counts each surplus space as an attribute."""

_WORD = r"[^ >/=\r\n]"
_ATTRIBUTE = re.compile(rf' ({_WORD}{{0,253}})(?:="([^"]{{0,255}})")?')
_ITEM = re.compile(
    rf"""[ \r\n]+
    | <!--(?={_WORD}{{0,250}}[ >/\r\n]).*?-->
    | </\w+>
    | <\w+(?P<attributes>(?:(?-x:{_ATTRIBUTE.pattern}))*)(?P<end>/?>)?""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_RULES = (
    "It takes only tags and comments, with spaces and line ends between them. A tag stands on one "
    'line, with attributes like name="value" of at most 255 bytes. The first word of a comment '
    "has no equals sign."
)
_ADVICE = {
    ("\xef", "\xfe", "\xff"): "Save it as UTF-8 without a byte order mark.",
    ("\t",): "Replace its tabs with spaces.",
    ("<?xml",): "Remove the XML declaration.",
}
"""For what editors add, by how it begins."""
_NUMBER = re.compile(r"\s*([-+]?)(?:0x([0-9a-f]+)|(0[0-7]*)\d*|(\d+))\s*", re.ASCII | re.IGNORECASE)


class Refusal(Exception):
    """The parser stops at something that XML allows."""


def opening_tags(data: bytes) -> Iterator[dict[str, str]]:
    """Yields the attributes of each, as the parser finds them. It knows no entities."""
    text, position = data.decode("latin-1"), 0
    while item := _ITEM.match(text, position):
        position = item.end()
        if item["end"]:
            attributes = _ATTRIBUTE.findall(item["attributes"])[:_MOST_ATTRIBUTES]
            yield dict(reversed(attributes))
        elif item["attributes"] is not None:
            break
    if position < len(text):
        line = text.count("\n", 0, position) + 1
        rest = text[position : position + 12]
        advice = next((how for start, how in _ADVICE.items() if rest.startswith(start)), _RULES)
        raise Refusal(f"The executors' parser stops in line {line}, at {rest!a}. {advice}")


@functools.lru_cache(maxsize=4096)
def number(text: str) -> int | None:
    """Reads it as C's `strtol` does: 0x10 is 16, 010 is 8, and 09 is 0. None if it is no number."""
    if len(text) > 30 or not (match := _NUMBER.fullmatch(text)):
        return None
    sign, hexadecimal, octal, decimal = match.groups()
    if hexadecimal:
        return int(sign + hexadecimal, 16)
    return int(sign + octal, 8) if octal else int(sign + decimal)
