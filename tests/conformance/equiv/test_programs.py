"""`equiv`'s verdicts on the programs in `programs/`, whose docstrings say what must be found."""

import linecache
import re
from dataclasses import replace

import pytest
import systems
from equiv_programs import KERAS_2, PROGRAMS, documented
from helpers import SUPPORT

from distcheck.adapters.keras_fixes.support.names import NAMES
from distcheck.conformance.equiv.causes import CAUSES
from distcheck.conformance.equiv.comparison import Comparison
from distcheck.conformance.equiv.request import Request, synchronous

pytestmark = pytest.mark.tensorflow

USUAL = [
    "plain",
    "one_percent",
    "empty_replica",
    "clipped",
    "growing_batch",
    "frozen",
    "faulty_trainer",
    "preemptible",
]


EVERY = [
    program
    for module in ("loops", "models", "loop_scripts", "fit_scripts")
    for program in documented(module, USUAL)
]


def verdict(
    pool, module, name, subject="tf.mirrored", replicas=None, words=(), keras_fixes=(), **options
):
    file, function = str(PROGRAMS / f"{module}.py"), name
    if module.endswith("_scripts"):
        systems.require_a_sandbox()
        function, options["arguments"] = "", [name, *words]
    chosen = replace(synchronous(subject, replicas), keras_fixes=keras_fixes)
    request = Request(name, file, function, chosen, replicas, **options)
    return Comparison(request).run(pool)


def causes(report):
    return [finding.cause for finding in report.findings if not finding.warning]


def line_of(finding):
    where = finding.where
    return linecache.getline(where.file, where.line).strip() if where else "not known"


def test_each_cause_has_a_program():
    named = {word for program in EVERY for word in program.values[2].split()}
    upgrades = re.findall(r"# <- ([\w-]+)", (SUPPORT / "programs" / "upgrades.py").read_text())
    assert set(CAUSES) <= named | set(upgrades)


@pytest.mark.parametrize(("module", "name", "wanted"), EVERY)
def test_a_program(pool, module, name, wanted):
    """`wanted` is an outcome, and maybe `| stage N`, `| warns CAUSE` or `| unchecked WORDS`.

    `| at CODE; CODE` has, for each finding, a part of the line that it must name.
    """
    if KERAS_2 and (module in ("models", "fit_scripts") or "(Keras" in wanted):
        pytest.skip("the expected faults are those of Keras 3")
    outcome, *details = re.sub(r" \(.*", "", wanted).split(" | ")
    more = dict(detail.split(" ", 1) for detail in details)
    report = verdict(pool, module, name, steps=2)
    if outcome.startswith("unknown: "):
        assert report.verdict == "unknown"
        assert outcome.removeprefix("unknown: ") in report.reason
        return
    assert [f.cause for f in report.findings if f.warning] == more.get("warns", "").split()
    assert more.get("unchecked", "") in report.caveat
    lines, parts = list(map(line_of, report.findings)), more.get("at", "").split("; ")
    assert len(lines) == len(parts) * ("at" in more), lines
    assert all(part in line for part, line in zip(parts, lines, strict=False)), lines
    if outcome == "equivalent":
        assert (report.verdict, report.reason, causes(report)) == ("equivalent", "", [])
        assert len(report.unchecked) == ("unchecked" in more)
        assert any(step.measures for step in report.steps)
    else:
        assert (report.verdict, causes(report)) == ("differs", outcome.split()), report.reason
        assert report.findings[0].stage == int(more.get("stage", 1))
        assert report.headline.startswith("Only the logs" if "(logs)" in wanted else "Training")
        assert ("The fault is Keras's, in Keras >=" in report.findings[0].keras_fault) == (
            "(Keras's)" in wanted
        )


@pytest.mark.thorough
@pytest.mark.skipif(KERAS_2, reason="the fixes are for Keras 3")
@pytest.mark.parametrize(
    ("module", "name"),
    [program.values[:2] for program in EVERY if program.values[2].startswith("equivalent")],
)
def test_an_equivalent_program_stays_so_with_the_keras_fixes(pool, module, name):
    report = verdict(pool, module, name, keras_fixes=NAMES, steps=2)
    assert (report.verdict, report.reason, causes(report)) == ("equivalent", "", [])


def test_a_finding_has_its_step_variable_and_ratio(pool):
    report = verdict(pool, "loops", "doubled_under_adam", replicas=3, steps=1)
    (finding,) = report.findings
    assert finding.step == 1
    assert re.fullmatch("the gradient of (sequential/)?dense/kernel", finding.variable)
    assert "3 times too large" in finding.evidence[1]
    assert report.ratios == pytest.approx(dict.fromkeys(report.ratios, 3), rel=1e-4)
    assert len(report.ratios) == 4
    assert report.devices == ["CPU:0", "CPU:1", "CPU:2"]


@pytest.mark.thorough
def test_the_last_batch_is_found_within_the_limit(pool):
    (finding,) = verdict(pool, "loops", "distant_last_batch", steps=1).findings
    assert (finding.cause, finding.step) == ("uneven-batch", 41)
    assert finding.effect < 1 / 41
    short = verdict(pool, "loops", "distant_last_batch", steps=1, limit=10)
    assert short.verdict == "equivalent"
    assert "the last batch (it lies beyond the 10 read" in short.caveat


def test_an_allowed_cause_hides_no_other(pool):
    report = verdict(pool, "loops", "batch_norm_and_penalty", steps=1, allow={"batch-norm"})
    assert report.verdict == "differs"
    assert [(found.cause, found.allowed) for found in report.findings] == [
        ("regularisation", False),
        ("batch-norm", True),
    ]
    report = verdict(pool, "loops", "local_weights", steps=1, allow={"per-replica-weights"})
    assert (report.verdict, causes(report)) == ("equivalent", ["per-replica-weights"])


def test_several_workers(pool):
    report = verdict(pool, "loops", "unsharded_with_a_penalty", "tf.multi_worker", steps=1)
    assert causes(report) == ["data", "regularisation"]
    assert report.devices == ["CPU:0 of worker 0", "CPU:0 of worker 1"]


@pytest.mark.parametrize(
    ("seed", "wanted"), [((), ["data"]), pytest.param(("5",), [], marks=pytest.mark.thorough)]
)
def test_workers_that_shuffle_before_they_shard_need_a_seed(pool, seed, wanted):
    options = {"words": seed, "steps": 1}
    report = verdict(pool, "loop_scripts", "unseeded_shuffle", "tf.multi_worker", **options)
    assert (report.reason, causes(report)) == ("", wanted)


@pytest.mark.thorough
def test_a_forbidden_warning_is_a_difference(pool):
    report = verdict(pool, "loops", "one_seed_for_all", steps=1, forbid={"equal-draws"})
    assert (report.verdict, causes(report)) == ("differs", ["equal-draws"])


@pytest.mark.thorough
@pytest.mark.skipif(KERAS_2, reason="Keras 2 can build a model in a step")
def test_a_step_that_builds_its_model_is_told_to_build_it_first(pool):
    (finding,) = verdict(pool, "loops", "built_in_the_step").findings
    assert "Build the model in the scope before the loop" in finding.fix


def marked_line(name):
    source = (PROGRAMS / "broken.py").read_text()
    return source.count("\n", 0, source.index("# here", source.index(f"def {name}("))) + 1


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("raises", "KeyError: 'missing'"),
        ("raises_in_the_step", "InvalidArgumentError|ValueError"),
        ("returns_nothing", "returns NoneType, and must return"),
        ("returns_text", r"returns \(str, "),
        ("has_no_data", "has no batches"),
        ("has_no_batches", "not in batches"),
        ("is_not_compiled", "not compiled"),
    ],
)
def test_a_broken_program_is_shown_its_own_line(pool, name, words):
    report = verdict(pool, "broken", name)
    assert report.verdict == "unknown"
    assert re.search(words, report.reason)
    assert report.reason.endswith(f"broken.py:{marked_line(name)})")


def test_a_crash_on_the_replicas_alone_is_a_difference(pool):
    (finding,) = verdict(pool, "broken", "dies_on_replicas").findings
    assert finding.cause == "fails"
    assert "SIGABRT" in finding.evidence[0]
    assert f"broken.py:{marked_line('dies_on_replicas')}" in finding.evidence[1]
