"""Finds an order in which the instructions can run, or else the deadlock.

No step that could go on can be stopped by another, so one try decides it for every interleaving.
A connection holds only a few messages, and a sender then waits. In a large call a step takes
several messages, since each has room for only so many bytes.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Iterator

from distcheck.reference.msccl.loading import Instruction, Lanes
from distcheck.reference.msccl.program import Fault, Program, Step

_MESSAGES = {"Simple": 2, "LL": 8, "LL128": 8}
_MESSAGE_BYTES = {"Simple": 2 << 20, "LL": 32 << 10, "LL128": 576_000}
"""With NCCL's default buffers. Those of RCCL are no larger."""
_MOST_SHOWN = 8


def order(program: Program, lanes: Lanes) -> tuple[list[Instruction], list[Fault]]:
    """Returns those that can run, each behind all that it waits for, and any deadlock."""
    small = _Run(lanes, _MESSAGES[program.protocol], math.inf)
    if fault := small.deadlock("These steps wait for ever."):
        return small.done, [fault]
    chunk_bytes = math.ceil(program.most_bytes / program.chunks) or math.inf
    most = max(_MESSAGE_BYTES[program.protocol] / chunk_bytes // 1, 1)
    if all(instruction.step.count <= most for instruction in small.done):
        return small.done, []
    size = f"of maxBytes, {program.most_bytes:,}" if program.most_bytes else "that is large"
    fault = _Run(lanes, _MESSAGES[program.protocol], most).deadlock(
        f"In a call {size}, a message has room for only {most:g} of the chunks, and these steps "
        "wait for ever."
    )
    return small.done, [fault] if fault else []


class _Run:
    def __init__(self, lanes: Lanes, capacity: int, chunks_per_message: float) -> None:
        self.done: list[Instruction] = []
        self._lanes, self._capacity, self._per_message = lanes, capacity, chunks_per_message
        self._next = [0] * len(lanes)
        self._moved = [0] * len(lanes)
        """The messages that the next instruction has dealt with."""
        self._unread: Counter[int] = Counter()
        """By the sender's lane."""
        ready = deque(range(len(lanes)))
        sleeping: list[list[int]] = [[] for _ in lanes]
        while ready:
            lane = ready.popleft()
            while instruction := self._current(lane):
                if obstacle := next(self._obstacles(instruction), None):
                    if other := obstacle[2]:
                        sleeping[other.lane].append(lane)
                    break
                self._advance(instruction)
                ready += sleeping[lane]
                sleeping[lane].clear()

    def _current(self, lane: int) -> Instruction | None:
        instructions, index = self._lanes[lane], self._next[lane]
        return instructions[index] if index < len(instructions) else None

    def _obstacles(
        self, instruction: Instruction
    ) -> Iterator[tuple[Step, str, Instruction | None]]:
        """Each is a step that waits, what for, and an instruction of the lane that could end it."""
        for step, other in zip(instruction.waiting, instruction.awaited, strict=True):
            if not other or self._next[other.lane] <= other.index:
                assert step.waits_for
                awaited, number = step.waits_for
                what = f"step {number} of thread block {awaited}"
                if not other:
                    what += ", which gives no such signal (hasdep)"
                yield step, what, other
        block = instruction.step.block
        if (sender := instruction.sender) and not self._unread[sender.lane]:
            yield instruction.step, f"a message from rank {block.recv}", sender
        if instruction.receiver and self._unread[instruction.lane] == self._capacity:
            what = f"room: rank {block.send} has not taken its last {self._capacity} messages"
            yield instruction.step, what, instruction.receiver

    def _advance(self, instruction: Instruction) -> None:
        """Deals with as many of its messages as have come and have room."""
        lane = instruction.lane
        due = math.ceil(instruction.step.count / self._per_message) or 1
        messages = due - self._moved[lane]
        if instruction.receiver:
            messages = min(messages, self._capacity - self._unread[lane])
        if instruction.sender:
            messages = min(messages, self._unread[instruction.sender.lane])
            self._unread[instruction.sender.lane] -= messages
        if instruction.receiver:
            self._unread[lane] += messages
        self._moved[lane] += messages
        if self._moved[lane] == due:
            self._moved[lane] = 0
            self._next[lane] += 1
            self.done.append(instruction)

    def deadlock(self, text: str) -> Fault | None:
        """Follows who waits for whom, to a circle or to a signal that never comes."""
        stuck = next(filter(None, map(self._current, range(len(self._lanes)))), None)
        path: dict[Instruction, tuple[Step, str]] = {}
        while stuck and stuck not in path:
            step, what, other = next(self._obstacles(stuck))
            path[stuck] = step, f"waits for {what}"
            stuck = other and self._current(other.lane)
        if not path:
            return None
        core = list(path.values())[list(path).index(stuck) if stuck else -1 :]
        if len(core) > _MOST_SHOWN:
            text += f" Their circle has {len(core)} steps."
        return Fault("deadlock", text, tuple(core[:_MOST_SHOWN]))
