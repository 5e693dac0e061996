"""Image names: valid as a directory name on every platform, and text in a spreadsheet."""

import hashlib
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import PurePath

_UNSAFE_CHARACTERS = re.compile(r'[<>:"\\|?*\x00-\x1f\x7f\ud800-\udfff]|[. ]$')
_WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)
# Formulas, and what Excel or pandas would parse as a number, a date, a Boolean or a missing value.
_NON_TEXT_CELL = re.compile(
    r"[=+\-@\s]|(\d*([.,/-]\d+){0,2}(e[+-]?\d+)?|n/?a|nan|null|none|inf|true|false)$", re.IGNORECASE
)
_MAX_COMPONENT_BYTES = 240  # file systems allow 255, and a numeric suffix may follow


def generate_image_names(relative_path: PurePath) -> Iterator[str]:
    """Yield the name for `relative_path`, then numbered alternatives in case of a collision."""
    name = "/".join(_sanitize_component(component) for component in relative_path.parts)
    if _NON_TEXT_CELL.match(name):
        name = f"_{name}"
    yield name
    suffix = PurePath(name).suffix
    for number in itertools.count(2):
        yield f"{name.removesuffix(suffix)}~{number}{suffix}"


def get_collision_key(name: str) -> str:
    """Return a key that is equal for names that collide on Windows or macOS."""
    return unicodedata.normalize("NFC", name).casefold()


def _sanitize_component(component: str) -> str:
    component = _UNSAFE_CHARACTERS.sub("_", component)
    if _WINDOWS_DEVICE_NAME.match(component):
        component = f"_{component}"
    encoded = component.encode()
    if len(encoded) <= _MAX_COMPONENT_BYTES:
        return component
    prefix = encoded[: _MAX_COMPONENT_BYTES - 50].decode(errors="ignore")
    return f"{prefix}~{hashlib.sha256(encoded).hexdigest()[:8]}{PurePath(component).suffix[:10]}"
