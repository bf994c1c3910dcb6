"""The base of every error that keepmark reports as a message instead of a traceback."""

__all__ = ["KeepmarkError"]


class KeepmarkError(Exception):
    """keepmark could not do its job. The message names the file and the cause."""
