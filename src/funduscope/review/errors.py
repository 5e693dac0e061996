"""Errors that the page treats differently from an invalid request."""

from funduscope.core.errors import InputError


class UnknownImageError(InputError):
    """The cohort has no image of the requested name."""


class StorageUnavailableError(InputError):
    """The output directory cannot be read or written now, so a retry may succeed."""
