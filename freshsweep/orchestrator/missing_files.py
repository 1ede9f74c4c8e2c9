"""Why a trial did not find a file: it lies elsewhere, or the trial's node was not sent it."""

from dataclasses import replace

from freshsweep.orchestrator.folder.misplaced import Misplaced
from freshsweep.orchestrator.project.absences import Absences
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.state import SupervisorState
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.plan import Plan


class MissingFiles:
    def __init__(self, run: Run, plan: Plan) -> None:
        self.absences = Absences(plan, run.source)
        self._run, self._misplaced = run, Misplaced(plan, run.source)

    def explained(self, result: Result, supervisor: SupervisorState) -> Result:
        """What was not sent is said in the error itself, so that the record keeps it."""
        if (failure := result.failure) and (why := self._absence(str(failure), supervisor)):
            self._run.warn_once(why)
            return replace(result, failure=replace(failure, message=f"{failure.message}\n{why}"))
        return result

    def with_advice(self, reason: str, supervisor: SupervisorState | None = None) -> str:
        """For an objective that cannot be started."""
        why = self._absence(reason, supervisor)
        return self._misplaced.explained(f"{reason}\n{why}" if why else reason)

    def finished(self, result: Result) -> None:
        if result.outcome == "error" and (hint := self._misplaced.hint(str(result.failure))):
            self._run.note(hint)

    def _absence(self, error: str, supervisor: SupervisorState | None) -> str | None:
        return self.absences.explain(error) if supervisor and not supervisor.sight.project else None
