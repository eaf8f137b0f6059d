"""Serving one page to this machine only, and the parts that both pages share."""

import base64
import io
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from fastapi import FastAPI
from nicegui import events, ui

from vsx_ray.data.images import render
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError

HOST = "127.0.0.1"
LARGEST_SIDE = 2048


def serve(page: Callable[[], object], port: int, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C. The address holds a secret, which keeps out other users and other sites' scripts."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise VsxError(f"Cannot listen on port {port}: {error}. Choose another --port.") from error
    path = f"/{secrets.token_urlsafe(16)}"

    @ui.page(path)
    def _page() -> None:
        page()

    site = FastAPI(openapi_url=None)
    ui.run_with(site, title="vsx review", dark=None, show_welcome_message=False, reconnect_timeout=30)
    announce(f"http://{HOST}:{listener.getsockname()[1]}{path}")
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(site, log_level="warning", ws="wsproto")).run([listener])


def on_key(handle: Callable[[str], None]) -> None:
    """Plain key presses only: a held key or the browser's own Ctrl-R must not pass a verdict."""

    def pressed(event: events.KeyEventArguments) -> None:
        if event.action.keydown and not (event.modifiers.ctrl or event.modifiers.alt or event.modifiers.meta):
            handle(event.key.name.lower())

    ui.keyboard(pressed, repeating=False, ignore=["input", "textarea"])


def heading(who: str, done: int, total: int) -> None:
    ui.label(f"{who}: {done:,} of {total:,} done").classes("text-sm opacity-70").props("id=progress")
    ui.linear_progress(done / total, show_value=False).props("instant-feedback")


def show(picture: Picture) -> None:
    """The picture as a model receives it."""
    try:
        image = render(picture)
    except VsxError as error:
        ui.label(str(error)).classes("text-negative")
        return
    image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    element = ui.element("img").classes("w-full object-contain").style("max-height: 82vh")
    element.props.update(
        alt="The image in question", src=f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    )


def columns() -> tuple[ui.column, ui.column]:
    """For the picture and for the text, which wraps below it in a narrow window."""
    with ui.row().classes("w-full"):
        return ui.column().style("flex: 3 1 24rem"), ui.column().classes("break-words").style(
            "flex: 2 1 18rem; min-width: 0"
        )


def button(text: str, action: Callable[[], object], colour: str = "primary") -> ui.button:
    return ui.button(text, on_click=action, color=colour).props("no-caps unelevated")
