"""Finds a step that is no function: the statements from the opening of a tape to the updates.

A call that takes gradients, or one of `strategy.run`, counts as the opening of a tape.
"""

from __future__ import annotations

import ast
import functools
import inspect
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from distcheck.adapters.assignments import ASSIGNMENT_METHODS
from distcheck.adapters.errors import BadProgram
from distcheck.adapters.probe.protocol import LoopStart
from distcheck.adapters.probe.taps.iterators import DataSource, sources_in
from distcheck.adapters.user_code import scripts
from distcheck.adapters.user_code.frames import is_users
from distcheck.adapters.user_code.location import Location

ADVICE = "Put the step in a function that takes the batch, and call that in a Python loop"
NO_STEP = f"it updates its weights, and no step can be made out around that. {ADVICE}"
_UPDATING = {"apply", "apply_gradients", "minimize", *ASSIGNMENT_METHODS}
_MOST_OPENINGS = 64
_parse = functools.cache(scripts.parse)


@dataclass(frozen=True)
class StepStatements:
    """The statements of a script that make up its training step."""

    start: LoopStart
    body: list[ast.stmt]
    names: dict[str, Any]
    """All that they can see, as it was when the tape was opened."""

    @property
    def location(self) -> Location:
        return Location(self.start.location.file, self.body[0].lineno, "")

    @property
    def inputs(self) -> dict[str, Any]:
        """The names that they read before they have set them."""
        inputs, bound = {}, set[str]()
        for node in (name for statement in self.body for name in _in_order(statement)):
            if isinstance(node.ctx, ast.Store):
                bound.add(node.id)
            elif node.id not in bound and node.id in self.names:
                inputs[node.id] = self.names[node.id]
        return inputs

    def compiled(self) -> Callable[[dict[str, Any]], None]:
        """Returns a function that runs them, with other values for some of their inputs."""
        try:
            code = compile(ast.Module(self.body, []), self.start.location.file, "exec")
        except SyntaxError:  # They have a `return` or a `continue`.
            raise BadProgram(NO_STEP) from None
        return lambda inputs: exec(code, self.names | inputs)

    @property
    def sources(self) -> list[DataSource]:
        return sources_in(list(self.inputs.values()))


@dataclass(frozen=True)
class _Opening:
    """One of the user's frames, at a moment when it led to a tape."""

    frame: FrameType
    start: LoopStart
    names: dict[str, Any]
    batches_read: int


class TapeOpenings:
    """The record of where the script has opened a tape since it read its last batch."""

    def __init__(self) -> None:
        self._openings: list[_Opening] = []
        self._latest: list[_Opening] = []
        self._visits: Counter[tuple[str, int]] = Counter()

    def note(self, batches_read: int) -> None:
        """Is called when a tape is opened. Those from before the last batch are forgotten."""
        self._latest = []
        for frame, line in _users_frames():
            file = frame.f_code.co_filename
            self._visits[file, line] += 1
            start = LoopStart(location=Location(file, line), visit=self._visits[file, line])
            self._latest.append(
                _Opening(frame, start, {**frame.f_globals, **frame.f_locals}, batches_read)
            )
        kept = [opening for opening in self._openings if opening.batches_read == batches_read]
        self._openings = (kept + self._latest)[-_MOST_OPENINGS:]

    def forget_latest(self) -> None:
        self._openings = self._openings[: len(self._openings) - len(self._latest)]

    def statements(self) -> StepStatements | None:
        """Is called at an update. Takes the innermost frame that has also opened a tape."""
        for frame, line in _users_frames():
            for opening in self._openings:
                if opening.frame is frame and (found := _between(opening, line)):
                    return found
        return None

    def at(self, start: LoopStart) -> StepStatements | None:
        """The statements that the other side has found, if the latest tape begins them."""
        wanted = start.model_copy(update={"last_line": None})
        found = (_between(o, start.last_line or 0) for o in self._latest if o.start == wanted)
        return next(found, None)


def _users_frames() -> list[tuple[FrameType, int]]:
    frames = traceback.walk_stack(inspect.currentframe())
    return [(frame, line) for frame, line in frames if is_users(frame.f_code.co_filename)]


def _between(opening: _Opening, last_line: int) -> StepStatements | None:
    """Later updates in the same block belong to the step too."""
    found = None
    for node in ast.walk(_parse(opening.start.location.file)):  # The innermost block comes last.
        for block in filter(None, (getattr(node, name, None) for name in ("body", "orelse"))):
            first, last = _index(block, opening.start.location.line), _index(block, last_line)
            if first is not None and last is not None:
                found = block, first, last
    if not found or found[1] > found[2]:
        return None
    block, first, last = found
    if scripts.calls_to({"GradientTape"}, block[last]) and first < last:
        return None  # The update has a later tape, and this one was set-up.
    last = max([last, *(i for i, node in enumerate(block) if scripts.calls_to(_UPDATING, node))])
    start = opening.start.model_copy(update={"last_line": last_line})
    return StepStatements(start, block[first : last + 1], opening.names)


def _index(block: Any, line: int) -> int | None:
    statements = enumerate(block if isinstance(block, list) else [])
    return next((i for i, s in statements if s.lineno <= line <= s.end_lineno), None)


def _in_order(node: ast.AST) -> list[ast.Name]:
    """The names in a statement, in the order in which Python comes to them."""
    if isinstance(node, ast.Name):
        return [node]
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        children = [ast.Name(node.target.id, ast.Load()), node.value]
    elif isinstance(node, ast.Assign | ast.ListComp | ast.GeneratorExp):
        children.reverse()
    return [name for child in children for name in _in_order(child)]
