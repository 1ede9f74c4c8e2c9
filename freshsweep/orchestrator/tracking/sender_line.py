"""One sender's process, as the driver holds it. Nothing here waits for it."""

import socket
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress

import psutil

from freshsweep.orchestrator.tracking.deliveries import Assignment
from freshsweep.system import processes
from freshsweep.wire.channel import Channel

_SENDER = "freshsweep.orchestrator.tracking.sender"
_DEFAULTS = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
_NEEDED = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
"""A request to create a run must not be repeated blindly."""
_OF_ANOTHER_RUN = frozenset(
    {"MLFLOW_RUN_ID", "WANDB_SERVICE", "WANDB_LAUNCH"}
    | {f"WANDB_{word}" for word in ("RUN_ID", "NAME", "RESUME", "RESUME_FROM", "FORK_FROM")}
    | {"WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH"}
)


class SenderLine:
    def __init__(self, assignment: Assignment, variables: Mapping[str, str]) -> None:
        usual = {name: value for name, value in variables.items() if name not in _OF_ANOTHER_RUN}
        scratch = tempfile.mkdtemp(prefix="freshsweep-")
        ours, theirs = socket.socketpair()
        with theirs:
            self._keeper = processes.start_kept(
                _SENDER,
                theirs.fileno(),
                env=_DEFAULTS | usual | _NEEDED | {"TMPDIR": scratch},
                output=subprocess.DEVNULL,
                scratch=scratch,
            )
        self.channel = Channel(ours)
        self.channel.post(assignment)

    def cpu_seconds(self) -> float:
        """With those of what its library has started."""
        seconds = 0.0
        for pid in (self._keeper.pid, *processes.descendants(self._keeper.pid)):
            with suppress(psutil.Error):
                seconds += sum(psutil.Process(pid).cpu_times()[:4])
        return seconds

    def close(self) -> None:
        self.channel.close()
        processes.stop_kept(self._keeper)
