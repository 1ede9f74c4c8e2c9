"""How many workers to fork ahead of need, and whether they should start CUDA while they wait."""

import math
from dataclasses import dataclass

from freshsweep.wire.messages import Ended, Warm

_WARMING_S = {False: 1.0, True: 2.0}  # By whether cuDNN is started too.
_MOST_WARM = 4
_LONG_TRIAL_S = 60.0
_SPARE_BYTES = 1 << 30


@dataclass
class Spares:
    can_warm: bool
    """False for good once a trial has needed a cold worker, or the whole card."""
    _last: Ended | None = None
    _largest: int = 0

    def learn(self, ended: Ended) -> None:
        result, self._last = ended.result, ended
        self._largest = max(self._largest, result.measured.memory.gpu_peak_reserved_bytes or 0)
        if ended.void or result.cuda.configured or result.exhausted == "gpu":
            self.can_warm = False

    def wanted(self, width: int, room: int | None) -> tuple[int, Warm | None]:
        """For `width` trials at once, on a card with `room` bytes for this sweep."""
        result = self._last.result if self._last else None
        if not (
            self.can_warm and result and result.cuda.uuids and result.measured.duration_s and room
        ):
            return 1, None
        count = math.ceil(width * _WARMING_S[result.cuda.cudnn] / result.measured.duration_s)
        count = min(count, _MOST_WARM)
        needed = width * (self._largest + _SPARE_BYTES) + count * _SPARE_BYTES
        if result.measured.duration_s > _LONG_TRIAL_S or needed > room / 2:
            return 1, None
        return count, Warm(result.cuda.cudnn)
