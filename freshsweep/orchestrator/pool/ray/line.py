"""One dispatcher's process, as the driver holds it."""

import os
import select
import socket
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psutil

from freshsweep.orchestrator.pool.ray.protocol import Close, Open
from freshsweep.system import processes, procfs
from freshsweep.wire.channel import Channel

WAIT_S = 0.1
_DISPATCHER = "freshsweep.orchestrator.pool.ray.dispatcher"
_DAEMONS = ("raylet", "gcs_server")


class DispatcherLine:
    def __init__(self, request: Open, variables: Mapping[str, str]) -> None:
        self.has_joined = False
        self._output = processes.memory_file()
        ours, theirs = socket.socketpair()
        with theirs:
            self._keeper = processes.start_kept(
                _DISPATCHER,
                theirs.fileno(),
                env={**variables, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"},
                output=self._output,
                scratch=request.scratch,
            )
        self.channel = Channel(ours)
        self.channel.post(request)

    def wait(self) -> list[Any]:
        watched = select.poll()
        watched.register(self.channel, select.POLLIN | select.POLLOUT * self.channel.has_backlog)
        watched.poll(WAIT_S * 1000)
        self.channel.flush()
        return self.channel.drain()

    def fallen_daemons(self) -> list[int]:
        """Those of an embedded Ray that have died or been stopped. Ray would wait long for them."""
        fallen = []
        for pid in processes.descendants(self._keeper.pid):
            if procfs.is_stopped(pid) or procfs.has_ended(pid):
                with suppress(psutil.Error):
                    fallen += [pid] * (psutil.Process(pid).name() in _DAEMONS)
        return fallen

    def last_words(self) -> str:
        start = max(0, os.fstat(self._output).st_size - 4000)
        return os.pread(self._output, 4000, start).decode(errors="replace").strip()

    def close(self, *, gently: bool) -> None:
        """An embedded Ray ends with it."""
        self.channel.post(Close())
        self.channel.close()
        if gently and self.has_joined:
            with suppress(subprocess.TimeoutExpired):
                self._keeper.wait(2.0)
        processes.stop_kept(self._keeper)
        os.close(self._output)
