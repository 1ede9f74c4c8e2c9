"""The user's code, loaded into this process and ready for trials."""

from __future__ import annotations

import ctypes
import multiprocessing
import random
import shutil
import sys
from dataclasses import dataclass
from multiprocessing.context import _default_context

import numpy as np
import torch

from freshsweep.audit.auditor import Auditor
from freshsweep.audit.probe import Effort
from freshsweep.errors import Refused
from freshsweep.trials.command.script import Script, resolve_python
from freshsweep.trials.forwarding import ForwardingStudy
from freshsweep.trials.function import importing, shipping
from freshsweep.wire.messages import Command, Plan, Shipped

_LIBC = ctypes.CDLL(None)


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    _LIBC.srand(ctypes.c_uint(seed))
    _LIBC.srand48(ctypes.c_long(seed))


def _check_program(argv: tuple[str, ...]) -> None:
    program = resolve_python(argv)[0]
    if "{" not in program and shutil.which(program) is None:
        raise Refused(f'The command cannot run: "{program}" is not found, or is not executable.')


@dataclass
class Program:
    study: ForwardingStudy
    objective: importing.Objective | None
    """None for a command."""
    warnings: list[str]
    auditor: Auditor | None = None

    @classmethod
    def load(cls, plan: Plan) -> Program:
        study = ForwardingStudy(plan)
        seed_generators(plan.seed)
        if not isinstance(plan.objective, Command):
            # Python 3.14's own default, a fork server, would import torch again in every trial.
            # Unlike `set_start_method`, this leaves the choice open for the user's code.
            vars(_default_context)["_default_context"] = multiprocessing.get_context("fork")
        with importing.sweeps_forbidden():
            if isinstance(plan.objective, Shipped):
                return cls(study, *shipping.unpack(plan.objective, study))
            if isinstance(plan.objective, Command):
                if script := Script.parse(plan.objective.argv):
                    script.preload()
                _check_program(plan.objective.argv)
                return cls(study, None, [])
            sys.argv[:] = [plan.objective.rpartition(":")[0]]
            return cls(study, importing.load(plan.objective, plan.root), [])

    def take_baseline(self, plan: Plan, *, in_template: bool) -> None:
        if plan.checking or (plan.settings.isolation == "audited" and not plan.ranks):
            effort = Effort.VOUCH
        else:
            effort = Effort.NAME if in_template else Effort.GLANCE
        if self.objective is not None:
            self.auditor = Auditor(self.objective, effort)
