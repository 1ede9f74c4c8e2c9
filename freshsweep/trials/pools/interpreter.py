"""A sibling's job: to do what `python -c` or `python -m` would, with the given descriptors."""

import builtins
import fcntl
import importlib.util
import os
import signal
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, ModuleType

from freshsweep.trials.pools import adoption, inheritance
from freshsweep.trials.siblings import JobInput


@dataclass(frozen=True)
class NewInterpreter:
    argv: tuple[str, ...]
    entry: tuple[str, ...]
    """The end of `argv`, from -c or -m on."""
    env: dict[str, str]
    folder: str
    descriptors: tuple[int, ...]
    """Their numbers are in `argv` and in pickles, so each must keep its own."""
    parent: int
    cpus: Collection[int]
    blocked: Collection[int]
    ignored: Collection[int]

    def __call__(self, job_input: JobInput) -> int:
        signal.pthread_sigmask(signal.SIG_SETMASK, self.blocked)
        for number in self.ignored:
            signal.signal(number, signal.SIG_IGN)
        os.sched_setaffinity(0, self.cpus)
        os.chdir(self.folder)
        if not self._place_descriptors(job_input.descriptors):
            os.execve(sys.executable, self.argv, self.env)
        for name in os.environ.keys() - self.env.keys():
            del os.environ[name]
        os.environ.update(self.env)
        adoption.become_child_of(self.parent)
        inheritance.limit_threads()
        inheritance.renew_generators()
        try:
            main = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__main__")
            exec(self._prepare(main), vars(main))
        except SystemExit as request:
            if request.code is None or isinstance(request.code, int):
                return (request.code or 0) & 0xFF
            print(request.code, file=sys.stderr)
            return 1
        return 0

    def _place_descriptors(self, received: list[int]) -> bool:
        """False if one takes the place of a file that this process still counts on."""
        above = max(self.descriptors) + 1
        moved = [fcntl.fcntl(one, fcntl.F_DUPFD_CLOEXEC, above) for one in received]
        for one in received:
            os.close(one)
        is_harmless = True
        for source, number in zip(moved, self.descriptors, strict=True):
            with suppress(OSError):  # The number is free.
                is_harmless &= number <= 2 or os.path.sameopenfile(source, number)
            os.dup2(source, number)
            os.close(source)
        return is_harmless

    def _prepare(self, main: ModuleType) -> CodeType:
        option, target, *arguments = self.entry
        vars(main)["__builtins__"] = builtins
        sys.argv[:], sys.orig_argv[:] = [option, *arguments], self.argv
        if option == "-c":
            return compile(target, "<string>", "exec", dont_inherit=True)
        # Not through runpy, which warns if the template has imported the module.
        spec = importlib.util.find_spec(target)
        if spec is None or spec.origin is None or spec.submodule_search_locations is not None:
            os.execve(sys.executable, self.argv, self.env)
        main.__spec__, main.__loader__, main.__package__ = spec, spec.loader, spec.parent
        main.__file__ = sys.argv[0] = spec.origin
        code: CodeType = spec.loader.get_code(target)  # type: ignore[union-attr]
        return code
