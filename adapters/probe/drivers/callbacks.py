"""Lets a `fit`'s callbacks act between the steps, but for those that only save, log or stop."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from distcheck.adapters.keras_versions import KERAS_PACKAGES
from distcheck.adapters.probe import blame
from distcheck.adapters.probe.protocol import CallbacksRan
from distcheck.adapters.user_code.libraries import is_within

_SKIPPED_OF_KERAS = """BackupAndRestore BaseLogger CSVLogger EarlyStopping History ModelCheckpoint
    OrbaxCheckpoint ProgbarLogger RemoteMonitor TensorBoard TerminateOnNaN"""
_LOGGING_PACKAGES = """aim clearml comet_ml dvclive huggingface_hub keras_tuner livelossplot mlflow
    neptune neptune_tensorflow_keras optuna optuna_integration ray tensorboard tqdm transformers
    wandb"""
_MOST_EPOCHS = 20
"""Of the epochs between two steps, only the first ones and the last are gone through."""


def is_skipped(callback: Any) -> bool:
    """A subclass of the user's takes part, since it may do more than its base."""
    cls = type(callback)
    if is_within(cls.__module__, *KERAS_PACKAGES):
        return cls.__name__ in _SKIPPED_OF_KERAS.split()
    return is_within(cls.__module__, *_LOGGING_PACKAGES.split())


class CallbackRunner:
    """The caller of a `fit`'s callbacks, between the steps that the controller asks for."""

    def __init__(self, model: Any, arguments: dict[str, Any]) -> None:
        given = arguments.get("callbacks")
        given = tf.nest.flatten(getattr(given, "callbacks", given) or [])
        self.skipped = [callback for callback in given if is_skipped(callback)]
        self.taking_part = [callback for callback in given if not is_skipped(callback)]
        self._logs: dict[str, Any] = {}
        self._model, self._arguments = model, arguments
        self._at: tuple[int, int] | None = None

    def note(self, logs: dict[str, Any]) -> None:
        """A step is taken many times, and the first is as the program would take it."""
        self._logs = self._logs or logs

    def run_until(self, epoch: int, step: int) -> CallbacksRan:
        """Calls the hooks that lie between the last step and this one."""
        self._ran = CallbacksRan(raised={})
        epoch += self._arguments.get("initial_epoch", 0)
        if self._at is None:
            steps, epochs = self._arguments.get("steps_per_epoch"), self._arguments.get("epochs", 1)
            self._call("set_model", self._model)
            self._call("set_params", {"verbose": 0, "epochs": epochs, "steps": steps})
            self._call("on_train_begin", {})
            self._call("on_epoch_begin", epoch, {})
        else:
            self._call("on_train_batch_end", self._at[1], self._logs)
            self._go_through(range(self._at[0], epoch))
        self._call("on_train_batch_begin", step, {})
        self._at, self._logs = (epoch, step), {}
        return self._ran

    def _go_through(self, epochs: range) -> None:
        """The last step's logs stand in for those of each epoch, and of its validation."""
        logs = self._logs | {f"val_{name}": value for name, value in self._logs.items()}
        for epoch in dict.fromkeys([*epochs[:_MOST_EPOCHS], *epochs[-1:]]):
            self._call("on_epoch_end", epoch, logs)
            self._call("on_epoch_begin", epoch + 1, {})

    def _call(self, hook: str, *args: Any) -> None:
        for callback in list(self.taking_part):
            name = f"{type(callback).__name__}.{hook}"
            try:
                with blame.running_the_program():
                    getattr(callback, hook)(*(dict(a) if isinstance(a, dict) else a for a in args))
            except (Exception, SystemExit) as error:
                if blame.is_ours(error):
                    raise
                self._ran.raised[name] = blame.describe(error, name)
                self.taking_part.remove(callback)
