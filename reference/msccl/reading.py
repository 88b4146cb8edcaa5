"""Reads an MSCCL file. What is not of that format, or is past a limit, raises ValueError.

It is read twice, side by side: as XML, and as the executors' parser reads it. Where the two
disagree, the program gets a refusal, and can still be searched for its other faults.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import BinaryIO
from xml.parsers import expat

from distcheck.reference.msccl import syntax
from distcheck.reference.msccl.program import (
    BUFFERS,
    COLLECTIVES,
    KINDS,
    Block,
    Gpu,
    Place,
    Program,
    Step,
)

MOST_BYTES = 32 << 20
MOST_RANKS = 256
MOST_CHUNKS = 32_767
"""Of a buffer, since the runtime has 16 bits for an offset. Also the most steps of a block."""
MOST_MOVED = 2_000_000
"""The chunks of all steps together, and those of all ranks' buffers."""

PROTOCOLS = ("Simple", "LL", "LL128")
_NESTING = ("algo", "gpu", "tb", "step")


def read(file: BinaryIO) -> Program:
    if len(data := file.read(MOST_BYTES + 1)) > MOST_BYTES:
        raise ValueError(f"it is larger than the limit of {MOST_BYTES >> 20} MiB")
    reader = _Reader(data)
    try:
        reader.parser.Parse(data, True)
    except expat.ExpatError as error:
        raise ValueError(f"it is not well-formed XML: {error}") from None
    except (ValueError, LookupError) as error:  # Expat raises the second for an unknown encoding.
        raise ValueError(f"line {reader.line}: {error}") from None
    return reader.finished()


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.StartDoctypeDeclHandler = self._refuse_entities
        self.line = 1
        self._depth = self._moved = 0
        self._gpus: dict[int, Gpu] = {}
        self._tags = syntax.opening_tags(data)
        self._refusal = ""
        self._remarks: dict[str, str] = {}
        """The first of each kind."""
        self._given: dict[str, str] = {}
        """The attributes of the current element."""
        self._found: dict[str, str] = {}
        """What the executors find of them."""

    def _refuse(self, reason: str) -> None:
        if not self._refusal:
            self._refusal = f"The executors cannot use line {self.line}: {reason}."

    def _next_tag(self) -> dict[str, str]:
        try:
            return next(self._tags, {})
        except syntax.Refusal as refusal:
            self._refusal = self._refusal or str(refusal)
            return {}

    def _text(self, name: str) -> str:
        if name not in self._given:
            raise ValueError(f"the attribute {name} is missing")
        text, found = self._given[name], self._found.get(name)
        if found is None:
            self._refuse(
                f"they miss {name}, behind a tab or behind 16 attributes and surplus spaces"
            )
        elif found.strip() != text.strip():
            self._refuse(f"they read {name} as {found!r:.40}, and not as {text!r:.40}")
        return text

    def _choice(self, name: str, choices: Collection[str]) -> str:
        if (text := self._text(name)) not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {text!r:.40}")
        return text

    def _number(self, name: str, least: int, most: int = MOST_CHUNKS) -> int:
        text = self._text(name)
        number = syntax.number(text)
        if number is None or not least <= number <= most:
            raise ValueError(
                f"{name} must be a whole number from {least} to {most:,}, not {text!r:.40}"
            )
        if "x" not in text.lower() and int(text) != number:
            self._remarks.setdefault(
                "octal",
                f'RCCL and Azure\'s executor read {name}="{text.strip()}" in line {self.line} as '
                f"{number}, since a leading zero makes a number octal.",
            )
        return number

    def _place(self, side: str) -> Place:
        return Place(self._choice(f"{side}buf", BUFFERS), self._number(f"{side}off", -MOST_CHUNKS))

    def _refuse_entities(self, *_: object) -> None:
        self.line = self.parser.CurrentLineNumber
        raise ValueError("a schedule cannot have a DOCTYPE or entities")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self.line = self.parser.CurrentLineNumber
        if (tag,) != _NESTING[self._depth : self._depth + 1]:
            raise ValueError(
                f"<{tag:.40}> is out of place: MSCCL has <{'> <'.join(_NESTING)}>, nested"
            )
        self._given, self._found = attributes, self._next_tag()
        [self._algo, self._gpu, self._tb, self._step][self._depth]()
        self._depth += 1

    def _end(self, tag: str) -> None:
        self._depth -= 1

    def _algo(self) -> None:
        in_place = self._number("inplace", 0, 1)
        # Microsoft's msccl-tools writes for an older executor, which differs in these ways.
        changes = {"outofplace": str(1 - in_place), "minBytes": "0", "maxBytes": "0"}
        changes = {name: text for name, text in changes.items() if name not in self._given}
        if self._text("coll") == "reduce_scatter":
            changes["coll"] = "reducescatter"
        if changes:
            self._given, self._found = self._given | changes, self._found | changes
            wanted = " ".join(f'{name}="{text}"' for name, text in changes.items())
            self._remarks["dialect"] = (
                "It is written for the older microsoft/msccl. RCCL and Azure's executor refuse it "
                f"until line {self.line} has {wanted}."
            )
        self._ranks = self._number("ngpus", 1, MOST_RANKS)
        self._program = program = Program(
            collective=COLLECTIVES[self._choice("coll", COLLECTIVES)],
            protocol=self._choice("proto", PROTOCOLS),
            channels=self._number("nchannels", 0),
            chunks=self._number("nchunksperloop", 1),
            in_place=bool(in_place),
            out_of_place=bool(self._number("outofplace", 0, 1)),
            most_bytes=self._number("maxBytes", 0, 1 << 63),
            gpus=[],
        )
        if self._number("minBytes", 0, 1 << 63) > program.most_bytes > 0:
            self._refuse("minBytes is above maxBytes, so they choose the file for no call")
        if not (program.in_place or program.out_of_place):
            raise ValueError("inplace and outofplace are both 0, so no call would use it")
        if program.collective != "all_reduce" and program.chunks % self._ranks:
            raise ValueError(f"{program.chunks} chunks cannot be shared among {self._ranks} ranks")
        if program.chunks * self._ranks > MOST_MOVED:
            raise ValueError(
                f"the ranks' buffers have more than the limit of {MOST_MOVED:,} chunks"
            )

    def _gpu(self) -> None:
        self._rank = self._number("id", 0, self._ranks - 1)
        if self._rank in self._gpus:
            raise ValueError(f"there is already a gpu {self._rank}")
        sizes = {buffer: self._number(f"{buffer}_chunks", 0) for buffer in BUFFERS}
        self._gpus[self._rank] = Gpu(sizes, [])

    def _tb(self) -> None:
        send, recv, channel = (self._number(name, -1) for name in ("send", "recv", "chan"))
        block = Block(self._rank, self._number("id", 0), send, recv, channel, self.line)
        self._gpus[self._rank].blocks.append(block)

    def _step(self) -> None:
        block = self._gpus[self._rank].blocks[-1]
        other, awaited = self._number("depid", -1), self._number("deps", -1)
        step = Step(
            block,
            self._number("s", 0),
            self._choice("type", KINDS),
            self._place("src"),
            self._place("dst"),
            self._number("cnt", 0),
            waits_for=(other, awaited) if other >= 0 else None,
            signals=bool(self._number("hasdep", 0, 1)),
            line=self.line,
        )
        block.steps.append(step)
        self._moved += step.count
        if len(block.steps) > MOST_CHUNKS:
            raise ValueError(f"the thread block has more than the limit of {MOST_CHUNKS:,} steps")
        if self._moved > MOST_MOVED:
            raise ValueError(f"the steps move more than the limit of {MOST_MOVED:,} chunks")

    def finished(self) -> Program:
        for rank in range(self._ranks):
            if not (gpu := self._gpus.get(rank)):
                raise ValueError(f"ngpus is {self._ranks}, but there is no gpu {rank}")
            gpu.blocks.sort(key=lambda block: block.id)
            for due, block in enumerate(gpu.blocks):
                if block.id != due:
                    what = f"no thread block {due}" if due < block.id else "this thread block twice"
                    raise ValueError(f"line {block.line}: gpu {rank} has {what}")
            self._program.gpus.append(gpu)
        self._next_tag()  # The parser also reads what follows the last step.
        self._program.refusal, self._program.remarks = self._refusal, [*self._remarks.values()]
        return self._program
