"""The one line at a sweep's end that names a setting which would have helped."""

from dataclasses import dataclass

from freshsweep.prediction.observations import Figure
from freshsweep.wire.messages import Ended, Pulse
from freshsweep.wire.plan import Command, Plan

_CUDA_START_S = 0.35  # Part of a trial's own time, in a process that has not used CUDA before.
_FEWEST_TRIALS = 4
_MOSTLY_IDLE = 0.5
_MUCH = 0.3


@dataclass
class Usage:
    trials: int = 0
    total_s: float = 0.0
    starting_s: float = 0.0
    leaked: bool = False
    most_at_once: int = 1
    peak: int = 0
    room: int = 0
    pulses: int = 0
    utilization: float = 0.0

    def add_attempt(self, ended: Ended) -> None:
        result = ended.result
        duration = result.measured.duration_s or 0.0
        self.trials += 1
        self.total_s += duration + ended.overhead_s
        self.starting_s += ended.overhead_s + min(duration, _CUDA_START_S * bool(result.cuda.uuids))
        self.leaked |= result.left_something
        self.peak = max(self.peak, Figure.GPU_HELD.of(result.measured.memory) or 0)

    def add_pulse(self, pulse: Pulse) -> None:
        self.room = max(self.room, pulse.gpu_room_bytes or 0)
        if pulse.gpu_utilization is not None:
            self.pulses += 1
            self.utilization += (pulse.gpu_utilization - self.utilization) / self.pulses

    def hint(self, plan: Plan, cores: int = 0) -> str | None:
        """`cores` are those of the machine, if all trials ran on this one."""
        if self.trials < _FEWEST_TRIALS:
            return None
        hints, settings = [], plan.settings
        can_reuse = not (plan.ranks or isinstance(plan.objective, Command))
        alone = settings.per_gpu == 1 and settings.gpus in ("auto", 1) and plan.parts == 1
        if (
            alone
            and self.pulses
            and self.utilization < _MOSTLY_IDLE
            and 0 < 2 * self.peak < self.room
        ):
            also = " with a higher parallel" * (settings.parallel == 1)
            hints.append(
                f"the GPU was busy {self.utilization:.0%} of the time, and per_gpu=auto{also}"
                " would let trials share it"
            )
        if not self.peak and 2 * (used := self.most_at_once * settings.cpus) <= cores:
            hints.append(
                f"trials used {used} of {cores} cores, and cpus={cores // self.most_at_once}"
                " would give each more threads"
            )
        share = self.starting_s / max(self.total_s, 1e-9)
        if settings.isolation == "fresh" and can_reuse and not self.leaked and share > _MUCH:
            hints.append(
                f"{share:.0%} of the time went into starting and ending processes, and"
                " isolation=audited would reuse them"
            )
        return "; ".join(hints) + "." if hints else None
