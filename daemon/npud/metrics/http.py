"""A small HTTP server for pages that take no input.

It has its own thread, so it answers while the node's loop is stuck, and a slow client never holds that loop.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import re
import socket
import ssl
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus

from npud.errors import UserError

MAX_REQUEST_BYTES = 16 * 1024
MAX_CONNECTIONS = 64  # one more ends the oldest, so that stalled clients cannot lock a probe out
MAX_CLIENTS = 1024  # whose rates are remembered
EXCHANGE_S = 10

_REQUEST_LINE = re.compile(rb"([A-Z]+) (/[^ ?]*)\S* HTTP/1\.[01]\r\n")
_ACCEPTS_GZIP = re.compile(rb"^accept-encoding:.*\bgzip\b(?!; ?q=0(?:\.0*)?[,\s])", re.I | re.M)
_COMPRESS_FROM_BYTES = 1024

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reply:
    status: HTTPStatus
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"


class RateLimit:
    """A token bucket for each client address, so that one client cannot use up kubelet's share."""

    def __init__(self, *, per_second: float, burst: int) -> None:
        self._per_second = per_second
        self._burst = burst
        self._buckets: dict[str, tuple[float, float]] = {}  # tokens and their time, least recent first

    def allows(self, client: str, now: float) -> bool:
        tokens, then = self._buckets.pop(client, (self._burst, now))
        tokens = min(self._burst, tokens + (now - then) * self._per_second)
        allowed = tokens >= 1
        self._buckets[client] = (tokens - allowed, now)
        if len(self._buckets) > MAX_CLIENTS:
            del self._buckets[next(iter(self._buckets))]
        return allowed


def listen(host: str, port: int, flag: str) -> socket.socket:
    """An empty host is every address, of both families."""
    try:
        if not host and socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server((host, port))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise UserError(f"cannot listen on port {port}: {cause}. Choose another with {flag}.") from None


class Server:
    """Each page is called on the server's thread."""

    def __init__(
        self, pages: Mapping[str, Callable[[], Reply]], limit: RateLimit, tls: ssl.SSLContext | None = None
    ) -> None:
        self._pages = pages
        self._limit = limit
        self._tls = tls
        self._exchanges: dict[asyncio.Task[None], None] = {}  # oldest first

    async def serve(self, listener: socket.socket) -> None:
        """Until cancelled. It closes `listener`."""
        listener.setblocking(False)
        loop = asyncio.new_event_loop()
        accepting = loop.create_task(self._accept(listener))

        def run() -> None:
            with listener, contextlib.closing(loop), contextlib.suppress(asyncio.CancelledError):
                loop.run_until_complete(accepting)

        thread = threading.Thread(target=run, name="http", daemon=True)
        thread.start()
        try:
            await asyncio.Future()
        finally:
            loop.call_soon_threadsafe(accepting.cancel)
            thread.join(timeout=1)

    async def _accept(self, listener: socket.socket) -> None:
        try:
            while True:
                try:
                    connection, address = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # out of descriptors, as a rule
                    await asyncio.sleep(0.2)
                    continue
                if len(self._exchanges) >= MAX_CONNECTIONS:
                    oldest = next(iter(self._exchanges))
                    del self._exchanges[oldest]
                    oldest.cancel()
                exchange = asyncio.create_task(self._exchange(connection, address[0]))
                self._exchanges[exchange] = None
                exchange.add_done_callback(lambda done: self._exchanges.pop(done, None))
                await asyncio.sleep(0)  # or a flood of connections would starve those already open
        finally:
            for exchange in self._exchanges:
                exchange.cancel()
            await asyncio.gather(*self._exchanges, return_exceptions=True)

    async def _exchange(self, connection: socket.socket, client: str) -> None:
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader(limit=MAX_REQUEST_BYTES)
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):  # a timeout is an OSError too
            async with asyncio.timeout(EXCHANGE_S):
                transport, protocol = await loop.connect_accepted_socket(
                    lambda: asyncio.StreamReaderProtocol(reader), connection, ssl=self._tls
                )
                try:
                    writer = asyncio.StreamWriter(transport, protocol, reader, loop)
                    writer.write(await self._answer(reader, client))
                    writer.close()
                    await writer.wait_closed()
                except BaseException:
                    transport.abort()
                    raise

    async def _answer(self, reader: asyncio.StreamReader, client: str) -> bytes:
        try:
            head = await reader.readuntil(b"\r\n\r\n")
        except asyncio.LimitOverrunError:
            return _encode(Reply(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE))
        return _encode(self._reply(head, client), gzip=bool(_ACCEPTS_GZIP.search(head)))

    def _reply(self, head: bytes, client: str) -> Reply:
        request = _REQUEST_LINE.match(head)
        if not request:
            return Reply(HTTPStatus.BAD_REQUEST)
        page = self._pages.get(request[2].decode("latin-1"))
        if page is None:
            return Reply(HTTPStatus.NOT_FOUND)
        if request[1] != b"GET":
            return Reply(HTTPStatus.METHOD_NOT_ALLOWED)
        if not self._limit.allows(client, time.monotonic()):
            return Reply(HTTPStatus.TOO_MANY_REQUESTS)
        try:
            return page()
        except Exception:
            log.exception("Cannot serve %s.", request[2].decode())
            return Reply(HTTPStatus.INTERNAL_SERVER_ERROR)


def _encode(reply: Reply, *, gzip: bool = False) -> bytes:
    body = reply.body or reply.status.phrase.encode()
    lines = [f"HTTP/1.1 {reply.status.value} {reply.status.phrase}", f"Content-Type: {reply.content_type}"]
    if gzip and len(body) >= _COMPRESS_FROM_BYTES:
        body = zlib.compress(body, level=1, wbits=31)
        lines.append("Content-Encoding: gzip")
    if reply.status is HTTPStatus.METHOD_NOT_ALLOWED:
        lines.append("Allow: GET")
    lines += (f"Content-Length: {len(body)}", "Connection: close", "", "")
    return "\r\n".join(lines).encode() + body
