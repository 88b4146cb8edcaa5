"""Brings a stage up under the subject in both environments."""

from __future__ import annotations

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.probe import archive
from distcheck.adapters.probe.archive import Archive
from distcheck.adapters.probe.protocol import Kind, Stage
from distcheck.conformance.equiv.batches import Stream
from distcheck.conformance.equiv.launching import Launcher
from distcheck.conformance.equiv.pair import Pair
from distcheck.conformance.equiv.request import Request
from distcheck.conformance.equiv.set_up import NoBatches, SetUp, Warm
from distcheck.conformance.equiv.sides import SideFailed
from distcheck.conformance.equiv.upgrade import initial_values
from distcheck.conformance.equiv.workers import WorkerSide

_NAMED = 3


class BothSetUp(SetUp):
    """The old environment finds the stage, without a strategy, and then draws the batches."""

    def __init__(self, old: Launcher, new: Launcher, request: Request, number: int) -> None:
        super().__init__(old, request, number)
        self._new = new
        self._load = self._load.model_copy(update={"synchronise": False})
        self.new_streams: dict[str, Stream] = {}
        self.other_starts: list[initial_values.Difference] = []

    def pair(self, stage: Stage) -> Pair:
        pair = super().pair(stage)
        pair.description = self._new.description
        return pair

    def bring_up(self) -> None:
        pair = self._pair
        try:
            old = self._first_load_of_subject()
            old.is_baseline, pair.baseline = True, old
            pair.streams = pair.baseline_streams = self._read(old, self._request.limit)
            if not pair.streams["train"].batches:
                raise CannotRun("the replicas get no batch in the old environment")
            ours = self._warm_up(old, pair.streams["train"].batches[0])()
        except SideFailed as failure:
            if pair.stage.may_be_eager and not self._load.eager and not failure.lost:
                self._change(eager=True)
                self.notes.append(
                    f"The step ran eagerly, as tf.function cannot trace it: {failure}"
                )
                return self.bring_up()
            if not failure.reply.is_the_programs or failure.blocked:
                raise
            raise CannotRun(
                f"it fails under {pair.subject_name} in the old environment, so there is nothing "
                f"to compare with: {failure}"
            ) from None
        self._launcher.end(self._baseline)
        theirs = self._warm_up(self._load_new(), pair.streams["train"].batches[0])()
        pair.state = self._match(ours, theirs)
        return None

    def _load_like_the_baseline(self) -> WorkerSide:
        side, found = self._launcher.load(self._for_the_subject())
        self._require_a_stage(found)
        side.is_baseline = True
        return side

    def _load_new(self) -> WorkerSide:
        pair = self._pair
        try:
            new, found = self._new.load(self._for_the_subject())
        except SideFailed as failure:
            pair.subject = failure.side
            raise
        pair.subject = new
        if not self._require_a_stage(found).in_scope:
            raise CannotRun("in this environment, its model is not built in the strategy's scope")
        self.new_streams = self._read(new, self._request.limit)
        if not self.new_streams["train"].batches:
            raise NoBatches
        for name, stream in list(pair.streams.items()):
            _require_the_same_parts(stream, self.new_streams.get(name, Stream.empty(name)))
        return new

    def _match(self, ours: Warm, theirs: Warm) -> Archive:
        if self._load.stage == 1:  # Later, each side has taken steps from values of its own.
            self.other_starts = initial_values.differences(ours, theirs)
        state, path = super()._match(ours, theirs), self._pair.baseline.path()
        archive.write(path, ((key, state.get(key)) for key in self._pair.variables))
        state.remove()
        return Archive(path)  # It has no variable of one side alone, which would be set back.

    def _require_one_model(self, ours: Warm) -> None:
        weights = {key: v for key, (v, _) in self._pair.strays.items() if v.kind is Kind.WEIGHT}
        lists = {
            "the old environment": [v.label for k, v in weights.items() if k in ours.variables],
            "this one": [v.label for k, v in weights.items() if k not in ours.variables],
        }
        only = [
            f"only {side} has {', '.join(names[:_NAMED])}" for side, names in lists.items() if names
        ]
        if only:
            raise CannotRun(f"the weights cannot be matched by name and shape: {'; '.join(only)}")


def _require_the_same_parts(old: Stream, new: Stream) -> None:
    before, now = (len(s.batches[0].splits) if s.batches else 0 for s in (old, new))
    if before != now:
        raise CannotRun(
            f"a batch has {before} tensors in the old environment and {now} in this one, so the "
            "two cannot be given the same"
        )
