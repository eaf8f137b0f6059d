"""Serving one page to this machine only."""

import io
import secrets
import signal
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from vsx_ray.data.images import render
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError

HOST = "127.0.0.1"
_STATIC = Path(__file__).with_name("static")
_HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"),
    ("Referrer-Policy", "no-referrer"),
    # Pictures may be of patients, and stay out of the browser's disk cache.
    ("Cache-Control", "no-store"),
]


class PageServer:
    """The address holds a secret, which keeps out other users and other sites' scripts.

    `page` names a file in static/. `api` has coroutines only, so that its requests take turns.
    """

    def __init__(self, page: str, api: APIRouter, pictures: Iterable[Picture], port: int = 0) -> None:
        try:
            self._listener = socket.create_server((HOST, port))
        except OSError as error:
            raise VsxError(f"Cannot listen on port {port}: {error}. Choose another --port.") from error
        path = f"/{secrets.token_urlsafe(16)}"
        self.address = f"http://{HOST}:{self._listener.getsockname()[1]}{path}"
        site = FastAPI(openapi_url=None)
        site.mount(path, _application(page, api, pictures))
        # Named, so that it does not matter which of uvicorn's optional packages are installed.
        parts: dict[str, Any] = {"loop": "asyncio", "http": "h11", "ws": "none"}
        config = uvicorn.Config(
            site, log_level="warning", headers=_HEADERS, timeout_graceful_shutdown=5, **parts
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Until Ctrl-C or `stop`. A request in progress is finished first."""
        with self._listener, suppress(KeyboardInterrupt):
            self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True

    def stop_with_terminal(self) -> None:
        """By default a closed terminal ends the process at once, perhaps between two writes."""
        if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
            signal.signal(signal.SIGHUP, lambda *_: self.stop())


def _application(page: str, api: APIRouter, pictures: Iterable[Picture]) -> FastAPI:
    application, by_key = FastAPI(openapi_url=None), {picture.key: picture for picture in pictures}

    @application.get("/")
    def front() -> Response:
        return FileResponse(_STATIC / page)

    @application.get("/pictures/{key}")
    def picture(key: str) -> Response:
        """Every pixel that a model's processor is given."""
        if key not in by_key:
            raise HTTPException(404)
        png = io.BytesIO()
        render(by_key[key]).save(png, "PNG", compress_level=1)
        return Response(png.getvalue(), media_type="image/png")

    @application.exception_handler(VsxError)
    @application.exception_handler(OSError)
    def refusal(_: Request, error: Exception) -> Response:
        return JSONResponse({"error": str(error)}, 400)

    application.include_router(api, prefix="/api")
    application.mount("/static", StaticFiles(directory=_STATIC))
    return application
