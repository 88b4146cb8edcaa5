"""Marks an exception where it is raised, so that it can be told later what it was about.

A mark stays with its exception. So one that the program has caught says nothing of a later one.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum

from distcheck.adapters.keras_versions import KERAS_PACKAGES
from distcheck.adapters.user_code.frames import is_in

_ATTRIBUTE = "_distcheck_marks"


def mark(error: BaseException, *marks: Enum) -> None:
    vars(error).setdefault(_ATTRIBUTE, set()).update(marks)


def marks_on(error: BaseException) -> set[Enum]:
    """The marks of an exception, and of those in whose place TensorFlow or Keras has raised it."""
    errors = with_replaced(error, by=("tensorflow", *KERAS_PACKAGES))
    return {each for replaced in errors for each in vars(replaced).get(_ATTRIBUTE, ())}


def with_replaced(error: BaseException, by: tuple[str, ...]) -> Iterator[BaseException]:
    """Yields an exception, then the one that these packages caught in order to raise it, and so on.

    AutoGraph and Keras raise a new exception when they add to a message.
    """
    yield error
    replaced = error.__context__
    # A traceback begins with the frame that has caught the exception.
    caught_at = None if replaced is None else replaced.__traceback__
    if replaced is not None and caught_at and is_in(caught_at.tb_frame.f_code.co_filename, *by):
        yield from with_replaced(replaced, by)
