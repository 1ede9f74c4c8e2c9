"""The place of one call's result in the node's store."""

import fcntl
import os
import sys
from collections import UserList
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import xxhash

from freshsweep.errors import FreshsweepError
from freshsweep.system import node_store
from freshsweep.trials.caching import mapped


class WatchedArguments(UserList[str]):
    """A sibling's `sys.argv`. A function that parses it depends on the trial's parameters."""

    def __init__(self, words: tuple[str, ...]) -> None:
        self.words, self.was_read = list(words), False

    @property
    def data(self) -> list[str]:  # type: ignore[override]
        self.was_read = True
        return self.words

    def __getitem__(self, index: Any) -> Any:
        return self.words[0] if index == 0 else self.data[index]

    def __add__(self, other: Any) -> Any:
        return self.data + list(other)

    def __radd__(self, other: Any) -> Any:
        return list(other) + self.data

    def copy(self) -> Any:
        return self.data.copy()


def command_line() -> tuple[str, ...]:
    return tuple(sys.argv.words if isinstance(sys.argv, WatchedArguments) else sys.argv)


@dataclass(frozen=True)
class StoreEntry:
    path: str
    name: str
    """The function's."""
    argv: tuple[str, ...] | None
    """The command line of the script that asks."""

    @property
    def _for_argv(self) -> str:
        return f"{self.path}-{xxhash.xxh3_128_hexdigest(ascii(self.argv).encode())}"

    def exists(self) -> bool:
        return os.path.exists(self.path) or os.path.exists(self._for_argv)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The kernel takes the lock from a holder that is killed."""
        with self._explaining():
            lock = os.open(f"{self.path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # Another thread may have forked meanwhile.
            os.close(lock)

    def read(self, given: mapped.Given) -> Any:
        path = self.path if os.path.exists(self.path) else self._for_argv
        if path != self.path and isinstance(sys.argv, WatchedArguments):
            sys.argv.was_read = True  # The cached function that asks depends on it in turn.
        node_store.check_own(os.path.dirname(path))
        with open(path, "rb") as file:
            return mapped.read(file, given)

    def write(self, value: object, given: mapped.Given) -> None:
        """Whole or not at all."""
        read_argv = isinstance(sys.argv, WatchedArguments) and sys.argv.was_read
        part = f"{self.path}.{os.getpid()}"
        try:
            with self._explaining(), open(part, "wb") as file:
                mapped.write(file, value, given)
            os.rename(part, self._for_argv if read_argv else self.path)
        finally:
            with suppress(OSError):
                os.unlink(part)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        result = f"The result of the cached function {self.name}"
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise FreshsweepError(
                    f"{result} cannot be stored in {os.path.dirname(self.path)}: {error.strerror}."
                    " Set TMPDIR to a folder with enough room on a disk of this node."
                ) from None
            raise FreshsweepError(
                f"{result} cannot be pickled: {error}. Return data, and create that object from it"
                " in the trial."
            ) from error
