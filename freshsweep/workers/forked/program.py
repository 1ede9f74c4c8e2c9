"""The user's code, loaded into this process and ready for trials."""

from __future__ import annotations

import multiprocessing
import pkgutil
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.context import _default_context

import optuna
import torch

from freshsweep.audit.auditor import Auditor
from freshsweep.audit.probe import Audit, Effort
from freshsweep.errors import Refused
from freshsweep.trials.command.interpreters import launcher_warnings
from freshsweep.trials.command.script import Script, resolve_python
from freshsweep.trials.forwarding import ForwardingStudy
from freshsweep.trials.function import importing, inherited
from freshsweep.trials.seeding import seed_generators
from freshsweep.trials.shipping import parcel
from freshsweep.trials.step_gauge import GROWTH_SEARCH
from freshsweep.wire.plan import Command, Inherited, Plan, Shipped

# An audit that takes longer than a new process would is not worth finishing.
_CPU_AUDIT_S = 0.25
_GPU_AUDIT_S = 1.0
_UNHURRIED_AUDIT_S = 600.0
_OUT_OF_TIME = "The audit is incomplete, because it would take longer than starting a new worker."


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
        with suppress(Exception):  # A trial whose memory rises then has nothing to import.
            pkgutil.resolve_name(GROWTH_SEARCH)
        seed_generators(plan.seed)
        if not isinstance(plan.objective, Command):
            # Python 3.14's own default, a fork server, would import torch again in every trial.
            # Unlike `set_start_method`, this leaves the choice open for the user's code.
            vars(_default_context)["_default_context"] = multiprocessing.get_context("fork")
        with importing.sweeps_forbidden():
            if isinstance(plan.objective, Inherited):
                return cls(*inherited.take(plan), [])
            if isinstance(plan.objective, Shipped):
                return cls(study, *parcel.unpack(plan.objective, study))
            if isinstance(plan.objective, Command):
                if script := Script.parse(plan.objective.argv):
                    script.preload()
                _check_program(plan.objective.argv)
                return cls(study, None, launcher_warnings(plan.objective.argv[0]))
            assert isinstance(plan.objective, str)
            sys.argv[:] = [plan.objective.rpartition(":")[0]]
            return cls(study, importing.load(plan.objective, plan.root), [])

    def take_baseline(self, plan: Plan, effort: Effort) -> None:
        """`effort` is for a worker that exits after its trial. Any other needs a full baseline."""
        if plan.checking or (plan.settings.isolation == "audited" and not plan.ranks):
            effort = Effort.VOUCH
        if self.objective is not None:
            is_a_librarys = plan.runs_a_librarys_objective
            self.auditor = Auditor(self.objective, effort, is_a_librarys=is_a_librarys)

    def call(self, trial: optuna.Trial) -> object:
        assert self.objective is not None
        return self.objective(trial)

    def audit(self, plan: Plan, will_reuse: bool, import_s: float) -> Audit:
        """`import_s` is what a new worker would spend on importing the objective."""
        assert self.auditor is not None
        budget = import_s + (_GPU_AUDIT_S if torch.cuda.is_initialized() else _CPU_AUDIT_S)
        if plan.checking:
            budget = _UNHURRIED_AUDIT_S
        audit = self.auditor.audit(budget, will_reuse=will_reuse, is_rank=bool(plan.ranks))
        if will_reuse:
            for doubt in [*audit.doubts, _OUT_OF_TIME] if audit.out_of_time else audit.doubts:
                print(f"freshsweep: {doubt}", file=sys.__stderr__)
        return audit
