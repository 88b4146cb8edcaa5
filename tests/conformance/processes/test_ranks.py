"""Strategies and kernels learn their rank from the same variables of a launcher."""

import pytest

from distcheck.adapters.subjects.ranks import RANK_VARIABLES
from distcheck.adapters.tf.tasks import launched_rank


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in RANK_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("name", ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "RANK"])
def test_each_launchers_variable_gives_the_rank(monkeypatch, name):
    assert launched_rank("") is None
    monkeypatch.setenv(name, "3")
    assert launched_rank("") == 3


def test_a_variable_that_is_configured_is_the_only_one(monkeypatch):
    monkeypatch.setenv("RANK", "3")
    assert launched_rank("MY_RANK") is None
    monkeypatch.setenv("MY_RANK", "0")
    assert launched_rank("MY_RANK") == 0
