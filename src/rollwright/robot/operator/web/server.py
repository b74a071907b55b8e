"""The page's HTTP and WebSocket server, on a thread of its own. No other thread ever waits for it."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Iterator
from http import HTTPStatus
from importlib.resources import files

from websockets.asyncio.server import ServerConnection, broadcast, serve
from websockets.datastructures import Headers
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from rollwright.errors import UsageError
from rollwright.robot.config.robot_file import RobotFile
from rollwright.robot.operator.interface import Operator
from rollwright.robot.operator.screen import note_line
from rollwright.robot.operator.web.cameras import CameraFeed
from rollwright.robot.operator.web.guard import HEADERS, Guard, console_secret, own_names
from rollwright.robot.operator.web.pages import BEAT_S, LOG_LINES, Pages
from rollwright.robot.protocol.addresses import join_address
from rollwright.robot.safety.messages import Note
from rollwright.text import printable

MAX_PAGES = 8
MAX_MESSAGE_BYTES = 8192
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


class WebConsole:
    """Takes its port at once, so that a busy one is found before a device is opened."""

    def __init__(self, file: RobotFile, host: str, port: int, name: str | None, token: str | None) -> None:
        self._tls = _tls(file)
        self._guard = Guard(console_secret(token), own_names(host, name), "https" if self._tls else "http")
        self._listener = _listen(host, port)
        self.url = self._guard.url(self._listener.getsockname()[1])
        self._robot_name = file.path.name
        self._assets = {asset.name: asset.read_bytes() for asset in (files(__package__) / "assets").iterdir()}
        self._notes: deque[tuple[float, Note]] = deque(maxlen=LOG_LINES)
        self._sockets: dict[str, set[ServerConnection]] = {"state": set(), "cameras": set()}
        self._goodbyes: set[asyncio.Task[None]] = set()
        self._thread = threading.Thread(target=self._run, name="web", daemon=True)
        self._closing = False
        self._failure: str | None = None

    def say(self, note: Note) -> None:
        self._notes.append((time.time(), note))

    def start(self, operator: Operator) -> None:
        self._is_arm = operator.snapshot().rules.limits is not None
        self._pages, self._cameras = Pages(operator, self._robot_name), CameraFeed(operator)
        self._thread.start()

    def trouble(self) -> str | None:
        """Why a page's stop may no longer reach the arm."""
        return self._failure

    def close(self) -> None:
        self._closing = True
        if self._thread.is_alive():
            self._thread.join(1)

    def _run(self) -> None:
        with self._watched():
            asyncio.run(self._serve())

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except ConnectionClosed:
            pass  # a page may go at any time
        except Exception as error:
            self._failure = self._failure or f"web server failed with {error!r:.200}"
            raise

    async def _serve(self) -> None:
        logger = logging.getLogger(__name__)
        logger.disabled = True  # it would print each bad request, and at some levels the secret
        async with serve(
            self._attend,
            sock=self._listener,
            ssl=self._tls,
            process_request=self._answer,
            compression=None,
            server_header=None,
            max_size=MAX_MESSAGE_BYTES,
            logger=logger,
        ) as server:
            while not self._closing:
                self._beat()
                await asyncio.sleep(BEAT_S)
            self._beat()
            for connection in server.connections:
                self._hang_up(connection, "The server has ended.")
            await asyncio.gather(*self._goodbyes)

    def _beat(self) -> None:
        notes = [self._notes.popleft() for _ in range(len(self._notes))]
        texts = [(when, note_line(note, self._is_arm)) for when, note in notes]
        if lines := [{"time": when, "text": printable(text)} for when, text in texts if text]:
            self._pages.log(lines)
        self._pages.beat()

    def _answer(self, connection: ServerConnection, request: Request) -> Response | None:
        """None lets a WebSocket open."""
        path, name = _path(request), _name(request)
        hosts, origins = request.headers.get_all("Host"), request.headers.get_all("Origin")
        if why := self._guard.refusal(
            path, hosts, origins, connection.local_address[0], name in self._sockets
        ):
            return _response(HTTPStatus.FORBIDDEN, why.encode())
        if name in self._sockets:
            full = len(self._sockets[name]) >= MAX_PAGES
            return _response(HTTPStatus.SERVICE_UNAVAILABLE, b"Too many pages are open.") if full else None
        if path.count("/") == 1:  # the page names its parts from its own folder
            return _response(HTTPStatus.FOUND, b"", Location=f"{path}/")
        if (name := name or "index.html") not in self._assets:
            return _response(HTTPStatus.NOT_FOUND, b"There is no such page.")
        return _response(HTTPStatus.OK, self._assets[name], _TYPES[name.rpartition(".")[2]])

    async def _attend(self, connection: ServerConnection) -> None:
        assert connection.request
        name = _name(connection.request)
        self._sockets[name].add(connection)
        try:
            with self._watched():
                await (self._take_orders if name == "state" else self._cameras.serve)(connection)
        finally:
            self._sockets[name].remove(connection)

    async def _take_orders(self, connection: ServerConnection) -> None:
        page = self._pages.open(
            connection.remote_address[0],
            send=lambda text: broadcast([connection], text),
            close=lambda why: self._hang_up(connection, why),
        )
        try:
            async for message in connection:
                self._pages.receive(page, message)
        finally:
            if not self._closing:
                self._pages.lose(page, "was closed")

    def _hang_up(self, connection: ServerConnection, why: str) -> None:
        goodbye = asyncio.create_task(connection.close(CloseCode.GOING_AWAY, why))
        self._goodbyes.add(goodbye)
        goodbye.add_done_callback(self._goodbyes.remove)


def _path(request: Request) -> str:
    return request.path.partition("?")[0]


def _name(request: Request) -> str:
    """What comes after the secret."""
    return _path(request).removeprefix("/").partition("/")[2]


def _response(status: HTTPStatus, body: bytes, kind: str = "text/plain", **more: str) -> Response:
    own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body)), "Connection": "close"}
    return Response(status.value, status.phrase, Headers(HEADERS | own | more), body)


def _tls(file: RobotFile) -> ssl.SSLContext | None:
    if (tls := file.spec.tls) is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file.beside(tls.cert), file.beside(tls.key))
    return context


def _listen(host: str, port: int) -> socket.socket:
    family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
    try:
        listener = socket.create_server(address[:2], family=family)
    except OSError as error:
        raise UsageError(
            f"cannot serve the console on {join_address(host, port)}: {os.strerror(error.errno or 0)}; "
            "give --web another port, or 0"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit it
    return listener
