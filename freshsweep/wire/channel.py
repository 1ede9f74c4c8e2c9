"""Pickled messages over a Unix socket, between processes of one sweep on one machine."""

from __future__ import annotations

import os
import pickle
import select
import socket
import struct
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

MOST_DESCRIPTORS = 253
"""In one message; the limit is the kernel's."""

_LENGTH = struct.Struct("!Q")
_CREDENTIALS = struct.Struct("3i")
_CHUNK = 1 << 16
_GLANCE_MS = 50
_DONT_WAIT, _NO_SIGNAL = int(socket.MSG_DONTWAIT), int(socket.MSG_NOSIGNAL)
_CLOSE_ON_EXEC = int(socket.MSG_CMSG_CLOEXEC)


class Channel:
    """`send` and `receive` block. `post` and `drain` never do, so a stuck peer stalls nobody."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._descriptors: list[int] = []
        self.at_end = False

    @classmethod
    def inherited(cls, descriptor: int) -> Channel:
        """From a connected socket, or from the first connection to a listening one."""
        sock = socket.socket(fileno=descriptor)
        sock.setblocking(True)
        sock.set_inheritable(False)
        if not sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            return cls(sock)
        with sock:
            while (channel := cls.accept(sock)) is None:
                pass
        return channel

    @classmethod
    def accept(cls, listener: socket.socket) -> Channel | None:
        """None for another user's process: anyone can reach an abstract socket."""
        sock, _ = listener.accept()
        peer = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        if _CREDENTIALS.unpack(peer)[1] != os.getuid():
            sock.close()
            return None
        sock.setblocking(True)
        return cls(sock)

    @classmethod
    def connect(cls, address: str) -> Channel:
        sock = socket.socket(socket.AF_UNIX)
        sock.setblocking(True)
        try:
            sock.connect("\0" + address)
        except OSError:
            sock.close()
            raise
        return cls(sock)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self.at_end = True
        self._socket.close()

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        self._finish_telling()
        frame = _frame(message)
        sent = socket.send_fds(self._socket, [frame], descriptors) if descriptors else 0
        if sent < len(frame):
            self._socket.sendall(memoryview(frame)[sent:], _NO_SIGNAL)

    def receive(self) -> Any:
        while not self._has_message():
            if self.at_end:
                raise EOFError("the other end of the channel is closed")
            self._read(0)
        return self._pop()

    # A signal's handler can run between any two bytecodes of `tell` and `await_answer`, and raise
    # or call them again. So bytes move between socket and buffer in a chain of `map`s, which runs
    # no bytecode, and what has moved is never known to a local variable alone.

    def tell(self, message: object) -> None:
        """`send`, for a caller that may be interrupted."""
        self._outgoing.extend(_frame(message))
        self._finish_telling()

    def await_answer(self, is_answer: Callable[[Any], bool], *, is_outermost: bool) -> Any:
        """Earlier messages are dropped, unless a call that this one interrupted may want them."""
        start = 0
        while True:
            while (end := self._end_of_message(start)) is None:
                if self.at_end:
                    raise EOFError("the other end of the channel is closed")
                self._fetch()
            if is_answer(message := pickle.loads(self._incoming[start + _LENGTH.size : end])):
                del self._incoming[: end if is_outermost else 0]
                return message
            start = end

    def _finish_telling(self) -> None:
        while self._outgoing:
            sent = map(self._socket.send, [self._outgoing], [_DONT_WAIT | _NO_SIGNAL])
            try:
                deque(map(self._outgoing.__delitem__, map(slice, sent)))
            except BlockingIOError:
                self._fetch(or_until=select.POLLOUT)  # The peer may be waiting to send, too.

    def _fetch(self, or_until: int = 0) -> None:
        """It waits only briefly, since a handler may have read the answer meanwhile."""
        watched = select.poll()
        watched.register(self._socket, select.POLLIN | or_until)
        watched.poll(_GLANCE_MS)
        before = len(self._incoming)
        with suppress(BlockingIOError):
            deque(map(self._incoming.extend, map(self._socket.recv, [_CHUNK], [_DONT_WAIT])))
            self.at_end = len(self._incoming) == before

    def take_descriptor(self) -> int:
        """The next descriptor that came with a message."""
        return self._descriptors.pop(0)

    def post(self, message: object) -> None:
        self._outgoing += _frame(message)
        self.flush()

    @property
    def has_backlog(self) -> bool:
        return bool(self._outgoing)

    def flush(self) -> None:
        try:
            while self._outgoing:
                flags = _DONT_WAIT | _NO_SIGNAL
                del self._outgoing[: self._socket.send(self._outgoing, flags)]
        except BlockingIOError:
            pass
        except OSError:  # The peer is gone; its death is reported separately.
            self._outgoing.clear()

    def drain(self) -> list[Any]:
        """Every message that has arrived whole."""
        while not self.at_end and self._read(_DONT_WAIT):
            pass
        messages = []
        while self._has_message():
            messages.append(self._pop())
        return messages

    def _read(self, flags: int) -> bool:
        try:
            data, extras, _, _ = self._socket.recvmsg(
                _CHUNK, socket.CMSG_SPACE(4 * MOST_DESCRIPTORS), flags | _CLOSE_ON_EXEC
            )
        except BlockingIOError:
            return False
        except ConnectionError:
            data, extras = b"", []
        for _, _, packed in extras:
            self._descriptors += memoryview(packed).cast("i")
        self._incoming += data
        self.at_end = not data
        return bool(data)

    def _has_message(self) -> bool:
        return self._end_of_message(0) is not None

    def _end_of_message(self, start: int) -> int | None:
        if len(self._incoming) < start + _LENGTH.size:
            return None
        end: int = start + _LENGTH.size + _LENGTH.unpack_from(self._incoming, start)[0]
        return end if end <= len(self._incoming) else None

    def _pop(self) -> Any:
        end = _LENGTH.size + _LENGTH.unpack_from(self._incoming)[0]
        body = self._incoming[_LENGTH.size : end]
        del self._incoming[:end]
        return pickle.loads(body)


def listen() -> tuple[socket.socket, str]:
    """A listening socket and its address. It is abstract, so a killed process leaves no file."""
    address = f"freshsweep-{uuid.uuid4().hex}"
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("\0" + address)
    listener.listen(socket.SOMAXCONN)
    return listener, address


def _frame(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(body)) + body
