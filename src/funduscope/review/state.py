"""The server-side state of one image: its cached automatic result, and its edit history."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from funduscope.core.analysis import Analysis
from funduscope.core.findings import Findings, Lesion
from funduscope.core.history import EditHistory
from funduscope.core.layers import is_red_lesion
from funduscope.core.review import Review, replay_edits
from funduscope.core.summary import Row, build_summary_row
from funduscope.corrections.apply import apply_review, correct_findings, find_rejected_lesions
from funduscope.review.tiles import TileRenderer
from funduscope.storage.result_directory import REVIEW_FILE
from funduscope.storage.results import load_without_probabilities, read_source_image
from funduscope.storage.reviews import read_history, write_history


class CachedResult:
    """The automatic result and the decoded pixels of `image`, and its latest review state.

    `result_hash` is that of result.json. Unlike a file stamp, it survives a change of permissions.
    """

    def __init__(self, image: str, directory: Path, result_hash: str) -> None:
        self.image, self.directory, self.result_hash = image, directory, result_hash
        self._latest: tuple[bytes | None, ReviewState] | None = None  # keyed by review.json

    @cached_property
    def automatic(self) -> Analysis:
        return load_without_probabilities(self.directory)

    @cached_property
    def renderer(self) -> TileRenderer:
        field = self.automatic.findings.frame.field
        return TileRenderer(read_source_image(self.automatic.provenance), field)

    def read_state(self) -> ReviewState:
        """Combine this result with the edit history that is currently on disk."""
        path = self.directory / REVIEW_FILE
        content = path.read_bytes() if path.is_file() else None
        if (latest := self._latest) is None or latest[0] != content:
            history = read_history(self.directory, self.automatic.provenance.content_hash)
            self._latest = latest = content, ReviewState(self, history)
        return latest[1]

    def write_state(self, state: ReviewState) -> None:
        self._latest = write_history(self.directory, state.history), state


@dataclass(frozen=True, eq=False)
class ReviewState:
    """An automatic result with one revision of its edit history."""

    result: CachedResult
    history: EditHistory

    @property
    def version(self) -> str:
        """Token for optimistic concurrency control. Any edit or new analysis changes it."""
        return f"{self.history.revision} {self.result.result_hash}"

    @cached_property
    def review(self) -> Review | None:
        return replay_edits(self.history.edits, self.result.automatic.provenance.models)

    @property
    def review_or_empty(self) -> Review:
        return self.review or Review("", "")

    @cached_property
    def findings(self) -> Findings:
        """Equal to `analysis.findings`, without the cost of measurement and screening."""
        return correct_findings(self.result.automatic.findings, self.review_or_empty)

    @cached_property
    def analysis(self) -> Analysis:
        return apply_review(self.result.automatic, self.review)

    @cached_property
    def row(self) -> Row:
        return build_summary_row(self.result.image, self.analysis, self.review)

    @cached_property
    def rejected_lesions(self) -> list[Lesion]:
        return find_rejected_lesions(
            self.result.automatic.findings, self.findings, self.review_or_empty
        )

    def is_unseen_by(self, reviewer: str) -> bool:
        """Whether `reviewer` has neither read this image blind nor edited it."""
        return all(event.by != reviewer for event in self.history.events)


def get_lesion_key(lesion: Lesion) -> str:
    """Return an identifier that, unlike `lesion.id`, is stable when other lesions change."""
    region = lesion.region
    checksum = zlib.crc32(region.mask.tobytes())
    return f"{is_red_lesion(lesion.kind):d}.{region.left}.{region.top}.{checksum:x}"
