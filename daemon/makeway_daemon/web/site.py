"""The routes, and who may use each."""

import traceback
from functools import partial
from pathlib import Path

import trio
from loguru import logger
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from makeway_daemon.config import is_loopback
from makeway_daemon.service.cluster import Cluster
from makeway_daemon.service.listeners import Listener
from makeway_daemon.service.sign_ins import PASS_SECONDS, Holder
from makeway_daemon.web import metrics
from makeway_daemon.web.pages import VIEWER, Pages, Query
from makeway_daemon.web.rendering import render
from makeway_daemon.web.sharing import Shared
from makeway_protocol.errors import Invalid, MakewayError, NotFound, Unavailable

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_FILES = {
    "/app.js": "text/javascript",
    "/morph.js": "text/javascript",
    "/style.css": "text/css",
    "/icon.svg": "image/svg+xml",
}
_HOW_TO_SIGN_IN = "Run `makeway dashboard` for a link that signs you in.\n"
_PAGE_SECONDS = 0.5
_PATIENCE = 5


class Site:
    """An ASGI application."""

    def __init__(self, cluster: Cluster, listener: Listener) -> None:
        self._cluster = cluster
        self._tls = listener.tls
        self._cookie = f"makeway-{listener.address.port}"
        self._pages = Pages(cluster)
        self._shared_pages = Shared[str](_PAGE_SECONDS)
        self._shared_metrics = Shared[bytes](0)
        self._files = {path: (Path(__file__).parent / f"static{path}").read_bytes() for path in _FILES}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        try:
            response = await self._answer(Request(scope))
        except HTTPException as refusal:
            response = PlainTextResponse(refusal.detail, refusal.status_code, refusal.headers)
        except MakewayError as error:
            response = PlainTextResponse(error.message, {Invalid: 400, NotFound: 404}.get(type(error), 503))
        except Exception:
            logger.bind(trace=traceback.format_exc()).error("an HTTP request hit a bug")
            response = PlainTextResponse("The daemon hit a bug; its log has the details.\n", 500)
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        path = request.scope["path"]
        self._check_host(request.headers.get("host", ""))
        if request.method not in ("GET", "HEAD"):
            raise HTTPException(405, "Nothing can be changed from here.\n", {"Allow": "GET, HEAD"})
        if path == "/healthz":
            return self._health()
        if path == "/metrics":
            text, _ = await self._shared_metrics.get(path, self._scrape)
            return Response(text, media_type=metrics.MEDIA_TYPE)
        if path == "/sign-in" and request.method == "GET":
            return self._sign_in(request.query_params)
        sign_ins = self._cluster.sign_ins
        await self._require(sign_ins.by_cookie(request.cookies.get(self._cookie, "")))
        if path == "/":
            return HTMLResponse(render("shell", key=""))
        if path in _FILES:
            return Response(self._files[path], media_type=_FILES[path])
        if not path.startswith("/view/"):
            raise HTTPException(404, "There is no such page.\n")
        await self._require(sign_ins.by_key(request.headers.get("makeway-key", "")))
        return await self._page(path.removeprefix("/view/"), self._pages.parse(request.query_params))

    async def _page(self, page: str, query: Query) -> Response:
        with trio.move_on_after(_PATIENCE):
            html, seconds = await self._shared_pages.get((page, query), partial(self._pages.render, page, query))
            return HTMLResponse(html, headers={"Makeway-Interval": f"{seconds:.1f}"})
        raise Unavailable(f"The partition has not answered for {_PATIENCE} seconds.")

    def _check_host(self, header: str) -> None:
        """A foreign site can point its own name at loopback. Under TLS the certificate gives that away."""
        host = header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]
        if not self._tls and not is_loopback(host.lower()):
            raise HTTPException(421, "Without TLS, the Host header must be localhost or a loopback address.\n")

    def _health(self) -> Response:
        stuck = [name for name, partition in self._cluster.partitions.items() if not partition.healthy]
        if stuck:
            return PlainTextResponse("".join(f"partition {name} is not working\n" for name in stuck), 503)
        return PlainTextResponse("ok\n")

    async def _scrape(self) -> bytes:
        restarts = {name: partition.restarts for name, partition in self._cluster.partitions.items()}
        return metrics.exposition(await self._cluster.status(VIEWER), restarts)

    def _sign_in(self, query: QueryParams) -> Response:
        if (halves := self._cluster.sign_ins.redeem(query.get("code", ""))) is None:
            raise HTTPException(403, f"This link has been used or has expired. {_HOW_TO_SIGN_IN}")
        cookie, key = halves
        response = HTMLResponse(render("shell", key=key))
        response.set_cookie(self._cookie, cookie, max_age=PASS_SECONDS, secure=self._tls, httponly=True)
        return response

    async def _require(self, holder: Holder | None) -> None:
        tokens = self._cluster.store.tokens
        if holder is None or (holder.token_id and not await trio.to_thread.run_sync(tokens.get, holder.token_id)):
            raise HTTPException(403, f"You are not signed in. {_HOW_TO_SIGN_IN}")
