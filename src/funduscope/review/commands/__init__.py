"""Edit requests from the page. Each command validates its fields and creates an `Edit`."""

from typing import Annotated

from pydantic import Field

from funduscope.review.commands.base import StrictModel, Visibility
from funduscope.review.commands.grading import GradingCommand
from funduscope.review.commands.history import HistoryCommand
from funduscope.review.commands.landmarks import LandmarkCommand
from funduscope.review.commands.lesions import LesionCommand


class Target(StrictModel):
    image: str
    version: str  # `ReviewState.version` of the state that the page displayed.


class EditRequest(StrictModel):
    id: Annotated[str, Field(min_length=1, max_length=64)]  # A retry has the same ID.
    # The displayed image, then the other fields of its eye that the command covers.
    targets: Annotated[list[Target], Field(min_length=1, max_length=100)]
    # The page's version of each image of the visit. The response omits those that still match.
    known_versions: dict[str, str] = Field(default_factory=dict)
    visibility: Visibility = Visibility()
    command: Annotated[
        LesionCommand | LandmarkCommand | GradingCommand | HistoryCommand,
        Field(discriminator="action"),
    ]
