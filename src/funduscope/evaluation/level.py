"""The level at which decisions are counted. The command line imports this module at start-up."""

from enum import StrEnum


class Level(StrEnum):
    PHOTOGRAPH = "photograph"
    EYE = "eye"
    PATIENT = "patient"  # one visit of one patient
