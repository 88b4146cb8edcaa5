"""One side of a comparison, in its worker. It does what the controller asks, and judges nothing."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
from collections.abc import Callable
from typing import Any, NoReturn

from distcheck.adapters.errors import BadProgram, CannotRun
from distcheck.adapters.keras_fixes.support import applying
from distcheck.adapters.keras_versions import legacy_keras_is_requested
from distcheck.adapters.message import Message
from distcheck.adapters.probe import blame, child_processes, clues, programs, protocol
from distcheck.adapters.probe.drivers.driver import Driver
from distcheck.adapters.probe.protocol import Failed, FailureKind, Reply
from distcheck.adapters.probe.stages import Stages
from distcheck.adapters.probe.steps import StepRunner
from distcheck.adapters.probe.taps.installed import Taps

Ask = Callable[[Reply], Message]
"""Sends a reply to the controller, and returns its next request."""


class Probe:
    """The server that runs a program up to a stage, and then takes the steps it is asked for."""

    def __init__(self, settings: protocol.Settings, rank: int) -> None:
        """Is made before the subject is brought up, so that it sees all of the user's code."""
        self._taps, self._rank = Taps(settings, rank), rank
        self._had_legacy_keras = legacy_keras_is_requested()

    def serve(self, strategy: Any, load: protocol.LoadProgram, ask: Ask) -> NoReturn:
        self._ask = ask
        self._stages = stages = Stages(strategy, self._taps, load, self._take_over)
        try:
            self._taps.attach(strategy, load)
            child_processes.refuse_training(self._refuse)
            with blame.running_the_program():
                programs.run(stages)
            self._finish(protocol.Ended(location=stages.location))
        except BaseException as error:
            self._finish(self._failure(error))

    def _refuse(self, reason: str) -> NoReturn:
        self._finish(Failed(text=reason, kind=FailureKind.REFUSED))

    def _finish(self, reply: Reply) -> NoReturn:
        self._reply(reply)
        os._exit(0)

    def _reply(self, reply: Reply) -> Message:
        reply.observed = self._taps.program.observed
        reply.observed.legacy_keras = legacy_keras_is_requested() and not self._had_legacy_keras
        reply.observed.keras_fixes = applying.in_force()
        reply.observed.keras = self._taps.keras.version()
        with contextlib.suppress(EOFError):
            return self._ask(reply)
        os._exit(0)

    def _take_over(self, make_driver: Callable[[], Driver]) -> NoReturn:
        try:
            driver = make_driver()
        except BaseException as error:
            self._finish(self._failure(error, self._stages.repeat_failed_call))
        stages = self._stages
        steps = StepRunner(stages.strategy, self._taps, driver, self._rank, stages.load.processes)
        reply: Reply = driver.stage
        gc.disable()  # As for checks: a collection while an op is being built can stall.
        while True:
            request = self._reply(reply)
            try:
                reply = _answer(steps, request)
            except BaseException as error:
                reply = self._failure(error, functools.partial(_answer, steps, request))
            gc.collect(1)

    def _failure(self, error: BaseException, repeat: Callable[[], Any] | None = None) -> Failed:
        location = self._stages.location
        if isinstance(error, CannotRun):
            return Failed(text=str(error), kind=FailureKind.REFUSED)
        if isinstance(error, BadProgram):
            return Failed(text=f"{error} (at {location})", kind=FailureKind.REFUSED)
        text = blame.describe(error, location)
        if blame.is_ours(error):
            text = f"this is a fault of distcheck, whose own code raised {text}"
            return Failed(text=f"{text} in {blame.our_line(error)}", kind=FailureKind.OUR_FAULT)
        kind = FailureKind.EXITED if isinstance(error, SystemExit) else FailureKind.RAISED
        reply = Failed(text=text, kind=kind)
        if not (load := self._stages.load).baseline:
            if load.processes > 1:
                repeat = None  # The processes of a cluster may be out of step by now.
            reply.clues = clues.gather(error, self._taps, repeat)
        return reply


def _answer(steps: StepRunner, request: Message) -> Reply:
    match request:
        case protocol.ReadData():
            return steps.read_data(request)
        case protocol.WarmUp():
            return steps.warm_up(request)
        case protocol.TraceInference():
            return steps.trace_inference(request)
        case protocol.RunCallbacks():
            return steps.run_callbacks(request)
        case protocol.Inspect():
            return steps.inspect(request)
        case protocol.TakeStep():
            return steps.take_step(request)
    raise ValueError(request)
