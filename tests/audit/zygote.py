"""A stand-in for the template: imports the cases once, and forks a worker for each request.

Run as a program, it reads one JSON request a line and answers each with one line.
"""

from __future__ import annotations

import functools
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from freshsweep.model.record import Finding

_HERE = Path(__file__).parent
_CPU_LIMIT_S = 200


@dataclass(frozen=True)
class Trial:
    value: float
    findings: list[Finding]
    doubt: str | None

    @property
    def clean(self) -> bool:
        return not self.findings and self.doubt is None

    def at(self, where: str) -> Finding:
        found = [finding for finding in self.findings if finding.where == where]
        assert found, f"No finding at {where}: {self}"
        return found[0]


class Zygote:
    """The tests' end. A case is named `module.function`; the first module has the objective."""

    def __init__(self, *modules: str, late: bool = False) -> None:
        path = os.pathsep.join(map(str, (_HERE, _HERE.parent / "cases")))
        path = os.pathsep.join([path, *filter(None, [os.environ.get("PYTHONPATH")])])
        self._process = subprocess.Popen(
            [sys.executable, __file__, str(int(late)), *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"},
        )

    def run(
        self,
        *cases: str,
        will_reuse: bool = True,
        budget_s: float = 60,
        seed: int = 0,
        effort: str | None = None,
    ) -> list[Trial]:
        """Runs the cases in one new worker, which takes its own baseline if given `effort`."""
        assert self._process.stdin and self._process.stdout
        print(
            json.dumps([effort, cases, will_reuse, budget_s, seed]),
            file=self._process.stdin,
            flush=True,
        )
        answer = json.loads(self._process.stdout.readline())
        assert isinstance(answer, list), answer
        return [
            Trial(value, [Finding(**finding) for finding in findings], doubt)
            for value, findings, doubt in answer
        ]

    def __enter__(self) -> Zygote:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


def _work(auditor: Any, cases: list[str], will_reuse: bool, budget_s: float, seed: int) -> Any:
    import optuna

    from freshsweep.measure.meter import release_caches
    from freshsweep.workers.forked import exiting
    from freshsweep.workers.forked.program import seed_generators

    exiting.disown_exit_handlers()
    auditor.after_fork()
    answers = []
    for case in cases:
        module, _, name = case.partition(".")
        seed_generators(seed)
        value = getattr(sys.modules[module], name)(optuna.trial.FixedTrial({"lr": 1e-3}))
        release_caches()
        audit = auditor.audit(budget_s, will_reuse=will_reuse)
        answers.append((value, [found.model_dump() for found in audit.findings], audit.doubt))
    return answers


def _in_child(job: Callable[[], Any]) -> str:
    import resource

    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.setpgid(0, 0)
            resource.setrlimit(resource.RLIMIT_CPU, (_CPU_LIMIT_S, _CPU_LIMIT_S))
            answer = job()
        except BaseException:
            answer = traceback.format_exc()
        os.write(writer, json.dumps(answer).encode() + b"\n")
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        line = pipe.readline()
    os.killpg(pid, signal.SIGKILL)  # With the children that a case left. It isn't reaped yet.
    status = os.waitpid(pid, 0)[1]
    return line or json.dumps(f"The worker died with status {status}.") + "\n"


def main(late: str, *modules: str) -> None:
    import torch._dynamo  # noqa: F401

    from freshsweep.audit.auditor import Auditor
    from freshsweep.audit.probe import Effort
    from freshsweep.workers.forked import (
        warmup,
    )

    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    warmup.import_what_trials_need()

    def baseline(effort: str | None) -> Auditor:
        first, *_ = [importlib.import_module(module) for module in modules]
        return Auditor(getattr(first, "OBJECTIVE", print), effort=Effort[effort or "VOUCH"])

    auditor = None if int(late) else baseline(None)
    gc.collect()
    gc.freeze()

    def work(effort: str | None, *order: Any) -> Any:
        return _work(baseline(effort) if effort or not auditor else auditor, *order)

    for request in map(json.loads, requests):
        answers.write(_in_child(functools.partial(work, *request)))
        answers.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
