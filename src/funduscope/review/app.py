"""The ASGI application of the review server, and its error responses."""

import mimetypes
from http import HTTPStatus
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from funduscope.core.errors import InputError
from funduscope.review.errors import StorageUnavailableError, UnknownImageError
from funduscope.review.routes import router
from funduscope.review.security import SecurityMiddleware
from funduscope.review.service import ReviewService
from funduscope.storage.reviews import StaleRevisionError

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_STATUS_BY_EXCEPTION = {
    InputError: HTTPStatus.BAD_REQUEST,
    RequestValidationError: HTTPStatus.BAD_REQUEST,
    UnknownImageError: HTTPStatus.NOT_FOUND,
    StaleRevisionError: HTTPStatus.CONFLICT,
    StorageUnavailableError: HTTPStatus.SERVICE_UNAVAILABLE,
    OSError: HTTPStatus.INSUFFICIENT_STORAGE,
    Exception: HTTPStatus.INTERNAL_SERVER_ERROR,
}


def create_app(
    service: ReviewService, token: str, reviewer: str | None = None, is_always_blind: bool = False
) -> SecurityMiddleware:
    """Create the ASGI application that serves `service` below `/<token>/`.

    Args:
        reviewer: The name that a new tab starts with; by default the last one entered.
        is_always_blind: Treat every request as made in blind mode.
    """
    mimetypes.add_type("text/javascript", ".js")  # The Windows registry may map it to text/plain.
    # The OpenAPI pages would load scripts from the network, and traces would hold image names.
    app = FastAPI(
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.service, app.state.reviewer = service, reviewer
    app.state.is_always_blind = is_always_blind
    app.include_router(router)
    app.mount("/", StaticFiles(directory=_STATIC_DIRECTORY, html=True))
    for exception_type in _STATUS_BY_EXCEPTION:
        app.add_exception_handler(exception_type, _handle_exception)
    return SecurityMiddleware(app, token)


async def _handle_exception(_: Request, error: Exception) -> JSONResponse:
    status = next(filter(None, map(_STATUS_BY_EXCEPTION.get, type(error).__mro__)))
    return JSONResponse({"detail": _describe_error(error)}, status)


def _describe_error(error: Exception) -> str:
    match error:
        case InputError():
            return str(error)
        case RequestValidationError():
            first_error = error.errors()[0]
            return f"{first_error['loc'][-1]}: {first_error['msg']}."
        case OSError():
            return (
                f"The output directory cannot be written ({error.strerror or error}). "
                "Free disk space, grant write permission or reconnect it, and try again."
            )
    return f"Internal server error: {error!r}. Please report it."
