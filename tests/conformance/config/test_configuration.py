"""Subjects that are declared in pyproject.toml or by an installed package, and duck-typed ones."""

import pytest
from helpers import examined, faulty, named

from distcheck.adapters.errors import CannotRun
from distcheck.conformance.config.configuration import Configuration
from distcheck.conformance.config.toml_files import MAX_BYTES
from distcheck.reports.suite.causes import causes

CLEAN = """\
[tool.distcheck.subjects.mine]
factory = "mine.py:make"
kind = "mirrored"
lacks.merge_call = "It has one thread."
lacks.inner-function = { reason = "It traces itself." }

[[tool.distcheck.subjects.mine.bugs]]
cases = ["gather.order"]
reason = "It reverses."
"""


@pytest.fixture
def declare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text):
        data = text if isinstance(text, bytes) else text.encode()
        (tmp_path / "pyproject.toml").write_bytes(data)
        return Configuration.read().declarations

    return write


def statuses(run):
    return {(r.check, r.mode): (r.status, r.reason) for r in run.results}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("tool.distcheck.subjects", "Tool.DistCheck.Subjects"),
        CLEAN.replace("merge_call", "Merge-Call").replace('"mirrored"', '" Mirrored"'),
        CLEAN.replace("inner-function", "inner_function").replace("bugs", "BUGS"),
    ],
    ids=range(4),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(declare, text):
    assert declare(text)["mine"] == declare(CLEAN)["mine"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("subjects", "subject"), "Did you mean subjects?"),
        (CLEAN.replace("merge_call", "merge_cal"), "Did you mean merge_call?"),
        (CLEAN.replace('"mirrored"', '"mirored"'), "Did you mean mirrored?"),
        (CLEAN.replace("gather.order", "gather.ordr"), "Did you mean gather.order?"),
        (CLEAN.replace('"It has one thread."', "true"), "merge_call: give the reason"),
        (CLEAN.replace("It reverses.", ""), "bugs: entry 1: reason"),
        (CLEAN + 'kind = "intended"', "move it"),
        (CLEAN.replace("kind", "workers = 2\nkind"), "the kind is multi_worker"),
        (CLEAN.replace('"mirrored"', '"parameter_server"'), "go together"),
        (CLEAN.replace("factory", "#"), "give its factory"),
        ('[tool.distcheck.subjects]\nmine = { lacks = ["gather"] }', "with its reason"),
        ("[tool.distcheck]\nsubjects = { mine = 3 }", "must be a table"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (b"#" * (MAX_BYTES + 1), "larger than the limit"),
    ],
    ids=range(14),
)
def test_a_mistake_names_the_file_and_the_cause(declare, text, message):
    with pytest.raises(CannotRun) as raised:
        declare(text)
    assert "pyproject.toml" in str(raised.value)
    assert message in str(raised.value)


def test_a_broken_file_that_has_nothing_for_us_is_passed_over(declare):
    assert "mine" not in declare("[tool.other")


def test_a_package_declares_its_subject_and_a_project_adds_to_it(declare, tmp_path, monkeypatch):
    package, record = tmp_path / "site" / "theirs", tmp_path / "site" / "theirs-1.dist-info"
    for folder in (package, record):
        folder.mkdir(parents=True)
    (package / "__init__.py").write_text("raise SystemExit('it must not be imported')")
    (package / "distcheck.toml").write_text('[subjects.theirs]\nworkers = 2\nexpect = "k.toml"')
    (record / "METADATA").write_text("Name: theirs\nVersion: 1")
    (record / "entry_points.txt").write_text("[distcheck.subjects]\ntheirs = theirs.tests:make")
    monkeypatch.syspath_prepend(package.parent)
    found = declare("[tool.distcheck.subjects.theirs]\nworkers = 3")["theirs"]
    assert (found.factory, found.workers) == ("theirs.tests:make", 3)
    assert found.expect == [str(package / "k.toml")]


@pytest.mark.tensorflow
def test_what_is_lacking_intended_and_broken_is_told_apart(declare, pool):
    declare(
        CLEAN.replace("mine.py:make", faulty("gather_is_reversed"))
        + 'modes = "function"\n[[tool.distcheck.subjects.mine.intended]]\n'
        + 'cases = ["gather.order", "run.args_list"]\nmodes = "eager"\nreason = "We like it so."'
    )
    selection = "gather.order and not all_ or run.args_list or update.arguments or merge_call.once"
    found = statuses(examined(pool, named("mine"), f"{selection} or run.kwargs"))
    assert found["gather.order", "function"] == ("known", "It reverses.")
    assert found["gather.order", "eager"] == ("known", "Differs on purpose: We like it so.")
    assert found["gather.order", "graph"][0] == "fail"
    assert found["run.args_list", "eager"][0] == "unexpected-pass"
    assert found["run.kwargs", "inner-function"] == ("unsupported", "It traces itself.")
    assert found["merge_call.once", "eager"] == ("unsupported", "It has one thread.")


@pytest.mark.tensorflow
def test_a_declared_kind_chooses_the_twin_and_the_capabilities(declare, pool):
    lines = f'[tool.distcheck.subjects.mine]\nfactory = "{faulty("correct_wrapper")}"\n'
    declare(lines + 'kind = "central_storage"')
    run = examined(pool, named("mine"), "variable.copies")
    assert run.subjects["mine"].kind == "central_storage"
    assert {result.status for result in run.results} == {"unsupported"}
    declare(lines + 'kind = "one_device"')
    with pytest.raises(CannotRun, match="has 2 replicas"):
        pool.describe(named("mine"))


@pytest.mark.tensorflow
@pytest.mark.thorough_after(1)
@pytest.mark.parametrize(
    ("name", "selection", "clause", "missing"),
    [
        ("has_no_gather", "gather.axis", "interface.gather", ["gather"]),
        ("has_no_update", "on_write.sum", "interface.extended", ["update"]),
        (
            "has_no_scope_or_extended",
            "interface.extended or variable.read",
            "interface.strategy",
            ["scope", "extended"],
        ),
    ],
)
def test_a_missing_member_is_reported_once_and_blocks_what_needs_it(
    pool, name, selection, clause, missing
):
    run = examined(pool, named(faulty(name)), f"{selection} and not all_", ["eager"])
    (cause,) = causes(run)
    (failure,) = cause.failures
    assert (cause.clause, failure.differences[0].got) == (clause, missing)
    assert cause.blocked == len(run.results) - 1 > 0


@pytest.mark.tensorflow
@pytest.mark.thorough
def test_a_member_of_a_capability_that_is_declared_lacking_may_be_missing(declare, pool):
    factory = faulty("has_no_gather")
    declare(f'[tool.distcheck.subjects.mine]\nfactory = "{factory}"\nlacks.gather = "Not yet."')
    run = examined(pool, named("mine"), "interface. or gather.order", ["eager"])
    assert {result.status for result in run.results} == {"pass", "unsupported"}
