"""A loopback TCP proxy in front of a throwaway server, which can cut its clients off."""

import socket
import struct
import threading
from contextlib import suppress
from select import select


class Proxy:
    def __init__(self, server):
        self._target = server.port
        self._door = socket.create_server(("127.0.0.1", 0))
        self._port = self._door.getsockname()[1]
        self._lock = threading.Lock()
        self._peers = {}  # each open socket's other half, or None once it has been silenced
        self._clients = set()
        self._fault = self._trap = self._speaker = None
        self._open = True
        self.requests = 0
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def url(self, db):
        return db.replace(f":{self._target}/", f":{self._port}/")

    def cut(self, fault):
        """With "reset", both ends learn of it at once. With "silence", neither ever does."""
        with self._lock:
            self._cut(fault)

    def cut_at(self, text, fault, *, delivered):
        """Cut when a client next sends `text`, just before or just after the server gets it."""
        self._trap = text.encode(), fault, delivered

    def heal(self):
        """New connections work again. Those that were cut stay so."""
        self._fault = None

    def _cut(self, fault):
        self._fault = fault
        for end in list(self._peers):
            self._peers[end] = None
            if fault == "reset":
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self._close(end)

    def _close(self, end):
        if end in self._peers:
            peer = self._peers.pop(end)
            end.close()
            self._close(peer)

    def _serve(self):
        while self._open:
            with suppress(OSError, ValueError):  # `cut` may have closed one of them
                for end in select([self._door, *self._peers.copy()], [], [], 0.02)[0]:
                    with self._lock:
                        self._accept() if end is self._door else self._forward(end)

    def _accept(self):
        client = self._door.accept()[0]
        self._clients.add(client)
        self._peers[client] = None
        if self._fault:
            return self._cut(self._fault)
        upstream = socket.create_connection(("127.0.0.1", self._target))
        self._peers |= {client: upstream, upstream: client}
        for end in (client, upstream):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return None

    def _forward(self, end):
        try:
            data = end.recv(1 << 16)
            if not data:
                self._close(end)
            elif peer := self._peers[end]:
                self.requests += end in self._clients and end is not self._speaker  # one may come in pieces
                self._speaker = end
                trap = self._trap if end in self._clients and self._trap and self._trap[0] in data else None
                if trap is None or trap[2]:
                    peer.sendall(data)
                if trap is not None:
                    self._trap = None
                    self._cut(trap[1])
        except OSError:
            self._close(end)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open = False
        self._thread.join()
        self.cut("reset")
        self._door.close()
