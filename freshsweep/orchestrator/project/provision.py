"""Finding out what a node can see, and sending it the rest."""

import uuid
from collections.abc import Callable

from freshsweep.errors import Refused
from freshsweep.wire.plan import Plan
from freshsweep.wire.relocation import Sight
from freshsweep.workers.files.project_copy import ProjectCopy


class Provision:
    """It lives in the dispatcher."""

    def __init__(self, plan: Plan, tell: Callable[[object], None]) -> None:
        self._plan, self._tell = plan, tell

    def provide(self, node: str, copy: ProjectCopy) -> Sight:
        """On a thread of its own for each new supervisor. `Refused` rules the node out."""
        witness = self._plan.dir / f".shared-{uuid.uuid4().hex[:8]}"
        witness.touch()
        try:
            sight = Sight(*copy.sees([str(self._plan.root), str(witness)]))
        finally:
            witness.unlink()
        if not sight.project:
            raise Refused(f"it cannot see {self._plan.root}")
        return sight
