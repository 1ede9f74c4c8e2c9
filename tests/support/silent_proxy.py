"""A TCP proxy on loopback whose connections can stop forwarding, and stay open."""

import socket
import threading
from contextlib import suppress

import sqlalchemy


class SilentProxy:
    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets, self._gates = [self._listener], []
        self._silences_new_ones, self._trap = False, None
        self.has_held_back = threading.Event()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        for one in self._sockets:
            with suppress(OSError), one:
                one.shutdown(socket.SHUT_RDWR)
        self.forward()

    def before(self, url):
        return sqlalchemy.make_url(url).set(port=self.port).render_as_string(hide_password=False)

    def silence(self, *, new_ones_too=False):
        self._silences_new_ones = new_ones_too
        for gate in self._gates:
            gate.clear()

    def silence_at(self, *words, arrives=False):
        """The connection on which the last of these is sent, after the others in their order."""
        self._trap = list(words), arrives

    def admit_new_ones(self):
        self._silences_new_ones = False

    def forward(self):
        """What was held back arrives now."""
        self._silences_new_ones = False
        for gate in self._gates:
            gate.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, gate = self._listener.accept()[0], threading.Event()
                server = socket.create_connection(self._target)
                if not self._silences_new_ones:
                    gate.set()
                self._gates.append(gate)
                self._sockets += [client, server]
                for ends in ((client, server, True), (server, client, False)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(*ends, gate), daemon=True).start()

    def _pump(self, source, sink, to_server, gate):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not (to_server and self._springs(data, gate)):
                    self._wait(gate)
                sink.sendall(data)
            gate.wait()
            sink.shutdown(socket.SHUT_WR)

    def _wait(self, gate):
        if not gate.is_set():
            self.has_held_back.set()
        gate.wait()

    def _springs(self, data, gate):
        """Whether these bytes are the last to get through."""
        words, arrives = self._trap or ([], False)
        if words and words[0] in data:
            words.pop(0)
            if not words:
                gate.clear()
                return arrives
        return False
