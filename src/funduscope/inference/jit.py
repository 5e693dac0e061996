"""Numba decorators for the loops that no library provides."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first call, with the GIL released and the machine code cached.

    Numba's cache is next to the source file or, if that is read-only, in the user cache directory.
    """
    return _compile_with_cache(function)


def compile_inline_kernel(function: Callable[..., Any]) -> Any:
    """Like `compile_kernel`, but inlined and without reference counting.

    `function` must not allocate arrays.
    """
    return _compile_with_cache(function, _nrt=False, forceinline=True)


def _compile_with_cache(function: Callable[..., Any], **options: bool) -> Any:
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # no writable cache directory, as in some containers
        dispatcher.enable_caching()
    return dispatcher
