"""The errors that involve other ranks."""


class CollectiveError(RuntimeError):
    """A call failed between the ranks. Its group refuses every further call."""

    __module__ = "collrt"


class MismatchError(CollectiveError):
    """Ranks differ in the collective, dtype, shape, reduction, root or splits of a call."""

    __module__ = "collrt"


class PeerLostError(CollectiveError):
    """A rank that the call needs died, left, or gave up."""

    __module__ = "collrt"


class CollectiveTimeoutError(CollectiveError, TimeoutError):
    """A call made no progress for the group's whole time-out."""

    __module__ = "collrt"
