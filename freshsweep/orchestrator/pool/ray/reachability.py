"""Which nodes are cut off. Ray goes on offering such a node for a minute or more."""

import socket
import threading
import time

_TIMEOUT_S = 8.0
"""Time for four tries of the kernel's, so that a lossy link is not taken for a cut one."""
_PAUSE_S = 2.0


class Reachability:
    """A node's kernel accepts a connection however busy it is, so a slow node is not cut off."""

    def __init__(self) -> None:
        self.cut_off: set[str] = set()
        self._checks: dict[str, threading.Thread] = {}

    def check(self, node: str, raylet: tuple[str, int]) -> None:
        """In the background, unless that is under way or has just been done."""
        if node not in self._checks or not self._checks[node].is_alive():
            self._checks[node] = threading.Thread(
                target=self._try, args=(node, raylet), daemon=True
            )
            self._checks[node].start()

    def _try(self, node: str, raylet: tuple[str, int]) -> None:
        try:
            socket.create_connection(raylet, _TIMEOUT_S).close()
        except OSError:
            self.cut_off.add(node)
        else:
            self.cut_off.discard(node)
        time.sleep(_PAUSE_S)
