"""Default directories and file names of reports and letters."""

import hashlib
import json
import re
from collections import defaultdict
from pathlib import Path

from funduscope.report.formats import DocumentFormat

REPORTS_DIRECTORY = "reports"
LETTERS_DIRECTORY = "letters"

# Names that cannot collide on a case-insensitive file system, and are not Windows devices.
_PORTABLE_NAME = re.compile(r"(?!(CON|PRN|AUX|NUL|COM\d|LPT\d)$)[A-Z0-9][A-Z0-9-]{0,59}")


def get_letter_stem(patient: str, visit: str | None) -> str:
    """Return a letter's file name without its suffix, distinct for each patient and visit."""
    parts = [patient] if visit is None else [patient, visit]
    if all(map(_PORTABLE_NAME.fullmatch, parts)):
        return "_".join(parts)
    digest = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:10]
    slugs = (re.sub(r"[^\w-]+", "-", part).strip("-")[:25] for part in parts)
    return f"{'_'.join(slugs)}+{digest}"


def list_documents(output_directory: Path, subdirectory: str) -> dict[str, list[str]]:
    """Map each document's stem in `subdirectory` to its paths relative to `output_directory`."""
    paths = defaultdict(list)
    for directory, _, filenames in (output_directory / subdirectory).walk():
        prefix = directory.relative_to(output_directory).as_posix()
        for path in (f"{prefix}/{filename}" for filename in sorted(filenames)):
            stem, _, suffix = path.removeprefix(f"{subdirectory}/").rpartition(".")
            if suffix in DocumentFormat:
                paths[stem].append(path)
    return dict(paths)
