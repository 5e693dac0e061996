"""The file formats of reports and letters. Imports no third-party library."""

from enum import StrEnum


class DocumentFormat(StrEnum):
    HTML = "html"
    PDF = "pdf"
