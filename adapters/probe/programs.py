"""Runs a training program, a script or a function, until a driver takes over."""

from __future__ import annotations

import contextlib
import inspect
import pickle
import sys
from pathlib import Path
from typing import Any

from absl import flags

from distcheck.adapters.errors import BadProgram, suggest
from distcheck.adapters.probe.drivers import function
from distcheck.adapters.probe.finders.fits import FitFinder
from distcheck.adapters.probe.finders.loops import LoopFinder
from distcheck.adapters.probe.protocol import LoadProgram
from distcheck.adapters.probe.stages import Stages
from distcheck.adapters.probe.taps.patching import install
from distcheck.adapters.user_code import expressions, scripts
from distcheck.adapters.user_code.address import Address
from distcheck.adapters.user_code.location import Location


def run(stages: Stages) -> None:
    """Returns only if the program ends before the wanted stage."""
    load, seeds = stages.load, stages.taps.seeds
    sys.argv = [load.file, *load.arguments]
    sys.dont_write_bytecode = True  # It would be left behind, or in a sandbox thrown away.
    install(FitFinder(stages))
    LoopFinder(stages)
    seeds.reset("import")
    if load.name or load.pickled:
        user_function = _function(load)
        if code := getattr(inspect.unwrap(user_function), "__code__", None):
            stages.location = Location(code.co_filename, code.co_firstlineno)
        stages.fit_call = expressions.of_only_return(user_function)
        seeds.reset("call")  # On the subject's side, its factory may have done the import.
        function.train(user_function, stages)
        return
    with (
        stages.strategy.scope() if load.whole_script_in_scope else contextlib.nullcontext(),
        stages.searching(),
    ):
        try:
            scripts.run(load.file)
        except SystemExit as leaving:
            if leaving.code:
                raise
    stages.location = Location(load.file, len(scripts.lines(load.file)))


def _function(load: LoadProgram) -> Any:
    if load.pickled:
        return pickle.loads(Path(load.pickled).read_bytes())
    name, module = load.name, Address(load.file, "").module()
    if not flags.FLAGS.is_parsed():
        flags.FLAGS(sys.argv, known_only=True)
    try:
        user_function = Address(load.file, name).load()
    except AttributeError:
        raise BadProgram(f"there is no {name}.{suggest(name, dir(module))}") from None
    if not callable(user_function):
        raise BadProgram(f"{name} must be a function that returns {function.FORMS}")
    return user_function
