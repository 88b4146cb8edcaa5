"""Writes a schedule of rounds as an MSCCL file, which is right both in place and out of place.

Each rank has a thread block for every peer that it sends to, one for every peer that it receives
from, and one that copies its input to the scratch buffer first and its results from there last.
Each message arrives in a scratch chunk of its own, so nothing is overwritten while it is needed.
It is made to be plain, and is not tuned for any GPU.
"""

from __future__ import annotations

from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from distcheck.reference.collectives.goals import goal_of
from distcheck.reference.collectives.schedule import Schedule
from distcheck.reference.msccl.program import COLLECTIVES, Block, Place, Step

_SPELLINGS = {ours: theirs for theirs, ours in COLLECTIVES.items()}


class _Held(NamedTuple):
    place: Place
    maker: Step


class _Rank:
    def __init__(self, rank: int, chunks: list[int]) -> None:
        self.rank, self.inputs, self.scratch = rank, len(chunks), 0
        self.blocks: dict[tuple[int, int], Block] = {}
        self.held: dict[int, _Held] = {}
        for offset, chunk in enumerate(chunks):
            place = self.new_place()
            self.held[chunk] = _Held(place, self.add("cpy", Place("i", offset), place))

    def new_place(self) -> Place:
        self.scratch += 1
        return Place("s", self.scratch - 1)

    def add(
        self,
        type: str,
        source: Place,
        target: Place,
        after: Step | None = None,
        *,
        send: int = -1,
        recv: int = -1,
    ) -> Step:
        block = self.blocks.setdefault(
            (send, recv), Block(self.rank, len(self.blocks), send, recv, 0)
        )
        step = Step(block, len(block.steps), type, source, target, 1)
        if after and after.block is not block:
            step.waits_for, after.signals = (after.block.id, after.number), True
        block.steps.append(step)
        return step


def to_xml(schedule: Schedule, collective: str, name: str) -> str:
    n = schedule.ranks
    goal = goal_of(collective, n, schedule.chunks, root=0, pairs=())
    ranks = [_Rank(rank, list(goal.start(rank))) for rank in range(n)]
    for sends in schedule.rounds:
        in_flight = [ranks[send.source].held[send.chunk] for send in sends]
        for (source, target, chunk, reduce), sent in zip(sends, in_flight, strict=True):
            receiver = ranks[target]
            place = receiver.new_place()
            ranks[source].add("s", sent.place, place, sent.maker, send=target)
            step = receiver.add("r", sent.place, place, recv=source)
            if reduce:
                own = receiver.held[chunk]
                step = receiver.add("re", own.place, place, own.maker, recv=source)
            receiver.held[chunk] = _Held(place, step)
    for rank in ranks:
        for offset, chunk in enumerate(goal.end(rank.rank)):
            rank.add("cpy", rank.held[chunk].place, Place("o", offset), rank.held[chunk].maker)
    outputs = len(goal.end(0))
    algo = Element("algo", name=name, proto="Simple", coll=_SPELLINGS[collective])
    algo.attrib |= _text(nchannels=1, nchunksperloop=max(ranks[0].inputs, outputs), ngpus=n)
    algo.attrib |= _text(inplace=1, outofplace=1, minBytes=0, maxBytes=0)
    for rank in ranks:
        sizes = _text(id=rank.rank, i_chunks=rank.inputs, o_chunks=outputs, s_chunks=rank.scratch)
        SubElement(algo, "gpu", sizes).extend([*map(_element, rank.blocks.values())])
    ElementTree.indent(algo)
    # The executors' own parser takes no XML declaration.
    return ElementTree.tostring(algo, encoding="unicode").replace(" />", "/>") + "\n"


def _element(block: Block) -> Element:
    tb = Element("tb", _text(id=block.id, send=block.send, recv=block.recv, chan=block.channel))
    for step in block.steps:
        depid, deps = step.waits_for or (-1, -1)
        attributes = _text(s=step.number, type=step.type)
        attributes |= _text(srcbuf=step.source.buffer, srcoff=step.source.offset)
        attributes |= _text(dstbuf=step.target.buffer, dstoff=step.target.offset, cnt=step.count)
        SubElement(tb, "step", attributes | _text(depid=depid, deps=deps, hasdep=int(step.signals)))
    return tb


def _text(**attributes: int | str) -> dict[str, str]:
    return {name: str(value) for name, value in attributes.items()}
