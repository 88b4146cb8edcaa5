"""Reads an MSCCL file. What is not of that format, or is past a limit, raises ValueError."""

from __future__ import annotations

from collections.abc import Collection
from typing import BinaryIO
from xml.parsers import expat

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
MOST_BLOCKS = 10_000
MOST_CHUNKS = 32_767
"""Of a buffer, since the runtime has 16 bits for an offset. Also the most steps of a block."""
MOST_MOVED = 2_000_000
"""The chunks of all steps together, and those of all ranks' buffers."""

PROTOCOLS = ("Simple", "LL", "LL128")
_NESTING = ("algo", "gpu", "tb", "step")


def read(file: BinaryIO) -> Program:
    if len(data := file.read(MOST_BYTES + 1)) > MOST_BYTES:
        raise ValueError(f"it is larger than the limit of {MOST_BYTES >> 20} MiB")
    reader = _Reader()
    try:
        reader.parser.Parse(data, True)
    except expat.ExpatError as error:
        raise ValueError(f"it is not well-formed XML: {error}") from None
    except (ValueError, LookupError) as error:  # Expat raises the second for an unknown encoding.
        raise ValueError(f"line {reader.line}: {error}") from None
    return reader.finished()


class _Attributes(dict[str, str]):
    def text(self, name: str) -> str:
        if name not in self:
            raise ValueError(f"the attribute {name} is missing")
        return self[name]

    def choice(self, name: str, choices: Collection[str]) -> str:
        if (text := self.text(name)) not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {text!r:.40}")
        return text

    def number(self, name: str, least: int, most: int = MOST_CHUNKS) -> int:
        text = self.text(name).strip()
        is_whole = text.isascii() and text.removeprefix("-").isdecimal() and len(text) < 21
        if not is_whole or not least <= int(text) <= most:
            raise ValueError(
                f"{name} must be a whole number from {least} to {most:,}, not {text!r:.40}"
            )
        return int(text)

    def place(self, side: str) -> Place:
        return Place(self.choice(f"{side}buf", BUFFERS), self.number(f"{side}off", -MOST_CHUNKS))


class _Reader:
    def __init__(self) -> None:
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.StartDoctypeDeclHandler = self._refuse_entities
        self.line = 1
        self._depth = self._blocks = self._moved = 0
        self._gpus: dict[int, Gpu] = {}

    def _refuse_entities(self, *_: object) -> None:
        self.line = self.parser.CurrentLineNumber
        raise ValueError("a schedule cannot have a DOCTYPE or entities")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self.line = self.parser.CurrentLineNumber
        if (tag,) != _NESTING[self._depth : self._depth + 1]:
            raise ValueError(
                f"<{tag:.40}> is out of place: MSCCL has <{'> <'.join(_NESTING)}>, nested"
            )
        [self._algo, self._gpu, self._tb, self._step][self._depth](_Attributes(attributes))
        self._depth += 1

    def _end(self, tag: str) -> None:
        self._depth -= 1

    def _algo(self, given: _Attributes) -> None:
        # msccl-tools spells one collective otherwise, and leaves the last two attributes out.
        given["coll"] = given.text("coll").replace("reduce_scatter", "reducescatter")
        in_place = given.number("inplace", 0, 1)
        given = _Attributes({"outofplace": str(1 - in_place), "maxBytes": "0"} | given)
        self._ranks = given.number("ngpus", 1, MOST_RANKS)
        self._program = program = Program(
            name=given.get("name", ""),
            collective=COLLECTIVES[given.choice("coll", COLLECTIVES)],
            protocol=given.choice("proto", PROTOCOLS),
            channels=given.number("nchannels", 0),
            chunks=given.number("nchunksperloop", 1),
            in_place=bool(in_place),
            out_of_place=bool(given.number("outofplace", 0, 1)),
            most_bytes=given.number("maxBytes", 0, 1 << 63),
            gpus=[],
        )
        if not (program.in_place or program.out_of_place):
            raise ValueError("inplace and outofplace are both 0, so no call would use it")
        if program.collective != "all_reduce" and program.chunks % self._ranks:
            raise ValueError(f"{program.chunks} chunks cannot be shared among {self._ranks} ranks")
        if program.chunks * self._ranks > MOST_MOVED:
            raise ValueError(
                f"the ranks' buffers have more than the limit of {MOST_MOVED:,} chunks"
            )

    def _gpu(self, given: _Attributes) -> None:
        self._rank = given.number("id", 0, self._ranks - 1)
        if self._rank in self._gpus:
            raise ValueError(f"there is already a gpu {self._rank}")
        sizes = {buffer: given.number(f"{buffer}_chunks", 0) for buffer in BUFFERS}
        self._gpus[self._rank] = Gpu(sizes, [], self.line)

    def _tb(self, given: _Attributes) -> None:
        self._blocks += 1
        if self._blocks > MOST_BLOCKS:
            raise ValueError(f"it has more than the limit of {MOST_BLOCKS:,} thread blocks")
        send, recv, channel = (given.number(name, -1) for name in ("send", "recv", "chan"))
        block = Block(self._rank, given.number("id", 0), send, recv, channel, self.line)
        self._gpus[self._rank].blocks.append(block)

    def _step(self, given: _Attributes) -> None:
        block = self._gpus[self._rank].blocks[-1]
        other, awaited = given.number("depid", -1), given.number("deps", -1)
        step = Step(
            block,
            given.number("s", 0),
            given.choice("type", KINDS),
            given.place("src"),
            given.place("dst"),
            given.number("cnt", 0),
            waits_for=(other, awaited) if other >= 0 else None,
            signals=bool(given.number("hasdep", 0, 1)),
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
        return self._program
