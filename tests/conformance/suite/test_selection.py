import pytest
from helpers import CATALOGUE, PYTEST

from distcheck.adapters.errors import CannotRun
from distcheck.conformance.suite.selection import select


def areas(*arguments, **options):
    return {case.check.area for case in select(CATALOGUE, *arguments, **options)}


def test_all_areas_are_all_default_cases():
    assert select(CATALOGUE, areas=["all"]) == CATALOGUE.cases


def test_an_area_is_chosen_whole_and_alone():
    assert select(CATALOGUE, areas=["gather"]) == [
        case for case in CATALOGUE.cases if case.id.startswith("gather.")
    ]
    assert areas(areas=["Keras", "run, reduce"]) == {"keras", "run", "reduce"}


def test_an_expression_chooses_within_the_areas():
    assert areas("dropout", areas=["all"]) == {"keras"}
    assert areas("sum", areas=["reduce"]) == {"reduce"}


@pytest.mark.parametrize(
    ("expression", "area", "message"),
    [
        ("", "kreas", "Did you mean keras?"),
        ("", "?", "There are interface, run"),
        ("dropout", "run", "in area run. Add --area keras"),
    ],
)
def test_a_choice_of_nothing_says_what_would_do(expression, area, message):
    with pytest.raises(CannotRun, match=message):
        select(CATALOGUE, expression, areas=[area])


def test_the_command_and_the_plugin_take_areas(distcheck, execute):
    count = len(select(CATALOGUE, areas=["keras"]))
    assert ["keras", str(count), "cases"] in map(
        str.split, distcheck("list", "areas").out.split("\n")
    )
    assert len(distcheck("run", "ref.mirrored", "--area", "keras").run["results"]) == count
    done = execute(*PYTEST, "--distcheck", "ref.mirrored", "--distcheck-area=keras", "--co")
    assert f"{count} tests collected" in done.out
    done = execute(*PYTEST, "--distcheck", "ref.mirrored", "--distcheck-area=kreas")
    assert (done.code, "Did you mean keras?" in done.out + done.err) == (2, True)
