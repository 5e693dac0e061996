"""Exceptions whose messages are shown to users."""

from importlib.util import find_spec


class InputError(ValueError):
    """An input is unreadable, too large, or invalid for the requested operation."""


class MissingExtraError(ImportError):
    """A feature requires packages that are not part of the base installation."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise `MissingExtraError`, naming `extra`, unless all `modules` are importable."""
    missing_modules = [module for module in modules if find_spec(module) is None]
    if missing_modules:
        raise MissingExtraError(
            f"This needs the '{extra}' extra ({', '.join(missing_modules)} not found). "
            f'In a clone of Funduscope, run: pip install ".[{extra}]"'
        )
