"""A kernel's cases, and the two sides of running them in a child process."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from distcheck.adapters.errors import CannotRun, KernelFault, ProcessLost
from distcheck.adapters.message import Message
from distcheck.adapters.user_code import frames
from distcheck.adapters.user_code.location import Location
from distcheck.conformance.processes.messages import Checked, Heading, NextStep
from distcheck.conformance.processes.remote_generator import RemoteGenerator
from distcheck.reports.kernels.model import KernelResult

COLLECTIVES = ("all_reduce", "reduce", "reduce_scatter", "broadcast", "all_gather", "all_to_all")
OPS = ("sum", "mean", "prod", "min", "max")
DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "longdouble"),
    *("complex64", "complex128", "clongdouble"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)

_MOST_FRAMES = 4
_MOST_ISOLATED_LOSSES = 3


@dataclass(frozen=True)
class KernelCase:
    area: str
    label: str
    run: Callable[[], str | None]
    """Raises KernelFault if the kernel is wrong. It may return a remark on one that is right."""
    facets: dict[str, str] = field(default_factory=dict)
    """What it has in common with other cases, such as its dtype."""
    slowness: float = 1
    """A factor on the timeout."""


def perform(cases: Iterable[KernelCase], timeout: float) -> Iterator[Message]:
    """In the child: announces each case, runs it, and says how it went."""
    for case in cases:
        result = KernelResult(case.area, case.label, "pass", case.facets)
        yield NextStep(what=case.label, seconds=timeout * case.slowness, case=result)
        try:
            with np.errstate(all="ignore"):  # NaN and infinity are there on purpose.
                result = replace(result, note=case.run() or "")
        except KernelFault as fault:
            result = replace(result, status="fail", evidence=fault.evidence)
        yield Checked(result=result)


def results(generator: RemoteGenerator) -> Iterator[KernelResult | str]:
    """In the controller: yields any heading, then each result. A hang or a crash is the last.

    That counts only if a new process has it in the same case, so the generator is then run again.
    """
    shown = 0
    losses: list[_Loss] = []
    while True:
        for index, item in enumerate(_one_run(generator)):
            if isinstance(item, _Loss):
                break
            if index >= shown:
                shown += 1
                yield item
        else:
            require_only_kills([(loss.where, loss.lost) for loss in losses])
            return
        if item.case and any(earlier.case == item.case for earlier in losses):
            yield item.result(generator.output)
            return
        losses.append(item)
        if len(losses) > _MOST_ISOLATED_LOSSES or not (item.case or item.lost.was_killed):
            raise CannotRun("\n".join([f"{item.where}: {item.lost}", item.stack, generator.output]))


@dataclass(frozen=True)
class _Loss:
    """A hang or a crash of the child, and the case that it was in, if any."""

    lost: ProcessLost
    case: KernelResult | None
    where: str

    @property
    def stack(self) -> str:
        return _listed(frames.of_dump(self.lost.stacks))

    def result(self, output: str) -> KernelResult:
        assert self.case
        evidence = {"Fault": str(self.lost), "At": self.stack, "Output": output}
        return replace(
            self.case, status="timeout" if self.lost.hung else "crash", evidence=evidence
        )


def require_only_kills(isolated: list[tuple[str, ProcessLost]]) -> None:
    """Takes the losses that did not come back, each with where it was. They leave no verdict.

    The exception is a kill from outside, which says nothing of the kernel.
    """
    for where, lost in isolated:
        if not lost.was_killed:
            raise CannotRun(f"{where}: {lost}. That did not come back in new processes")


def _one_run(generator: RemoteGenerator) -> Iterator[KernelResult | str | _Loss]:
    case, doing = None, "starting"
    try:
        for message in generator:
            match message:
                case Heading(text=text):
                    yield text
                case Checked(result=result):
                    yield replace(result, evidence=result.evidence | {"Output": generator.output})
                case NextStep(what=what, case=None):
                    doing = what
            case = message.case if isinstance(message, NextStep) else None
    except ProcessLost as lost:
        yield _Loss(lost, case, f"in {case.area}, {case.label}" if case else f"while {doing}")


def raised(error: BaseException) -> KernelFault:
    what = traceback.format_exception_only(error)[-1].strip()
    outcome = f"raises {type(error).__name__}"
    return KernelFault(f"it raised {what}", outcome, at=_listed(frames.of_error(error)))


def _listed(stack: list[Location]) -> str:
    return "\n".join(f"{f} in {f.function}" for f in frames.trail(stack)[-_MOST_FRAMES:])
