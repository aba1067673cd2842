"""Who may call the server: programs on this machine, or else those that hold its token."""

import functools
import ipaddress
import secrets
from urllib.parse import urlsplit

from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

TOKEN_VARIABLE = "DIFFIDENT_TOKEN"
HEALTH = "/health"


def is_loopback(host: str) -> bool:
    """No name is looked up, so any but localhost counts as another machine's."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_host(host: str, token: str | None) -> None:
    if not (token or is_loopback(host)):
        raise ValueError(
            f"Other machines could reach {host!r}, so it needs a token. Set {TOKEN_VARIABLE} to a long random text, "
            "and have clients send it in the header 'Authorization: Bearer TOKEN'."
        )


class Guard:
    """Refuses a request before its body is read. The health check is open to all."""

    def __init__(self, app: ASGIApp, token: str | None, most_bytes: int) -> None:
        # Starlette's limit also holds for a body of undeclared length, but does not say what it is.
        self.app, self.token, self.most_bytes = RequestBodyLimitMiddleware(app, most_bytes), token, most_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_guarded = scope["type"] == "http" and scope["path"] != HEALTH
        headers = Headers(scope=scope) if is_guarded else None
        refusal = None if headers is None else self._refusal(headers) or self._size_refusal(headers)
        await (refusal or self.app)(scope, receive, send)

    def _size_refusal(self, headers: Headers) -> JSONResponse | None:
        if int(headers.get("content-length", 0)) <= self.most_bytes:
            return None
        return JSONResponse(
            {"detail": f"A body may have {self.most_bytes:,} bytes. Split it, or raise --max-body."}, 413
        )

    def _refusal(self, headers: Headers) -> JSONResponse | None:
        if self.token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and secrets.compare_digest(
                given.strip().encode("latin-1"), self.token.encode()
            ):
                return None
            detail = "Send the server's token in the header 'Authorization: Bearer TOKEN'."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        # A web page can have its visitor's browser call loopback, but not hide the page's own address from these two.
        if _is_local("//" + headers.get("host", "localhost")) and _is_local(headers.get("origin", "//localhost")):
            return None
        detail = f"With no token, this server answers only to a loopback address. To use another, set {TOKEN_VARIABLE}."
        return JSONResponse({"detail": detail}, 403)


@functools.lru_cache(64)
def _is_local(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False
