"""The faults of the chaos benchmark, and the two databases that can be made to stall."""

import sqlite3
import time
from contextlib import closing

from tests.support.family import RAYS_OWN, ROLES

_OURS = (*ROLES, *RAYS_OWN)
_SHARES = {
    # A pause ends by itself within seconds. What is frozen never moves again, and a connection
    # that is silenced never forwards again.
    "kill": dict.fromkeys(_OURS, 2) | {"worker": 22, "driver": 4, "supervisor": 4, "template": 4},
    "pause": dict.fromkeys(_OURS, 4),
    "freeze": dict.fromkeys(set(_OURS) - {"driver"}, 1),
    "stall": {"database": 17},
    "silence": {"database": 2},
}
_NETWORK_SHARES = {
    # A link comes back: from a blink before anyone gives up, from a cut after the driver has, and
    # from an exile after Ray has. A node that is unplugged is killed while it is cut off.
    "blink": {"node": 4},
    "cut": {"node": 2},
    "exile": {"node": 1},
    "unplug": {"node": 2},
    "delay": {"node": 3},
    "kill": {"node": 3, "worker": 3, "supervisor": 1, "driver": 1},
}


def _mix(all_shares):
    return sorted(
        (what, whom)
        for what, shares in all_shares.items()
        for whom, share in shares.items()
        for _ in range(share)
    )


MIX = _mix(_SHARES)
"""A hundred faults."""
NETWORK_MIX = _mix(_NETWORK_SHARES)
"""Twenty."""


class StallingSqlite:
    def __init__(self, folder):
        self._file = folder / "study.db"
        self.url = f"sqlite:///{self._file}"

    def stall(self, seconds):
        with closing(sqlite3.connect(self._file, timeout=60)) as other_program:
            other_program.execute("BEGIN EXCLUSIVE")
            time.sleep(seconds)

    def silence(self):
        """A file has no connection to lose, so this is a long stall."""
        self.stall(25)


class StallingPostgres:
    def __init__(self, url, proxy):
        self._proxy = proxy
        self.url = proxy.before(url)

    def stall(self, seconds):
        self._proxy.silence(new_ones_too=True)
        time.sleep(seconds)
        self._proxy.forward()

    def silence(self):
        self._proxy.silence()
