"""The Jinja environment of every page. Pages are self-contained, with inline styles and images."""

import base64
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2

from funduscope import __version__
from funduscope.core.notice import RESEARCH_NOTICE

if TYPE_CHECKING:
    import numpy as np


def render_template(package: str, template_name: str, /, **variables: Any) -> str:
    """Render a template from the `templates` directory of `package`, with HTML escaping.

    Templates can use the variables `notice` and `version`, and the filters `jpeg`, `data_url` and
    `css_colour`. An undefined variable is an error.
    """
    return "".join(stream_template(package, template_name, **variables))


def stream_template(package: str, template_name: str, /, **variables: Any) -> Iterator[str]:
    """Yield the output of `render_template` in chunks, consuming iterators as it goes."""
    return _get_environment(package).get_template(template_name).generate(variables)


def to_css_colour(rgb: tuple[int, int, int]) -> str:
    return f"#{bytes(rgb).hex()}"


def to_data_url(content: bytes, image_subtype: str = "jpeg") -> str:
    return f"data:image/{image_subtype};base64,{base64.b64encode(content).decode()}"


@cache
def _get_environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(notice=RESEARCH_NOTICE, version=__version__)
    environment.filters.update(jpeg=_encode_jpeg, data_url=to_data_url, css_colour=to_css_colour)
    return environment


def _encode_jpeg(image: np.ndarray, quality: int = 85) -> bytes:
    from funduscope.io.encoding import encode_jpeg  # index.html is written without OpenCV

    return encode_jpeg(image, quality)
