"""One supervisor on a thread of this process, for the commands that need no Ray."""

import socket
from dataclasses import replace

from freshsweep import passwords
from freshsweep.config import Settings
from freshsweep.orchestrator.pool.devices import local_gpus, note_on
from freshsweep.orchestrator.pool.environment import TrialEnvironment
from freshsweep.orchestrator.pool.interface import Arrived, News
from freshsweep.wire.messages import Down, Launch, Order, Unlisted
from freshsweep.wire.plan import Plan
from freshsweep.wire.transfers import Transfer
from freshsweep.workers.supervisor.loop import Supervisor


class LocalPool:
    is_cluster = False

    def __init__(self, settings: Settings) -> None:
        self._env = TrialEnvironment.of_driver(settings, settings.rank_count, local=True)
        self._supervisor: Supervisor | None = None
        self._id = 0

    def start(self, plan: Plan) -> None:
        count = 1 if plan.settings.gpus == "auto" else plan.settings.gpus
        gpus = tuple(local_gpus(plan.settings.gpus)[:count])
        env = self._env.on_node({})
        self._launch = Launch(plan, env, socket.gethostname(), gpus, passwords=passwords.known())

    def close(self) -> None:
        self.dismiss(self._id)

    def want(self, units: int) -> None:
        pass

    def reshape(self, plan: Plan) -> None:
        pass

    def send(self, supervisor: int, order: Order) -> None:
        if self._supervisor and supervisor == self._id:
            self._supervisor.mailbox.send([order])

    def transfer(self, order: Transfer) -> None:
        pass

    def dismiss(self, supervisor: int, shun: str | None = None) -> None:
        if self._supervisor:
            self._supervisor.close()
        self._supervisor, self._id = None, self._id + 1

    def wait(self) -> list[News]:
        if self._supervisor is None:
            self._supervisor = Supervisor(self._launch)
            return [News(self._id, Arrived(self._launch.node, self._launch.gpus, 1))]
        events = self._supervisor.mailbox.exchange([])
        if found := next((event for event in events if isinstance(event, Unlisted)), None):
            self._launch = replace(self._launch, gpus=found.gpus[:1])
            replaced = News(self._id, Down("It has no GPU.", is_planned=True))
            self.dismiss(self._id)
            return [replaced, News(-1, note_on(found))]
        return [News(self._id, event) for event in events]
