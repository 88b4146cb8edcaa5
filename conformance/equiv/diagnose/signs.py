"""The signs that a difference can show, and the order in which they are looked for.

Each is found by taking the step again with the rows sharded otherwise. Faults are of two families.
A *systematic error* shows even when all replicas have the same rows. A *dependence on grouping*
shows only in which rows share a replica, and vanishes then. So the one does not hide the other.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from distcheck.adapters.probe.protocol import LOGGED, Fact, Kind
from distcheck.conformance.equiv.diagnose import systematic_error
from distcheck.conformance.equiv.diagnose.linear_algebra import Space, Vector
from distcheck.conformance.equiv.diagnose.reruns import Reruns
from distcheck.conformance.equiv.diagnose.systematic_error import NO_ERROR, SystematicError
from distcheck.conformance.equiv.measure.arrays import distance
from distcheck.conformance.equiv.setup.shardings import AS_READ, EQUAL, REGROUPED, same_everywhere

_CLEARLY_NEARER = 10
"""A result is that of one replica's rows if it is this many times nearer to it than to others."""
_CLIPPED = 0.99
"""A gradient has been clipped if the optimizer gets less than this part of its norm."""


@dataclass(frozen=True, eq=False)
class Sign:
    """A pattern that a difference may show. Causes say which signs they explain."""

    shows: Callable[[Investigation], object]
    evidence: tuple[str, ...] = ()
    """What a finding says of the sign, whichever cause explains it."""
    is_conclusive: bool = False
    """Whether nothing further can be learnt once it has shown."""


COPIES_DIFFER = Sign(lambda signs: signs.copies_differ, is_conclusive=True)
AGREES_ON_EQUAL_SHARDS = Sign(
    lambda signs: signs.agrees_on_equal_shards,
    ("With an equal share of rows on each, the sides agree.",),
    is_conclusive=True,
)
IS_A_PREDICTION = Sign(lambda signs: signs.kind is Kind.PREDICTION, is_conclusive=True)
"""This only ends the search, since predictions cannot be compared between shardings."""
ONLY_ONE_REPLICA_COUNTS = Sign(lambda signs: signs.only_replica_that_counts, is_conclusive=True)
CLIPS_BEFORE_THE_SUM = Sign(lambda signs: signs.clips_before_the_sum)
WRONG_FACTOR = Sign(lambda signs: signs.error is not NO_ERROR and signs.error.is_a_factor)
EXTRA_TERM = Sign(lambda signs: signs.error is not NO_ERROR and not signs.error.is_a_factor)
DEPENDS_ON_GROUPING = Sign(
    lambda signs: signs.depends_on_grouping, ("The result depends on which rows share a replica.",)
)
WORSE_ON_UNEVEN_SHARDS = Sign(
    lambda signs: signs.is_worse_on_uneven_shards,
    ("This is beyond the difference that other batches have.",),
)

IN_ORDER = [
    COPIES_DIFFER,
    AGREES_ON_EQUAL_SHARDS,
    IS_A_PREDICTION,
    ONLY_ONE_REPLICA_COUNTS,
    CLIPS_BEFORE_THE_SUM,
    WRONG_FACTOR,
    EXTRA_TERM,
    DEPENDS_ON_GROUPING,
    WORSE_ON_UNEVEN_SHARDS,
]

# These two are asked for after the list.
NO_PATTERN = Sign(lambda signs: True)
AGREES_ON_FULL_BATCHES = Sign(
    lambda signs: signs.agrees_on_full_batches, ("On full batches, the sides agree.",)
)


class Investigation(Reruns):
    """The questions that can be asked about one difference. Each takes steps only when asked."""

    # The copies, and the sizes of the shards.

    @cached_property
    def copies_differ(self) -> bool:
        """Whether the replicas or the workers disagree among themselves."""
        for key, tolerance in self.space.tolerances.items():
            copies = self.experiment.subject(EQUAL).copies(key)
            if any(distance(copy, copies[0]) > tolerance for copy in copies[1:]):
                return True
        return False

    @cached_property
    def agrees_on_equal_shards(self) -> bool:
        if self.experiment.batch.has_equal_shards:
            return False
        return self.space.is_zero(self.subject(EQUAL) - self.baseline(EQUAL))

    @property
    def agrees_on_full_batches(self) -> bool:
        agreed = self.experiment.training.agreed_on_a_full_batch
        return self.experiment.batch.split.is_partial and agreed.issuperset(self.difference.keys)

    @property
    def leaves_a_replica_empty(self) -> bool:
        return self.experiment.batch.split.leaves_a_replica_empty

    @cached_property
    def is_worse_on_uneven_shards(self) -> bool:
        """Whether an uneven batch differs by more than the systematic error accounts for."""
        if self.experiment.batch.has_equal_shards:
            return False
        if self.clips_before_the_sum or self.depends_on_grouping:
            return False  # Either changes an uneven batch in a way that cannot be predicted.
        has_a_model = self.error.factor != 1 or bool(self.error.extra.terms)
        return has_a_model and not self.error.predicts(self, AS_READ)

    @cached_property
    def only_replica_that_counts(self) -> str | None:
        """`first` or `last`, if the result does not depend on the other replicas' rows."""
        space = self.space
        ends = {"first": same_everywhere(0), "last": same_everywhere(self.replicas - 1)}
        apart = self.subject(ends["first"]) - self.subject(ends["last"])
        if space.is_zero(apart):
            return None
        for name, sharding in ends.items():
            rest = self.subject(EQUAL) - self.subject(sharding)
            # Under much noise, the mean of the two could pass for either. And a maximum, or Adam's
            # first update, may be decided by these rows on the baseline too.
            if (
                space.is_zero(rest)
                and space.norm(rest) < space.norm(apart) / _CLEARLY_NEARER
                and not space.is_zero(self.baseline(EQUAL) - self.baseline(sharding))
            ):
                return name
        return None

    @property
    def which_replica_counts(self) -> str:
        """The evidence for `only_replica_that_counts`."""
        which = self.only_replica_that_counts
        return f"The result is the same whatever rows any but the {which} replica has."

    # Clipping. It distorts other faults, so those are then looked for in the tape's gradients.
    # What tells is which gradients move when the rows are regrouped:
    #
    #   the optimizer's   the tape's   what follows
    #   yes               no           Each replica clips its own part.
    #   yes               yes          Grouping matters before any clipping, which may be right.
    #   no                             Clipping is right, unless every part is cut to the clip norm.

    @cached_property
    def clips_before_the_sum(self) -> bool:
        if self._only_clipping_depends_on_grouping:
            return True
        if not (self.tape and self._tape_depends_on_grouping_too):
            return False
        subject, baseline = self.subject(same_everywhere(0)), self.baseline(same_everywhere(0))
        if self._fit is NO_ERROR:
            return not self.space.is_zero(subject - baseline)
        # A sum that is clipped cannot be several times the clip norm.
        is_several_times = self.space.is_zero(subject - self.replicas * baseline)
        return self._is_clipped(baseline, self.tape) and is_several_times

    @property
    def _program_clips(self) -> bool:
        facts = self.experiment.sides.facts
        return self.kind is Kind.GRADIENT and (Fact.CLIPS in facts or Fact.OPTIMIZER_CLIPS in facts)

    def _is_clipped(self, outcome: Vector, tape: Space) -> bool:
        return self.space.norm(outcome) < _CLIPPED * tape.norm(outcome)

    @cached_property
    def _only_clipping_depends_on_grouping(self) -> bool:
        """Whether the tape's gradients add up, and what the optimizer gets of them does not."""
        if not self.tape:
            return False
        if self._moves_when_regrouped(self.space):
            return not self._moves_when_regrouped(self.tape)
        # Where every part is cut to the clip norm, it no longer matters which rows it came from.
        return (
            self._program_clips
            and self._is_clipped(self.baseline(EQUAL), self.tape)
            and self.tape.is_zero(self.subject(EQUAL) - self.baseline(EQUAL))
        )

    @cached_property
    def _tape_depends_on_grouping_too(self) -> bool:
        """Whether a program that clips has a dependence on grouping before it clips."""
        if not (self.tape and self._program_clips):
            return False
        return self._moves_when_regrouped(self.space) and self._moves_when_regrouped(self.tape)

    @cached_property
    def undistorted(self) -> Space:
        """The quantities that differ or, if clipping distorts those, the tape's gradients."""
        is_distorted = self._only_clipping_depends_on_grouping or self._tape_depends_on_grouping_too
        return self.tape if self.tape and is_distorted else self.space

    # The systematic error.

    @cached_property
    def error(self) -> SystematicError:
        """The systematic error that fits, or else NO_ERROR."""
        if self._only_clipping_depends_on_grouping:
            error = self._fit
        elif self.depends_on_grouping:
            error = systematic_error.fit_where_rows_interact(self, self.undistorted, self._fit)
        elif self._error_before_global_clipping:
            error = self._error_before_global_clipping
        elif self._fit and self._is_scaled_mean_of_replica_results:
            evidence = "It is made of what each replica's rows give by themselves."
            error = replace(self._fit, evidence=[*self._fit.evidence, evidence])
        else:
            error = self._fit or systematic_error.miscounted_term(self)
        return error or NO_ERROR

    @cached_property
    def _fit(self) -> SystematicError | None:
        return systematic_error.fit(self, self.undistorted)

    @cached_property
    def _error_before_global_clipping(self) -> SystematicError | None:
        """Clipping after the sum is right, but it distorts an error that is simple before it."""
        if not self.tape or self._moves_when_regrouped(self.space):
            return None
        if self._fit and self._fit.is_simple(self.replicas):
            return None
        error = systematic_error.fit(self, self.tape)
        if error is None or error is NO_ERROR or not error.is_simple(self.replicas):
            return None
        return replace(error, factor=1.0, extra=Vector())  # They do not hold after the clipping.

    def is_a_count(self, error: SystematicError) -> bool:
        """Whether a variable moves too far by an amount that does not depend on the data."""
        may_count = self.kind in (Kind.OPTIMIZER, Kind.STATE, Kind.LOG)
        return may_count and not error.depends_on_data and error.factor > 1

    @property
    def is_a_statistic(self) -> bool:
        """Whether the quantity is a metric, a logged value or a running value."""
        return self.kind in (*LOGGED, Kind.STATE)

    # The dependence on grouping.

    @cached_property
    def depends_on_grouping(self) -> bool:
        """Whether it matters which rows share a replica, beyond what other signs account for."""
        if self._only_clipping_depends_on_grouping:
            return False
        if self._tape_depends_on_grouping_too:
            return True
        return self._grouping_matters and not self._is_scaled_mean_of_replica_results

    def _moves_when_regrouped(self, space: Space) -> bool:
        if self.experiment.row_order_matters:
            return False
        return not space.is_zero(self.subject(EQUAL) - self.subject(REGROUPED))

    @cached_property
    def _grouping_matters(self) -> bool:
        if self._moves_when_regrouped(self.space):
            return True
        if self._error_before_global_clipping or self._fit is None:
            return False
        # What holds while all replicas have the same rows does not hold when they have different.
        return not self._fit.predicts(self, EQUAL)

    @cached_property
    def _is_scaled_mean_of_replica_results(self) -> bool:
        """As for a metric that is given one value for each replica: that is one fault, not two."""
        error = self._fit
        if not (self._grouping_matters and error and error.is_a_factor and self.is_a_statistic):
            return False
        if self.is_a_count(error) or not error.is_simple(self.replicas):
            return False
        return self.is_mean_of_replica_results(times=error.factor)

    @cached_property
    def replica_results(self) -> list[Vector]:
        """What the baseline makes of each replica's rows."""
        return [self.baseline(same_everywhere(replica)) for replica in range(self.replicas)]

    @property
    def _mean_of_replica_results(self) -> Vector:
        return 1 / self.replicas * sum(self.replica_results, Vector())

    def is_mean_of_replica_results(self, times: float = 1.0) -> bool:
        return self.space.is_zero(self.subject(EQUAL) - times * self._mean_of_replica_results)

    @cached_property
    def rows_interact_on_the_baseline(self) -> bool:
        """Whether the baseline's result is more than the mean of what the shards give alone."""
        return not self.undistorted.is_zero(self.baseline(EQUAL) - self._mean_of_replica_results)
