"""How many workers to fork ahead of need, and what they should do while they wait."""

import math
from dataclasses import dataclass, replace

from freshsweep.wire.messages import Ended
from freshsweep.wire.node_messages import Loaded, Warm

_WARMING_S = {False: 1.0, True: 2.0}  # By whether kernels are loaded too.
_TRAINING_S = 1.0  # A shorter trial launches few kernels, and would wait for the others.
_MOST_WARM = 4
_MOST_IMPORTING = 16
_LONG_TRIAL_S = 60.0
_NEGLIGIBLE = 0.02  # Of a trial's time.
_SHORTEST_TRIAL_S = 0.1
_SPARE_BYTES = 1 << 30


@dataclass(frozen=True)
class Room:
    """What spares could use."""

    gpu_bytes: int | None
    """The card's memory, less what other people's processes hold."""
    host_bytes: int
    cpus: int


@dataclass
class Spares:
    can_warm: bool
    """False for good once a trial has needed a cold worker, or the whole card."""
    can_import: bool = False
    """Whether workers import the user's code themselves, and may do so beside a running trial."""
    is_exclusive: bool = False
    """The GPU takes one process at a time, so no spare may use it."""
    _last: Ended | None = None
    _loaded: Loaded | None = None
    _largest: int = 0

    def learn(self, ended: Ended) -> None:
        result, self._last = ended.result, self._last if ended.clashed else ended
        memory = result.measured.memory
        peak = memory.gpu_peak_reserved_bytes or memory.gpu_peak_process_bytes or 0
        self._largest = max(self._largest, peak)
        if (
            (ended.void and not ended.clashed)
            or result.cuda.configured
            or result.exhausted == "gpu"
        ):
            self.can_warm = False
        if result.exhausted == "host" or (result.exhausted == "gpu" and self.imports_on_gpu):
            self.can_import = False

    def loaded(self, news: Loaded) -> None:
        self._loaded = news
        self.can_import &= news.may_be_ahead

    @property
    def imports_on_gpu(self) -> bool:
        return self._loaded is not None and self._loaded.gpu_bytes is not None

    def wanted(self, width: int, room: Room) -> tuple[int, Warm | None]:
        """For `width` trials at once."""
        result = self._last.result if self._last else None
        if not (result and (trial_s := result.measured.duration_s)):
            return 1, None
        if self.is_exclusive and self.imports_on_gpu:
            return 1, None
        can_warm = self.can_warm and not self.is_exclusive
        cuda = can_warm and bool(result.cuda.uuids) and trial_s <= _LONG_TRIAL_S
        warm = Warm(result.cuda.cudnn, kernels=result.cuda.cudnn or trial_s >= _TRAINING_S)
        warming_s = _WARMING_S[warm.kernels] if cuda else 0.0
        if count := self._importing(width, room, trial_s, warming_s):
            cuda = cuda and self._fitting(width, room, _SPARE_BYTES) >= count
            cpu_s = self._loaded.cpu_s if self._loaded else 0.0
            hurried = width * cpu_s > trial_s * room.cpus / 2
            return count, replace(warm, cuda=cuda, load=True, hurried=hurried)
        count = min(math.ceil(width * warming_s / trial_s), _MOST_WARM * math.ceil(width / 4))
        # The user's import may configure CUDA, or start it.
        if self._loaded or not 0 < count <= self._fitting(width, room, _SPARE_BYTES):
            return 1, None
        return count, warm

    def _importing(self, width: int, room: Room, trial_s: float, warming_s: float) -> int:
        """How many spares should import the user's code."""
        cost = self._loaded
        if not (self.can_import and cost) or cost.seconds + warming_s < trial_s * _NEGLIGIBLE:
            return 0
        limits = [
            math.ceil(width * (cost.seconds + warming_s) / max(trial_s, _SHORTEST_TRIAL_S)) + 1,
            _MOST_IMPORTING,
            max(1, int(room.cpus * cost.seconds / max(cost.cpu_s, 1e-3))),
            room.host_bytes // 4 // max(cost.host_bytes, 1),
        ]
        if cost.gpu_bytes is not None:
            limits.append(self._fitting(width, room, _SPARE_BYTES + cost.gpu_bytes))
        return min(limits)

    def _fitting(self, width: int, room: Room, each: int) -> int:
        """Spares and trials together take half of the card at most."""
        free = (room.gpu_bytes or 0) // 2 - width * (self._largest + _SPARE_BYTES)
        return max(0, free // each)
