"""One supervisor on a thread of this process, for the commands that need no Ray."""

import socket

from freshsweep import passwords
from freshsweep.config import Settings
from freshsweep.orchestrator.pool.environment import TrialEnvironment
from freshsweep.orchestrator.pool.interface import Arrived, News
from freshsweep.system.machine import local_gpus
from freshsweep.wire.messages import Launch, Order, Plan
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

    def send(self, supervisor: int, order: Order) -> None:
        if self._supervisor and supervisor == self._id:
            self._supervisor.mailbox.send([order])

    def dismiss(self, supervisor: int, shun: str | None = None) -> None:
        if self._supervisor:
            self._supervisor.close()
        self._supervisor, self._id = None, self._id + 1

    def wait(self) -> list[News]:
        if self._supervisor is None:
            self._supervisor = Supervisor(self._launch)
            return [News(self._id, Arrived(self._launch.node, self._launch.gpus, 1))]
        return [News(self._id, event) for event in self._supervisor.mailbox.exchange([])]
