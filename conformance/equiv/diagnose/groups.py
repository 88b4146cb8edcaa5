"""Groups the differing quantities of a step, so that what has one cause is diagnosed once."""

from __future__ import annotations

from collections import defaultdict

from distcheck.adapters.probe.protocol import COMPARED, Kind
from distcheck.conformance.equiv.measure.experiment import Experiment


def group_of(experiment: Experiment, key: str) -> tuple[Kind, str]:
    """An optimizer's gradients are a group, so are its updates, and so are all slots."""
    quantity = experiment.quantity(key)
    if variable := experiment.sides.variables.get(quantity.variable):
        is_slot = quantity.kind is Kind.OPTIMIZER and not variable.is_exact
        if is_slot or quantity.kind in (Kind.GRADIENT, Kind.WEIGHT):
            return quantity.kind, str(variable.optimizer)
    return quantity.kind, key


def groups(experiment: Experiment, keys: list[str]) -> list[list[str]]:
    """Each group stands before those that are computed from it. Mere consequences are left out."""
    consequences, by_group = _consequences(experiment), defaultdict(list)
    for key in keys:
        if key not in consequences:
            by_group[group_of(experiment, key)].append(key)
    return [by_group[group] for group in sorted(by_group, key=lambda g: COMPARED.index(g[0]))]


def _consequences(experiment: Experiment) -> set[str]:
    """Returns the quantities that must differ, because of another that does."""
    suspects = {key: experiment.quantity(key) for key in experiment.suspects()}
    consequences = set()
    # An update can be compared only if all copies, and both sides, made it from one gradient.
    for key, quantity in suspects.items():
        if quantity.kind is Kind.GRADIENT:
            was_given = experiment.quantity(quantity.variable).used_given_gradient
            if not was_given or len(experiment.subject().copies(key)) != 1:
                consequences.add(quantity.variable)
    if consequences:
        consequences |= {key for key, other in suspects.items() if other.kind is Kind.OPTIMIZER}
    # The logs after a batch have a fault of their own only if the final logs are right.
    wrong_logs = {other.logged_as for other in suspects.values() if other.kind is Kind.LOG} - {""}
    for key, quantity in suspects.items():
        if quantity.kind is Kind.BATCH_LOG and quantity.logged_as in wrong_logs:
            consequences.add(key)
    return consequences
