"""What a value can choose, and how the values of a case are drawn."""

from __future__ import annotations

import itertools
import random
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Choices = dict[str, Any]
"""One value of a program: an option for each of its choices, and its `number` in the program."""
Table = Mapping[str, tuple[str, ...]]
"""The options of each choice, the plainest first."""

OPTIONS = {
    "op": ("sum", "mean"),
    "shape": ("vector", "scalar", "one_element", "matrix", "cube", "long"),
    "known": ("whole_shape", "all_but_rows", "rank", "nothing"),
    "kind": ("dense", "slices"),
    "indices": ("int32", "int64"),
    "numbers": ("small", "precise", "equal", "zero_on_the_first", "not_finite"),
    "rows": ("even", "uneven", "none_on_one"),
    "axis": ("first", "last"),
    "source": ("constant", "argument", "value_function"),
    "carried_by": ("nothing", "a_loop", "a_branch"),
    "place": ("alone", "in_a_list", "in_a_dict", "in_a_named_tuple"),
    "packs": ("one", "tiny", "small", "large"),
}
"""`known` is how much of a shape is known while tracing, and `rows` is how many each replica has.

Values with the same `place` go into one call together, unless that is `alone`.
"""
GATHERED = ("float32", "float64", "int32", "int64")
"""A strategy may refuse to gather the other dtypes: see `gather.rare_dtypes`."""
BROADCAST = (*GATHERED, "float16")
"""Across workers no variable of bfloat16 can be created: see `variable.initial_value`."""
DIGITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53, "int32": 30, "int64": 62}
"""The binary digits of the whole numbers that each dtype holds exactly."""
_OF_A_CALL = ("place", "op", "packs", "passed_as", "callable", "through", "axis", "dtype")
"""The choices that the values of one call share. A strategy may refuse to mix dtypes."""
_SLOW_TO_TRACE = ("slices", "looks_up_rows")
"""To combine slices takes ten times as long to trace as anything else."""
_WITH_THE_SLOW_ONES = 7
"""The fewest values in the one trace that has those options."""
_STARTS = 16
"""The best of so many random values is taken, and then improved one choice at a time."""


class Compared(NamedTuple):
    """What the replicas have got for one value, and what the contract demands."""

    got: Any
    stated: Any
    bound: float = 0.0


class Program(NamedTuple):
    """One way of using a strategy, on any number of values at once."""

    table: Table
    run: Callable[[Any, list[Choices]], list[Compared]]
    """Is given the trial. Returns one comparison for each value."""
    eager_count: int
    """How many values a case has in the mode `eager`."""
    traced_count: int
    """How many it has in the other modes, where they share one function."""
    dtypes: tuple[str, ...] = GATHERED
    """Those that its values choose from, unless its clause has a case for each dtype."""


def table_of(*names: str, **others: tuple[str, ...]) -> Table:
    return {**{name: OPTIONS[name] for name in names}, **others}


def is_by_replicas(value: Choices) -> bool:
    """Whether the replicas make its update, as they do unless it has chosen otherwise."""
    return bool(value.get("updated_by", "the_replicas") == "the_replicas")


def within_the_contract(value: Choices, table: Table) -> Choices:
    """Resets to its plainest option each choice that the others rule out or make meaningless."""
    is_whole = not value["dtype"].startswith(("float", "bfloat"))
    is_along_an_axis = value.get("axis", "none") != "none"
    takes_slices = (
        is_by_replicas(value) and not is_along_an_axis and value.get("method") != "assign"
    )
    is_sparse = takes_slices and value.get("kind", "dense") != "dense"
    has_rows = is_sparse or is_along_an_axis
    # In a sum of that many rows, any answer would be within the bound.
    rounds_too_much = value["dtype"].endswith("16") and value.get("shape") == "long"
    ruled_out = {
        "op": is_whole,
        "aggregation": is_whole and value.get("aggregation") == "mean",
        "numbers": (is_whole and value.get("numbers") == "not_finite")
        or (value["dtype"] not in DIGITS and value.get("numbers") == "precise"),
        "shape": has_rows and (value.get("shape") == "scalar" or rounds_too_much),
        "rows": not has_rows,
        "kind": not takes_slices,
        "indices": not is_sparse,
        "before": is_whole or value.get("method") != "assign",
        "carried_by": is_sparse,
        "read": value.get("read") == "gather" and value["shape"] == "scalar",
        "loss": value.get("loss") == "looks_up_rows" and value["shape"] == "scalar",
        "packs": value.get("place") == "alone" or value["dtype"] == "int32",
        "known": has_rows and value.get("known") == "nothing",
        # TensorFlow refuses several int32 values at once: see `batch_reduce_to.integers`.
        "place": value["dtype"] == "int32" and "op" in table,
    }
    plainest = {name: options[0] for name, options in table.items() if ruled_out.get(name)}
    return {**value, **plainest}


def drawn(program: Program, dtypes: tuple[str, ...], mode: str) -> list[Choices]:
    """Returns the values of one case. Each has as many pairs of options as can still be new."""
    table = {"dtype": dtypes, **program.table}
    if mode == "eager" and "known" in table:
        table["known"] = table["known"][:1]
    if mode != "function" and "carried_by" in table:
        table["carried_by"] = table["carried_by"][:1]
    count = program.eager_count if mode == "eager" else program.traced_count
    if mode not in ("eager", "function"):  # They build the same graph in another way.
        count = (count + 1) // 2
    is_slow = any(option in _SLOW_TO_TRACE for options in table.values() for option in options)
    if is_slow and mode == "function" and "float32" in dtypes:
        count = max(count, _WITH_THE_SLOW_ONES)
    elif is_slow and mode != "eager":
        for name, options in table.items():
            table[name] = tuple(each for each in options if each not in _SLOW_TO_TRACE) or options
    generator = random.Random(f"{program.run.__name__} {dtypes} {mode}")
    values: list[Choices] = []
    seen: set[Any] = set()
    calls: Counter[Any] = Counter()

    def worth(value: Choices) -> int:
        """Where values are packed together, every second one prefers to share a call."""
        company = calls[call_of(value)] if len(values) % 2 else 0
        return len(combinations(value, 2) - seen) + 2 * min(company, 2)

    for number in range(count):
        starts = [{k: generator.choice(v) for k, v in table.items()} for _ in range(_STARTS)]
        best = max((within_the_contract(value, program.table) for value in starts), key=worth)
        for name in generator.sample(list(table), len(table)):
            changed = [within_the_contract(best | {name: x}, program.table) for x in table[name]]
            best = max([best, *changed], key=worth)
        seen |= combinations(best, 2)
        if "packs" in table and call_of(best):
            calls[call_of(best)] += 1
        values.append({**best, "number": number})
    return values


def call_of(value: Choices) -> tuple[Any, ...] | None:
    """What a value has in common with the others of its call. It is None if the value is alone."""
    is_alone = value.get("place", "alone") == "alone"
    return None if is_alone else tuple(map(value.get, _OF_A_CALL))


def combinations(value: Choices, size: int) -> set[Any]:
    """All pairs, or triples, of a value's options."""
    options = [(name, option) for name, option in value.items() if name != "number"]
    return set(itertools.combinations(options, size))
