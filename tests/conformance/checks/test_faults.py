"""Each faulty strategy is flagged by the clause that it breaks."""

import pytest
from helpers import CATALOGUE, FAULTS, examining, faulty, one_of_each_area

from distcheck.adapters.subjects.subject import resolve

pytestmark = pytest.mark.tensorflow


@pytest.mark.thorough_after(8)
@pytest.mark.parametrize(("clause", "name"), one_of_each_area((c, n) for n, c in FAULTS.items()))
def test_fault_is_flagged_by_its_clause(pool, name, clause):
    subject = resolve(faulty(name))
    examination = examining(pool, subject)
    # A case runs only if all that it relies on holds, so `fail` also says that nothing more
    # basic took the blame.
    results = (examination.result(case) for case in CATALOGUE.checks[clause].cases)
    first = next((r for r in results if r.status in ("fail", "blocked")), None)
    pool.end_groups(subject)
    assert first is not None, "the fault went unnoticed"
    assert first.status == "fail", first.reason
    assert first.repro
