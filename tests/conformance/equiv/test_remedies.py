"""Each remedy is offered for a faulty program, and that is equivalent once it is applied."""

import re
from importlib import metadata

import pytest
from equiv_programs import KERAS_2, PROGRAMS, documented
from packaging.specifiers import SpecifierSet

from distcheck.conformance.config import deviations
from distcheck.conformance.equiv.comparison import Comparison
from distcheck.conformance.equiv.remedies import UNDER_KERAS, USUAL, remedy
from distcheck.conformance.equiv.request import Request, synchronous

OF_KERAS = {
    entry.cases[0].partition("[")[0]: entry.remedy for entry in deviations.shipped() if entry.remedy
}
EVERY = [
    *documented("remedies_for_loops", usual=["clipped"]),
    *documented("remedies_for_fit", usual=[]),
]


def worded(module, docstring):
    name = docstring.partition(" | ")[0]
    return OF_KERAS.get(name) or remedy(name, None, is_keras_step=module.endswith("fit"))


def test_each_remedy_has_a_program():
    tested = {worded(program.values[0], program.values[2]) for program in EVERY}
    untested = {*USUAL.values(), *UNDER_KERAS.values(), *OF_KERAS.values()} - tested
    assert untested == {OF_KERAS["keras.fit"]}  # That is Keras 2, on which the suite is run.


@pytest.mark.parametrize(("module", "docstring"), [program.values[::2] for program in EVERY])
def test_the_code_of_a_remedy_stands_in_its_program(module, docstring):
    def bare(code):
        return re.sub(r"\s", "", code)

    source = (PROGRAMS / f"{module}.py").read_text()
    code = re.findall(r"^    (.*)", worded(module, docstring), re.MULTILINE)
    assert [line for line in code if bare(line) not in bare(source)] == []


@pytest.mark.tensorflow
@pytest.mark.skipif(KERAS_2, reason="the faults are those of Keras 3")
@pytest.mark.parametrize(("module", "name", "docstring"), EVERY)
@pytest.mark.sandbox
def test_a_remedy_works(pool, module, name, docstring):
    entries = [e for e in deviations.shipped() if e.remedy == worded(module, docstring)]
    if entries and not any(metadata.version("keras") in SpecifierSet(e.keras) for e in entries):
        pytest.skip("this Keras does not have the fault")
    subject = synchronous(docstring.partition(" | on ")[2] or "tf.mirrored", None)

    def compare(*words):
        file, options = str(PROGRAMS / f"{module}.py"), {"arguments": [name, *words], "trials": 0}
        return Comparison(Request(name, file, "", subject, None, steps=1, **options)).run(pool)

    faulty = compare()
    fixes = [finding.fix for finding in faulty.findings]
    assert any(worded(module, docstring) in fix for fix in fixes), (faulty.reason, fixes)
    mended = compare("mended")
    assert (mended.verdict, mended.reason, mended.findings) == ("equivalent", "", [])
