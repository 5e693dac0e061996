"""`funduscope review`."""

from pathlib import Path
from typing import Annotated

import typer

OutputDirectory = Annotated[
    Path,
    typer.Argument(file_okay=False, help="A folder that `analyze` wrote, or an empty or new one."),
]
Port = Annotated[int, typer.Option(min=0, max=65535, help="By default, any free port.")]
Browser = Annotated[bool, typer.Option(help="Open the page in the browser.")]
Reviewer = Annotated[
    str | None,
    typer.Option(
        help="The name stored with each edit. By default, the last one entered on the page, "
        "or else your login name."
    ),
]
Blind = Annotated[
    bool,
    typer.Option(
        "--blind", help="Hide each result and review until the reviewer has graded the eye."
    ),
]


def review(
    out: OutputDirectory,
    port: Port = 0,
    browser: Browser = True,
    reviewer: Reviewer = None,
    blind: Blind = False,
) -> None:
    """Check, correct and teach in the browser. Photographs dropped on the page are analysed."""
    import signal
    import threading
    import webbrowser

    from funduscope.review.server import run_server

    def announce_url(url: str) -> None:
        typer.echo(f"Review at {url}\nEach edit is saved at once. Stop with Ctrl-C.")
        if browser:  # In a thread: `webbrowser.open` blocks until some browsers exit.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    # Treat SIGTERM like Ctrl-C, so that pending tables are flushed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_server(out, port, reviewer, blind, announce_url)
