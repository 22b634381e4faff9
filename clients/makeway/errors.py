"""The errors that the SDK raises by itself. The daemon's refusals are in makeway_protocol.errors."""

from makeway_protocol.errors import MakewayError, Unavailable


class Unreachable(Unavailable):
    """No daemon answers. A change that had been sent may or may not have been made."""


class JobEnded(MakewayError):
    """The job that was waited for will never be placed."""
