"""Access control and security headers for a server that exposes patient data."""

import secrets
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

UPLOAD_PATH = "/api/upload"
MAX_UPLOAD_BYTES = 250_000_000
_MAX_REQUEST_BYTES = 1_000_000
_ALLOWED_HOSTS = ("127.0.0.1", "localhost")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",  # Keeps images out of the browser's disk cache.
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SecurityMiddleware:
    """Serves `app` below `/<token>/`, to same-origin requests on the loopback interface only.

    The token is a path prefix because a cookie would also be sent to every other port of the host.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._root_path = app, f"/{token}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app
        if rejection := self._validate_request(scope["path"], Headers(scope=scope)):
            status, detail = rejection
            app = JSONResponse({"detail": detail}, status)
        await app({**scope, "root_path": self._root_path}, receive, send_with_headers)

    def _validate_request(self, path: str, headers: Headers) -> tuple[HTTPStatus, str] | None:
        """Return the status and message of the rejection, or `None` for a valid request."""
        host = headers.get("host", "")
        if host.partition(":")[0] not in _ALLOWED_HOSTS:
            return HTTPStatus.FORBIDDEN, f"`Host` must be 127.0.0.1 or localhost, got {host!r}."
        expected_origin = f"http://{host}"
        if (origin := headers.get("origin", expected_origin)) != expected_origin:
            return HTTPStatus.FORBIDDEN, f"`Origin` must be {expected_origin}, got {origin!r}."
        path_prefix = "/".join(path.split("/")[:2])
        if not secrets.compare_digest(path_prefix.encode(), self._root_path.encode()):
            return HTTPStatus.FORBIDDEN, (
                "Invalid token. Open the URL that `funduscope review` printed; "
                "it changes on each start."
            )
        if "transfer-encoding" in headers:
            return HTTPStatus.LENGTH_REQUIRED, "The request needs a `Content-Length` header."
        is_upload = path == self._root_path + UPLOAD_PATH
        max_bytes = MAX_UPLOAD_BYTES if is_upload else _MAX_REQUEST_BYTES
        if (length := int(headers.get("content-length", 0))) > max_bytes:
            detail = f"The request has {length:,} bytes; the limit is {max_bytes:,}."
            return HTTPStatus.CONTENT_TOO_LARGE, detail
        return None
