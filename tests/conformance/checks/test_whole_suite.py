"""No correct strategy is flagged."""

import os
import shutil

import pytest
from helpers import faulty

from distcheck.adapters.subjects.builtin import MAIN_JOB


def assert_conforms(done):
    assert done.code == 0, done.out + done.err
    assert done.statuses() <= {"pass", "known", "unsupported"}
    # A second attempt after a timeout depends on the machine's load. Any other is a defect.
    notes = {r.get("note", "") for r in done.run["results"]}
    assert [note for note in notes if "fresh process" in note and "`timeout`" not in note] == []


@pytest.mark.tensorflow
@pytest.mark.thorough
def test_the_main_job(distcheck, tmp_path):
    done = distcheck("run", timeout=1200)
    if kept := os.environ.get("KEEP_MAIN_JOB"):  # For tox's joined report.
        shutil.copy(tmp_path / "distcheck-results.json", kept)
    assert_conforms(done)
    assert list(done.run["subjects"]) == MAIN_JOB
    assert f"HTML report: {tmp_path / 'distcheck-report.html'}" in done.out
    assert done.err == ""
    executed = [
        r for r in done.run["results"] if r["subject"] == "tf.mirrored" and r["status"] == "pass"
    ]
    assert len(executed) >= 1000
    assert sum(r["mode"] != "eager" for r in executed) >= 250


@pytest.mark.tensorflow
@pytest.mark.thorough
def test_an_unusual_subclass_in_reverse_order(distcheck):
    subject = faulty("correct_wide_accumulator")
    assert_conforms(distcheck("run", subject, "--reverse"))


@pytest.mark.thorough
@pytest.mark.parametrize("replicas", [1, 5, 8])
def test_the_reference_at_any_replica_count(distcheck, replicas):
    subjects = ("ref.mirrored", "ref.central_storage")
    selection = ("--mode", "eager", "-k", "not large")
    assert_conforms(distcheck("run", *subjects, "--replicas", replicas, *selection))
