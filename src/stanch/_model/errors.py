"""Errors whose message is written for the user: the cause, then the next step."""


class StanchError(Exception):
    """The program under test, or stanch itself, failed."""


class UsageError(StanchError):
    """The command cannot work as it was given."""


class RecordingError(StanchError):
    """A stored file is damaged, or is not what it should be."""
