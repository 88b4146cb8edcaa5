"""The algorithms on symbols: proofs, costs, and what the verifier says of wrong schedules."""

import dataclasses
import gc
import itertools
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest

from distcheck.reference.collectives import (
    ALGORITHMS,
    Schedule,
    ScheduleError,
    Send,
    count_cost,
    hierarchical,
    predict_cost,
    ring,
    schedule_for,
    verify,
)
from distcheck.reference.collectives.arguments import COLLECTIVES
from distcheck.reference.collectives.goals import goal_of
from distcheck.reference.collectives.schedule import Table
from distcheck.reference.collectives.tuned import prover


@pytest.fixture(autouse=True)
def _no_garbage_collection():
    gc.disable()  # It would search millions of sends, again and again.
    yield
    gc.enable()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_all_reduce_is_proven_and_costs_what_is_predicted(algorithm):
    for ranks in [*range(1, 65), 1024]:
        schedule = schedule_for(algorithm, ranks)
        assert verify(schedule).same_order
        assert count_cost(schedule) == predict_cost(algorithm, ranks)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_other_collectives_are_proven(algorithm):
    for collective, ranks in itertools.product(COLLECTIVES[1:], [*range(1, 14), 33]):
        pairs = [(target * target % ranks, target) for target in range(ranks - 1)]
        for root in {0, ranks // 2, ranks - 1} if collective in ("reduce", "broadcast") else [0]:
            schedule = schedule_for(algorithm, ranks, collective, root=root, pairs=pairs)
            assert verify(schedule, collective, root=root, pairs=pairs).same_order


@pytest.mark.parametrize(
    ("algorithm", "on_16", "on_100_000"),
    [
        ("reduce_to_one", (2, 30, 15), (2, 199_998)),
        ("ring", (30, Fraction(15, 8), 15), (199_998, 1.99998)),
        ("recursive_doubling", (4, 4, 4), (18, 18)),
        ("halving_doubling", (8, Fraction(15, 8), 4), (34, 4 - 2 / 65536)),
        ("binomial_tree", (8, 8, 4), (34, 34)),
        ("double_binary_tree", (14, Fraction(13, 4), 7), (38, 9.5)),
        ("bruck", (8, Fraction(15, 8), 4), (34, 1.99998)),
        ("hierarchical", (10, Fraction(11, 2), 5), (18 + 630, 18 + 630 / 316)),
    ],
)
def test_rounds_bytes_and_depth_are_as_stated(algorithm, on_16, on_100_000):
    schedule = schedule_for(algorithm, 16)
    assert (len(schedule.rounds), count_cost(schedule).volume, verify(schedule).depth) == on_16
    rounds, volume = on_100_000
    seconds = predict_cost(algorithm, 100_000).seconds(size=1e6, latency=1e-5, bandwidth=1e9)
    assert math.isclose(seconds, rounds * 1e-5 + volume * 1e-3)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_other_collectives_cost_what_is_predicted(algorithm):
    for collective, ranks in itertools.product(COLLECTIVES[1:-1], [*range(1, 20), 31, 32, 33, 100]):
        counted = count_cost(schedule_for(algorithm, ranks, collective))
        assert predict_cost(algorithm, ranks, collective) == counted, (collective, ranks)
    with pytest.raises(ValueError, match="depends on its pairs"):
        predict_cost(algorithm, 4, "permute")


def outcome(schedule, collective):
    try:
        return verify(schedule, collective)
    except ScheduleError as error:
        return str(error)


@pytest.mark.parametrize("collective", COLLECTIVES[:-1])
def test_the_proof_in_bulk_agrees_with_the_one_send_by_send(collective):
    random = np.random.default_rng(0)
    for algorithm, change in itertools.product(ALGORITHMS, range(40)):
        good = schedule_for(algorithm, 5, collective)
        tables = [Table.of(tuple(sends)) for sends in good.rounds]
        if change:
            field, limit = random.choice([(0, 6), (1, 6), (2, good.chunks + 1), (3, 2)])
            column = tables[random.integers(len(tables))].columns[field]
            column[random.integers(len(column))] = random.integers(limit)
        tabled = Schedule(5, good.chunks, tables)
        spelled_out = Schedule(5, good.chunks, map(tuple, tables))
        assert outcome(tabled, collective) == outcome(spelled_out, collective)
        goal = goal_of(collective, 5, good.chunks, 0, ())
        assert change or prover.prove(tabled, collective, goal)


def test_the_proof_in_bulk_tells_orders_apart():
    sources, targets = np.transpose(list(itertools.permutations(range(3), 2)))
    everyone = Table(sources, targets, np.zeros(6, int), reduce=True)
    proof = prover.prove(
        Schedule(3, 1, [everyone]), "all_reduce", goal_of("all_reduce", 3, 1, 0, ())
    )
    assert (proof.depth, proof.same_order) == (2, False)


def test_a_schedule_is_a_value_however_its_rounds_are_stored():
    built = ring.all_gather(2)
    written = Schedule(2, 2, [[(0, 1, 0), (1, 0, 1)]])
    assert built == written == pickle.loads(pickle.dumps(built)) == dataclasses.replace(built)
    assert written == built != ring.all_gather(3)
    assert (hash(built), repr(built)) == (hash(written), repr(written))
    assert vars(built) == {"ranks": 2, "chunks": 2, "rounds": written.rounds}
    (table,), (sends,) = built.rounds, written.rounds
    assert table + sends == sends + table == table + table == sends + sends


def test_only_leaders_talk_across_nodes():
    for ranks, per_node in itertools.product(range(1, 14), range(1, 9)):
        schedule = hierarchical.all_reduce(ranks, per_node)
        verify(schedule)
        assert count_cost(schedule) == hierarchical.cost(ranks, per_node)
        for source, target, *_ in itertools.chain(*schedule.rounds):
            inside = source // per_node == target // per_node
            assert inside or source % per_node == target % per_node == 0


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_no_send_can_be_dropped_or_flipped_unnoticed(algorithm):
    good = schedule_for(algorithm, 5)
    for number, sends in enumerate(good.rounds):
        for index, send in enumerate(sends):
            for instead in [(), (send._replace(reduce=not send.reduce),)]:
                rounds = list(good.rounds)
                rounds[number] = sends[:index] + instead + sends[index + 1 :]
                with pytest.raises(ScheduleError) as caught:
                    verify(dataclasses.replace(good, rounds=rounds))
                assert caught.value.chunk == send.chunk


def test_a_rejection_names_rank_chunk_and_contribution():
    rounds = ring.all_reduce(3).rounds
    with pytest.raises(ScheduleError, match=r"rank 0, chunk 0: .* rank 1 is missing") as caught:
        verify(Schedule(3, 3, rounds[1:]))
    assert (caught.value.missing, caught.value.doubled) == ((1,), ())
    with pytest.raises(ScheduleError, match="rank 1 is doubled, first in round 2") as caught:
        verify(Schedule(3, 3, rounds[:1] + rounds))
    assert (caught.value.missing, caught.value.doubled) == ((), (1,))


@pytest.mark.parametrize(
    ("collective", "chunks", "rounds", "message"),
    [
        ("all_reduce", 0, [], "takes 1 or more chunks"),
        ("all_reduce", 1.5, [], "cannot have 1.5 chunks"),
        ("all_reduce", 1, [[(0, 3, 0)]], "round 1: the target of .* from 0 to 2"),
        ("all_reduce", 1, [[], [(-1, 0, 0)]], "round 2: the source"),
        ("all_reduce", 1, [[(0, 1, 0.0)]], "the chunk"),
        ("all_reduce", 1, [[(0, 2, 0), (1, 2, 0, True)]], "a store from rank 0 races with a red"),
        ("broadcast", 1, [[(2, 1, 0), (0, 1, 0)], [(0, 2, 0)]], "races"),
        ("broadcast", 1, [[(0, 1, 0, True), (0, 2, 0)]], "rank 1 is there by mistake"),
        ("all_gather", 2, [], "takes 3 chunks"),
        ("all_gather", 3, [[(0, 1, 2)]], "rank 0, chunk 2: in round 1 it sends a chunk that it la"),
        ("all_gather", 3, [[(0, 1, 0, True)]], "rank 1, chunk 0: in round 1 it reduces into"),
    ],
)
def test_a_malformed_schedule_is_explained(collective, chunks, rounds, message):
    with pytest.raises(ScheduleError, match=message):
        verify(Schedule(3, chunks, rounds), collective)


def test_harmless_oddities_are_accepted():
    everyone = (Send(a, b, 0, True) for a, b in itertools.permutations(range(3), 2))
    assert not verify(Schedule(3, 1, [everyone])).same_order
    told_twice = [[(0, 0, 0), (0, 1, 0)], [], [(0, 2, 0), (1, 2, 0)]]
    assert verify(Schedule(3, 1, told_twice), "broadcast").depth == 0
