"""The Ray actor around a supervisor."""

from __future__ import annotations

from typing import Any

import ray

from freshsweep.orchestrator.pool.ray.slices import SLICES


def actor_class() -> Any:
    """Made in a function so that it travels by value: it must start where freshsweep is missing."""

    class FreshsweepSupervisor:
        _supervisor: Any = None
        project: Any = None

        def inspect(self, package_parent: str) -> tuple[str, dict[str, str] | str]:
            """The node's id, and its package versions or what rules it out."""
            import importlib.util
            import sys

            node = ray.get_runtime_context().get_node_id()
            if importlib.util.find_spec("freshsweep") is None:
                sys.path.append(package_parent)
            try:
                from freshsweep.orchestrator.pool.ray import gpu_ids
                from freshsweep.system.user_code import versions

                return node, gpu_ids.objection() or versions()
            except Exception as error:
                return node, f"it cannot import freshsweep ({error})"

        def prepare(self, payload: bytes, node: str) -> tuple[str, ...]:
            import os
            import pickle

            from freshsweep.orchestrator.pool.ray import gpu_ids
            from freshsweep.system import procfs
            from freshsweep.wire.messages import Launch
            from freshsweep.workers.files.project_copy import ProjectCopy
            from freshsweep.workers.files.trial_folders import TrialFolders

            # Ray offers its actors to the kernel's OOM kill first. The raylet has the usual score.
            procfs.set_oom_score(procfs.oom_score(os.getppid()))
            plan, env, declared, early_template, passwords = pickle.loads(payload)
            gpus, variables = gpu_ids.assigned(declared), env.on_node(gpu_ids.node_variables())
            address = ray.util.get_node_ip_address()
            launch = Launch(plan, variables, node, gpus, early_template, passwords, address)
            self.project, self.folders = ProjectCopy(launch), TrialFolders(launch)
            return gpus

        @ray.method(concurrency_group="files", num_returns=SLICES)
        def files(self, name: str, *call: bytes) -> list[bytes]:
            import pickle

            from freshsweep.orchestrator.pool.ray.slices import sliced

            try:
                answer: tuple[Any, ...] = pickle.loads(b"".join(call))(getattr(self, name)), None
            except Exception as error:
                answer = None, error
            return sliced(pickle.dumps(answer))

        def launch(self, sight: Any) -> None:
            from freshsweep.workers.supervisor.loop import Supervisor

            self._supervisor = Supervisor(
                self.folders.adopt(self.project.moved(sight), sight), self.folders
            )

        def send(self, orders: bytes) -> None:
            import pickle

            self._supervisor.mailbox.send(pickle.loads(orders))

        def exchange(self, orders: bytes) -> bytes:
            import pickle

            return pickle.dumps(self._supervisor.mailbox.exchange(pickle.loads(orders)))

        def close(self) -> None:
            for held in filter(None, (self._supervisor, self.project)):
                held.close()

    options: dict[str, Any] = {"max_concurrency": 2, "enable_task_events": False}
    options["concurrency_groups"] = {"files": 4}  # No transfer holds up the mail.
    return ray.remote(**options)(FreshsweepSupervisor)
