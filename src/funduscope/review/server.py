"""Starting the review server on the loopback interface."""

import contextlib
import gc
import secrets
import socket
import threading
from collections.abc import Callable
from pathlib import Path

import uvicorn

from funduscope.core.errors import InputError
from funduscope.review.app import create_app
from funduscope.review.click_segmentation import load_kernels
from funduscope.review.service import Reviewer, ReviewService
from funduscope.storage.cohort_database import make_write_error

_LOOPBACK_ADDRESS = "127.0.0.1"


def run_server(
    output_directory: Path,
    port: int,
    reviewer: str | None,
    is_always_blind: bool,
    on_listening: Callable[[str], None],
) -> None:
    """Serve until interrupted. `port` 0 selects a free port. `on_listening` receives the URL.

    For `reviewer` and `is_always_blind`, see `create_app`.
    """
    try:
        listener = socket.create_server((_LOOPBACK_ADDRESS, port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
        ) from error
    # Connections inherit this. With Nagle's algorithm, a short response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise make_write_error(output_directory, error) from error
    token, service = secrets.token_urlsafe(24), ReviewService(output_directory)
    # No access log: URLs contain the token and image names.
    config = uvicorn.Config(
        create_app(service, token, reviewer, is_always_blind),
        log_level="warning",
        lifespan="off",
        ws="none",
    )
    threading.Thread(target=_warm_up, args=[service, is_always_blind], daemon=True).start()
    on_listening(f"http://{_LOOPBACK_ADDRESS}:{listener.getsockname()[1]}/{token}/")
    with contextlib.closing(service), contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _warm_up(service: ReviewService, is_always_blind: bool) -> None:
    """Build the worklist while the browser starts, and prepare for edits once the page is open."""
    gc.freeze()  # Otherwise a full collection of the libraries' objects takes 100 ms.
    if not is_always_blind:
        with contextlib.suppress(InputError):  # The page's own request reports it.
            service.get_worklist(Reviewer(""))
    service.preview_rendered.wait()
    load_kernels()
    gc.freeze()
