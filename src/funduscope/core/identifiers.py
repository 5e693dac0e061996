"""Normalization and validation of patient IDs and visit labels."""

import re
import unicodedata

_SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+)?e\+\d+", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"#[^\W\d][\w/ ]*[!?]|#[¡¿]\w+[!?]|#N/[ADV]|#NV|#{2,}")


def normalize_identifier(text: str) -> str:
    """Return one spelling for all Unicode forms of `text`, without invisible characters.

    The bytes of a file name that is not UTF-8 become escapes such as `\\xfc`, and so stay distinct.
    """
    if text.isascii() and text.isprintable():
        return " ".join(text.split())
    if not text.isascii():
        text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    visible_text = "".join(
        character
        for character in text
        if character.isspace() or unicodedata.category(character) not in ("Cf", "Cc")
    )
    return " ".join(unicodedata.normalize("NFKC", visible_text).split())


def describe_corruption(identifier: str) -> str | None:
    """Return why `identifier` may stand for several people, or `None` if it is intact."""
    if _SCIENTIFIC_NOTATION.fullmatch(identifier):
        return "a spreadsheet rounded it to scientific notation"
    if _SPREADSHEET_ERROR.fullmatch(identifier):
        return "it is a spreadsheet's error value"
    if "\N{REPLACEMENT CHARACTER}" in identifier:
        return "a character was lost in an encoding conversion"
    return None
