"""Render document content as HTML or PDF, entirely in memory."""

import io
import json
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath
from typing import Any

import typst
from PIL import Image

from funduscope import __version__
from funduscope.core.notice import RESEARCH_NOTICE
from funduscope.io.templates import to_data_url
from funduscope.report.formats import DocumentFormat
from funduscope.report.html import TEMPLATES_DIRECTORY, render_template


@dataclass(frozen=True)
class DocumentContent:
    """What a document shows, independent of its format.

    Attributes:
        template_stem: Name of the `.html` and `.typ` templates.
        variables: JSON-serializable template variables.
        images: Encoded images by file name, each `.jpg` or `.svg`.
    """

    template_stem: str
    variables: dict[str, Any]
    images: dict[str, bytes]


def render_document(content: DocumentContent, file_format: DocumentFormat | str) -> bytes:
    if DocumentFormat(file_format) is DocumentFormat.PDF:
        return _render_pdf(content)
    template_name = f"{content.template_stem}.html"
    return render_template(template_name, **content.variables, images=content.images).encode()


def _render_pdf(content: DocumentContent) -> bytes:
    # No temporary file is written, so a killed process cannot leave a patient's images behind.
    files = {
        "main.typ": (TEMPLATES_DIRECTORY / f"{content.template_stem}.typ").read_bytes(),
        "common.typ": (TEMPLATES_DIRECTORY / "common.typ").read_bytes(),
    }
    for name, image in content.images.items():
        files[f"{name}.svg"] = image if PurePath(name).suffix == ".svg" else _wrap_in_svg(image)
    variables = content.variables | {"notice": RESEARCH_NOTICE, "version": __version__}
    inputs = {"content": json.dumps(variables)}
    return typst.compile(files, format="pdf", font_paths=_load_fonts(), sys_inputs=inputs)  # type: ignore[call-overload]


def _wrap_in_svg(jpeg: bytes) -> bytes:
    """Typst's in-memory files must be UTF-8. It embeds the wrapped JPEG without re-encoding."""
    size = 'width="{}" height="{}"'.format(*Image.open(io.BytesIO(jpeg)).size)
    image = f'<image {size} href="{to_data_url(jpeg)}"/>'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{image}</svg>'.encode()


@cache
def _load_fonts() -> typst.Fonts:
    """Index the system fonts and those embedded in Typst, once per process."""
    return typst.Fonts(include_system_fonts=True, include_embedded_fonts=True)
