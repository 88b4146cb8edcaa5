"""`tf.errors`."""


class OpError(Exception):
    """An operation failed."""


class InvalidArgumentError(OpError):
    """An operation was given values that it cannot take."""


class OutOfRangeError(OpError):
    """An iterator has no more elements."""
