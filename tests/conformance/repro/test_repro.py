import builtins
import dis
import inspect
import signal
import sys

import pytest
from helpers import CATALOGUE, WITHOUT_DISTCHECK, faulty, one_of_each_area

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.subjects.capabilities import (
    COORDINATOR,
    INFEED,
    SERVERS,
    TENSORFLOW,
    WORKERS,
)
from distcheck.adapters.subjects.subject import Subject
from distcheck.conformance.repro.script import script
from distcheck.reference import tf

NEED_THE_RUNNER = ("multi_worker.dead_peer", "coordinator.lost_worker")


def subject_for(check):
    if check.needs & {SERVERS, COORDINATOR}:
        return Subject("tf.parameter_server", replicas=1, worker_servers=2, parameter_servers=2)
    if WORKERS in check.needs:
        return Subject("tf.multi_worker", workers=2)
    return Subject("tf.mirrored")


def globals_used(code):
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for constant in filter(inspect.iscode, code.co_consts):
        yield from globals_used(constant)


@pytest.mark.parametrize("clause", one_of_each_area((c,) for c in CATALOGUE.checks))
def test_every_repro_is_complete(clause):
    """It defines all that it uses, and its copy of the check passes on the reference, if it can."""
    check = CATALOGUE.checks[clause]
    case, subject = check.cases[0], subject_for(check)
    if check.area == "shared" or check.clause in NEED_THE_RUNNER:
        with pytest.raises(CannotRun, match=f"Repeat it with: distcheck run {subject.name} -k"):
            script(subject, case)
        return
    source = script(subject, case)
    assert "distcheck" not in source.partition("\n\n")[2]
    code, names = compile(source, case.id, "exec"), {"__name__": __name__}
    exec(code, names)
    assert set(globals_used(code)) <= {*names, *dir(builtins), "__file__"}
    function = names[source.partition("The check is `")[2].partition("`")[0]]
    if not subject.tasks() and not check.needs & {TENSORFLOW, INFEED}:
        executor = names["Eager"](tf)
        t = names["Trial"](tf.distribute.MirroredStrategy(["a", "b"]), executor, case.mode)
        with executor.case():
            function(t, **case.parameters)
        assert t.observations
        for seen in (seen for seen in t.observations if "refused" not in seen):
            assert names["same"](seen["got"], seen["expected"], seen.get("bound", 0))


@pytest.mark.tensorflow
@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    ("subject", "case", "mode", "code", "shown"),
    [
        (faulty("gather_is_reversed"), "gather.order", "function", 1, "Expected"),
        ("tf.mirrored", "gather.order", "graph", 0, "0 of 1 values are wrong"),
        (faulty("gather_kills"), "gather.order", "eager", -signal.SIGABRT, "in gather_kills"),
    ],
)
def test_a_repro_ends_as_the_case_does(distcheck, execute, subject, case, mode, code, shown):
    printed = distcheck("repro", subject, case, "--mode", mode)
    (printed.folder / "repro.py").write_text(printed.out)
    done = execute(sys.executable, "-c", WITHOUT_DISTCHECK)
    assert done.code == code
    assert shown in done.out + done.err
