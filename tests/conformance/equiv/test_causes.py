"""The records of the causes, and of Keras's deviations."""

import re
from typing import get_args

import pytest
from helpers import ROOT
from sample_programs import PROGRAMS, SAMPLES

from distcheck.conformance.config.deviations import shipped
from distcheck.conformance.equiv.causes import all_causes, allowable
from distcheck.conformance.equiv.diagnose import signs
from distcheck.reports.equiv import model

IDS = [cause.id for cause in all_causes()]


@pytest.mark.parametrize("cause", all_causes(), ids=IDS)
def test_each_cause_has_a_program_that_must_be_given_it(cause):
    if cause.is_of_upgrades:
        expected = re.findall(r"# <- ([\w-]+)$", (PROGRAMS / "upgrades.py").read_text(), re.M)
    else:
        assert cause.explains or cause.detect
        expected = [found.cause for sample in SAMPLES for found in sample.expected.findings]
    assert cause.id in expected


def test_each_cause_has_an_id_of_its_own():
    assert len(set(IDS)) == len(IDS)
    assert allowable("Regularization") == "regularisation"


def test_no_sign_has_two_catch_alls():
    for sign in [*signs.IN_ORDER, signs.NO_PATTERN, signs.AGREES_ON_FULL_BATCHES]:
        catch_alls = [c.id for c in all_causes() if c.is_catch_all and sign in c.explains]
        assert len(catch_alls) <= 1, catch_alls


def test_the_signs_of_kerass_deviations_name_real_causes_and_their_own_clauses():
    with_signs = [(deviation, sign) for deviation in shipped() for sign in deviation.signs]
    assert with_signs
    for deviation, sign in with_signs:
        assert sign.causes or sign.quantities or sign.traits, "it would fit every finding"
        assert set(sign.causes) <= set(IDS)
        assert sign.clause in ["", *(case.partition("[")[0] for case in deviation.cases)]


@pytest.mark.parametrize("kinds", ["ReasonKind", "OmissionKind", "TrialChange", "TrialOutcome"])
def test_the_manual_explains_each_kind_in_the_json_file(kinds):
    manual = (ROOT / "docs" / "equiv-json.md").read_text()
    assert [kind for kind in get_args(getattr(model, kinds)) if f"`{kind}`" not in manual] == []
