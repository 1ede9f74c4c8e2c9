"""The driver's pool of Ray actors, which it reaches through a dispatcher."""

import os
import pickle
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from freshsweep import passwords
from freshsweep.config import Settings
from freshsweep.errors import FreshsweepError, Halted, Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.orchestrator.pool.devices import local_gpus, note_on
from freshsweep.orchestrator.pool.environment import TrialEnvironment, cluster_of
from freshsweep.orchestrator.pool.interface import Arrived, News
from freshsweep.orchestrator.pool.ray import embedded
from freshsweep.orchestrator.pool.ray.line import DispatcherLine
from freshsweep.orchestrator.pool.ray.protocol import (
    Dismiss,
    Heartbeat,
    Impossible,
    Mail,
    Open,
    Reshape,
    Want,
)
from freshsweep.system.machine import check_open_files
from freshsweep.system.stopwatch import Stopwatch
from freshsweep.trials.nesting import refuse_inside_a_trial
from freshsweep.wire.messages import (
    QUIET_WAIT_S,
    Down,
    EarlyTemplate,
    Event,
    Exclusive,
    Note,
    Order,
    Unlisted,
)
from freshsweep.wire.plan import Inherited, Plan
from freshsweep.wire.transfers import Transfer
from freshsweep.workers.files import staging
from freshsweep.workers.supervisor.handles import template_ahead

FROZEN_S = 15.0
_JOIN_PATIENCE_S = 60.0
_HEAD_PATIENCE_S = 15.0
_FALLEN_PATIENCE_S = 4.0
_MOST_RESTARTS = 3
_SILENT, _BARREN = "does not answer", "starts no supervisor"


class RayPool:
    """Making one refuses settings that this machine cannot meet, and starts nothing."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        refuse_inside_a_trial()
        check_open_files()
        self._address, self._runtime_env = cluster_of(settings)
        self.is_cluster = self._address is not None
        self._gpus = () if self.is_cluster else tuple(local_gpus(settings.gpus))
        ranks = settings.rank_count
        self._env = TrialEnvironment.of_driver(settings, ranks, local=not self.is_cluster)
        self._folder = folder
        self._cleanup = ExitStack()
        self._early_template: EarlyTemplate | None = None
        self._orders: dict[int, list[Order]] = {}
        self._unpolled: set[int] = set()
        self._supervisors: set[int] = set()
        self._arrivals: dict[int, Arrived] = {}
        self._exclusive: set[int] = set()
        self._wanted = -1
        self._line: DispatcherLine | None = None
        self._waits: Stopwatch[str] = Stopwatch()
        self._fallen: Stopwatch[int] = Stopwatch()
        self._next_id = self._restarts = 0

    def prepare(self) -> None:
        """Start the first template, which imports torch while the study opens and Ray starts."""
        if self.is_cluster or self._early_template:
            return
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            problem = f"The sweep's folder {self._folder} cannot be made: {error.strerror}"
            raise Refused(problem) from None
        ahead = template_ahead(self._env.on_node({}), SweepPaths(self._folder).import_log)
        self._early_template = self._cleanup.enter_context(ahead)

    def start(self, plan: Plan) -> None:
        if not isinstance(plan.objective, Inherited):
            self.prepare()
        self._request = Open(plan, self._env, passwords.known(), self._address)
        staging.settle(trials := SweepPaths(plan.dir).trials)
        self._cleanup.callback(staging.settle, trials)
        self._cleanup.callback(self._close_line)
        if self.is_cluster:
            request = replace(self._request, runtime_env=self._runtime_env)
            variables = {"RAY_NUM_REDIS_GET_RETRIES": "3", **os.environ}  # Else a bad token hangs.
            self._line = DispatcherLine(request, variables)
        else:
            self._start_embedded()

    def close(self) -> None:
        self._cleanup.close()

    def want(self, units: int) -> None:
        if units != self._wanted:
            self._wanted = units
            self._post(Want(units))

    def reshape(self, plan: Plan) -> None:
        self._request = replace(self._request, plan=plan)
        self._post(Reshape(plan))

    def send(self, supervisor: int, order: Order) -> None:
        self._orders.setdefault(supervisor, []).append(order)

    def transfer(self, order: Transfer) -> None:
        self._post(order)

    def dismiss(self, supervisor: int, shun: str | None = None) -> None:
        self._supervisors.discard(supervisor)
        self._arrivals.pop(supervisor, None)
        self._post(Dismiss(supervisor, shun))

    def wait(self) -> list[News]:
        assert self._line is not None
        # A supervisor's next poll starts only now, so that it can carry the answers to the last.
        for supervisor in (self._orders.keys() | self._unpolled) & self._supervisors:
            payload = pickle.dumps(self._orders.get(supervisor, []))
            self._post(Mail(supervisor, payload, poll=supervisor in self._unpolled))
        self._orders.clear()
        self._unpolled.clear()
        news = [item for message in self._line.wait() for item in self._unpack(*message)]
        if self.is_cluster:
            return news or self._watch_cluster(self._line)
        if found := next((event for _, event in news if isinstance(event, Unlisted)), None):
            return self._start_again_with(found)
        return news or self._watch_embedded(self._line)

    def _post(self, message: object) -> None:
        if self._line:
            self._line.channel.post(message)

    def _unpack(self, supervisor: int, message: Any) -> list[News]:
        assert self._line is not None
        if isinstance(message, Impossible):
            raise Refused(message.reason)
        self._line.has_joined = True
        if isinstance(message, Heartbeat) or not self.is_cluster:
            self._waits.restart(_SILENT)
        if isinstance(message, Heartbeat):
            return []
        if isinstance(message, Arrived) and message.is_known:
            is_wanted = supervisor in self._supervisors - self._exclusive
            return [News(supervisor, message)] * is_wanted
        if isinstance(message, Arrived):
            self._supervisors.add(supervisor)
            self._arrivals[supervisor] = message
            self._next_id, self._restarts = max(self._next_id, supervisor + 1), 0
            self._waits.restart(_BARREN)
        if isinstance(message, Arrived | Mail):
            self._unpolled.add(supervisor)
        events = pickle.loads(message.payload) if isinstance(message, Mail) else [message]
        return [News(supervisor, self._for_the_driver(supervisor, event)) for event in events]

    def _for_the_driver(self, supervisor: int, event: Event | Arrived) -> Event | Arrived:
        arrival = self._arrivals.get(supervisor)
        if arrival and isinstance(event, Exclusive):
            self._exclusive.add(supervisor)
            return replace(arrival, slots=1)
        if arrival and isinstance(event, Unlisted) and self.is_cluster:
            count = len(event.gpus)
            return Note(
                f"torch finds {count} GPU(s) on {arrival.node} that Ray does not offer, so trials"
                f" run on the CPU. Start the node with --num-gpus={count}, or set gpus: 0.",
                topic="unlisted GPUs",
            )
        return event

    def _start_again_with(self, found: Unlisted) -> list[News]:
        """A running Ray cannot be given more resources."""
        down = Down("It has no GPU.", is_planned=True)
        replaced = [News(supervisor, down) for supervisor in self._supervisors]
        self._gpus = found.gpus
        self._close_line()
        self._start_embedded()
        return [*replaced, News(-1, note_on(found))]

    def _watch_cluster(self, line: DispatcherLine) -> list[News]:
        self._waits.advance([_SILENT])
        ray = f"the Ray cluster at {self._address}"
        patience_s = _HEAD_PATIENCE_S if line.has_joined else _JOIN_PATIENCE_S
        if line.channel.at_end or self._waits.just_past(patience_s):
            raise self._give_up(line, ray)
        return [News(-1, Note(f"Waiting for {ray}."))] * len(self._waits.just_past(QUIET_WAIT_S))

    def _watch_embedded(self, line: DispatcherLine) -> list[News]:
        """It is ours, so it is replaced. The next gets longer, in case the machine is just slow."""
        is_barren = line.has_joined and self._wanted > 0 and not self._supervisors
        self._waits.advance([_SILENT, *[_BARREN] * is_barren])
        patience_s = (FROZEN_S if line.has_joined else 2 * FROZEN_S) * 2**self._restarts
        self._fallen.advance(() if self._supervisors else line.fallen_daemons())
        troubles = self._waits.just_past(patience_s)
        if line.channel.at_end or self._fallen.just_past(_FALLEN_PATIENCE_S):
            troubles = ["has died"]
        if not troubles:
            is_slow = self._waits.just_past(QUIET_WAIT_S)
            return [News(-1, Note("Waiting for the sweep's Ray to start."))] if is_slow else []
        if self._restarts >= _MOST_RESTARTS:
            raise self._give_up(line, "its Ray")
        self._restarts += 1
        lost = [News(supervisor, Down("It went with its Ray.")) for supervisor in self._supervisors]
        self._close_line(gently=False)
        self._start_embedded()
        return [News(-1, Note(f"The sweep's Ray {troubles[0]}, and is replaced.")), *lost]

    def _start_embedded(self) -> None:
        scratch, early = embedded.make_scratch(), self._early_template
        request = replace(
            self._request,
            scratch=scratch,
            gpus=self._gpus,
            early_template=early,
            first_id=self._next_id,
        )
        self._line = DispatcherLine(request, embedded.variables(scratch))
        self._wanted, self._supervisors, self._waits = -1, set(), Stopwatch()

    def _give_up(self, line: DispatcherLine, ray: str) -> FreshsweepError:
        words = line.last_words()
        self._close_line(gently=False)
        if not (line.has_joined or self._next_id):
            return Refused(f"The sweep cannot reach {ray}.\n{words}".strip())
        cause = "".join(words.partition("Traceback (")[1:])
        return Halted(f"The sweep has lost {ray}. Finished trials are stored.\n{cause}".strip())

    def _close_line(self, *, gently: bool = True) -> None:
        line, self._line = self._line, None
        if line:
            line.close(gently=gently)
