"""Access to the templates of this package."""

from functools import partial
from pathlib import Path

from funduscope.io import templates

TEMPLATES_DIRECTORY = Path(__file__).parent / "templates"

render_template = partial(templates.render_template, __package__)
stream_template = partial(templates.stream_template, __package__)
