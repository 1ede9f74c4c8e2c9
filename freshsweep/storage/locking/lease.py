"""A lock for a storage that has none: an attribute of the study, renewed by its holder."""

import os
import socket
import time
import uuid
import weakref
from typing import Any

from optuna.storages import BaseStorage

from freshsweep.storage import backends, optuna_compat
from freshsweep.storage.locking import liveness
from freshsweep.storage.locking.local_locks import ProcessLock
from freshsweep.storage.outages import call_threads

LEASE_KEY = "freshsweep.lease"
LEASE_S = 60.0
_IN_USE: weakref.WeakValueDictionary[str, object] = weakref.WeakValueDictionary()
"""By token. Any other lease of this process is one that could not be given back."""


class Lease:
    def __init__(self, storage: BaseStorage, name: str) -> None:
        self._storage = storage
        self._name = name
        self._token = uuid.uuid4().hex
        self._renewed = 0.0
        self._beside_lockf = False
        place = backends.url_of(storage) or optuna_compat.proxy_address(storage) or id(storage)
        self._here = ProcessLock((place, name))

    def acquire(self, *, beside_lockf: bool = False) -> bool:
        """Drivers that hold a `lockf` as well need no lease to keep each other out."""
        self._beside_lockf = beside_lockf
        if not self._here.acquire() or self._is_anothers(self._read()):
            self._here.release()
            return False
        _IN_USE[self._token] = self
        self._write(time.time() + LEASE_S)
        if not beside_lockf:
            time.sleep(0.2)  # Of two drivers that wrote at once, the later one stays.
        return self._is_ours()

    def release(self) -> None:
        self._here.release()
        _IN_USE.pop(self._token, None)
        if self._renewed and self._is_ours():
            self._write(0.0)

    def is_taken(self) -> bool:
        return self._is_alive(self._read())

    def confirm(self) -> bool:
        if time.time() - self._renewed < LEASE_S / 6:
            return True
        if not self._is_ours():
            return False
        self._write(time.time() + LEASE_S)
        return True

    def _is_anothers(self, lease: dict[str, Any]) -> bool:
        outdone = self._beside_lockf and lease.get("lockf")
        return lease.get("token") != self._token and not outdone and self._is_alive(lease)

    def _is_alive(self, lease: dict[str, Any]) -> bool:
        if not lease:
            return False
        if lease.get("machine") == liveness.this_machine() and lease["pid"] == os.getpid():
            return lease["token"] in _IN_USE
        died = lease["host"] == socket.gethostname() and liveness.is_gone(lease["pid"])
        return bool(lease["until"] > time.time()) and not died

    def _is_ours(self) -> bool:
        return bool(self._read().get("token") == self._token)

    def _read(self) -> dict[str, Any]:
        study = self._storage.get_study_id_from_name(self._name)
        return dict(self._storage.get_study_system_attrs(study).get(LEASE_KEY, {}))

    def _write(self, until: float) -> None:
        lease: dict[str, Any] = {"token": self._token, "until": until, "lockf": self._beside_lockf}
        lease |= {
            "host": socket.gethostname(),
            "machine": liveness.this_machine(),
            "pid": os.getpid(),
        }
        study = self._storage.get_study_id_from_name(self._name)
        call_threads.stop_if_abandoned()
        self._storage.set_study_system_attr(study, LEASE_KEY, lease)
        self._renewed = time.time()
