"""Puts the probe's code around TensorFlow's and Keras's. A worker never takes it out again."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf
import wrapt
from tensorflow.python.autograph.core import ag_ctx
from tensorflow.python.eager import context

from distcheck.adapters.errors import CannotRun
from distcheck.adapters.probe import blame

Function = type(tf.function(lambda: None))
"""The class of what `tf.function` returns."""


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Has `wrapper(original, *args, **kwargs)` answer for `owner.name`."""
    if not hasattr(owner, name):
        keras = getattr(sys.modules.get("keras"), "__version__", "none")
        raise CannotRun(
            f"equiv must watch {owner.__name__}.{name}, which TensorFlow {tf.__version__} with "
            f"Keras {keras} does not have"
        )
    original = getattr(owner, name)
    if getattr(original, "wrapped_by", None) != wrapper:
        setattr(owner, name, _wrapped(original, wrapper))


def _wrapped(original: Any, wrapper: Callable[..., Any]) -> Any:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return wrapper(original, *args, **kwargs)
        except TypeError as error:
            blame.excuse_a_wrong_call(error, original, args, kwargs)
            raise

    # Keras reads signatures, and AutoGraph leaves alone what it takes for its own work.
    vars(call).update(wrapped_by=wrapper, autograph_info__=None)
    with contextlib.suppress(ValueError):
        vars(call)["__signature__"] = inspect.signature(original)
    return call


def around_everywhere(wrappers: Mapping[Any, Callable[..., Any]]) -> None:
    """Wraps functions under every name that TensorFlow's modules have for them."""
    replacements = {id(original): _wrapped(original, new) for original, new in wrappers.items()}
    for name, module in list(sys.modules.items()):
        if name.startswith("tensorflow") and module is not None:
            names = vars(module)
            for key in [key for key, value in names.items() if id(value) in replacements]:
                setattr(module, key, replacements[id(names[key])])


def in_each_keras(install: Callable[[Any], None]) -> None:
    """Calls `install` with Keras and with tf-keras, now or when the program imports them."""
    for name in ("keras", "tf_keras"):
        wrapt.register_post_import_hook(install, name)


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Runs the Python behind every `tf.function`. What has been traced stays as it is."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        with ag_ctx.ControlStatusCtx(ag_ctx.Status.DISABLED):  # A method would still be converted.
            yield
    finally:
        tf.config.run_functions_eagerly(before)


def call_back(
    function: Callable[..., Any], tensors: list[Any], dtypes: list[Any], *, ordered: bool = True
) -> list[Any]:
    """Calls `function` in this process, with NumPy arrays, whenever the step gets here."""
    with tf.device(f"{context.context().host_address_space()}/device:CPU:0"):
        return list(tf.nest.flatten(tf.numpy_function(function, tensors, dtypes, stateful=ordered)))
