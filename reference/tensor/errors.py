"""`tf.errors`."""


class OpError(Exception):
    """An operation failed."""


class InvalidArgumentError(OpError):
    """An operation was given values that it cannot take."""


class OutOfRangeError(OpError):
    """An iterator has no more elements."""


class UnavailableError(OpError):
    """Another process cannot be reached."""


class CancelledError(OpError):
    """Work was given up because other work failed."""
