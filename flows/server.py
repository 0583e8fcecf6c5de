"""The Prefect server that deployments are registered with."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

import uvicorn
from prefect import get_client, settings

from spfusion.errors import SpfusionError

_LOOPBACK = "127.0.0.1"


@contextmanager
def prefect_server() -> Iterator[str]:
    """Yield the address of Prefect's API: the user's, or else that of a server on loopback."""
    if api := settings.get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise SpfusionError(
                    f"{api}: no Prefect server answers ({error}); start it, "
                    "or unset PREFECT_API_URL"
                )
        yield api
        return
    with _listen(settings.get_current_settings().server.api.port) as listener:
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
        changes: dict[Any, str] = {
            settings.PREFECT_API_URL: f"{address}/api",
            settings.PREFECT_UI_URL: address,
            settings.PREFECT_SERVER_UI_API_URL: "/api",
            # It has no password, and by default any page open in a browser may call it.
            settings.PREFECT_SERVER_CORS_ALLOWED_ORIGINS: address,
        }
        with settings.temporary_settings(changes), _serving(listener):
            yield f"{address}/api"


def _listen(port: int) -> socket.socket:
    """Take Prefect's usual port, or any free one if that is in use."""
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError:
        return socket.create_server((_LOOPBACK, 0))


@contextmanager
def _serving(listener: socket.socket) -> Iterator[None]:
    """Run the server in a thread, so that it cannot outlive this process."""
    from prefect.server.api.server import create_app

    server = uvicorn.Server(uvicorn.Config(create_app(final=True), log_level="warning"))
    thread = threading.Thread(target=copy_context().run, args=(server.run, [listener]), daemon=True)
    thread.start()
    try:
        while not server.started:
            thread.join(0.1)
            if not thread.is_alive():
                raise SpfusionError("the Prefect server did not start; its log is above")
        yield
    finally:
        server.should_exit = True
        thread.join(10)
