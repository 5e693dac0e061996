"""Access to the manual's code blocks."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def read_code_blocks(page, language=r"\w*"):
    """Return the fenced blocks of `page` whose language matches the pattern `language`."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    return [code for block_language, code in blocks if re.fullmatch(language, block_language)]
