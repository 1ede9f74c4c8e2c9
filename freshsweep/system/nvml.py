"""What nvidia-smi shows. Every answer is empty or None where NVML has none."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pynvml


@dataclass(frozen=True)
class Card:
    uuid: str
    handle: Any

    def memory(self) -> tuple[int, int] | None:
        """Free and total bytes."""
        with suppress(pynvml.NVMLError):
            info = pynvml.nvmlDeviceGetMemoryInfo(self.handle)
            return int(info.free), int(info.total)
        return None

    def processes(self) -> dict[int, int]:
        """Bytes by pid. In a container the pids may be the host's, or missing."""
        with suppress(pynvml.NVMLError):
            listed = pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle)
            return {p.pid: p.usedGpuMemory for p in listed if p.usedGpuMemory}
        return {}

    def utilization(self) -> float | None:
        """The share of the last moment in which a kernel ran."""
        with suppress(pynvml.NVMLError):
            return float(pynvml.nvmlDeviceGetUtilizationRates(self.handle).gpu) / 100
        return None


def all_cards() -> list[Card]:
    """Every card of this machine, in PCI order, whatever CUDA_VISIBLE_DEVICES says."""
    cards = []
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                cards.append(Card(pynvml.nvmlDeviceGetUUID(handle), handle))
    return cards


def cards_are_alike() -> bool:
    with suppress(pynvml.NVMLError):
        return len({pynvml.nvmlDeviceGetName(card.handle) for card in all_cards()}) == 1
    return False


def card_by_uuid(uuid: str) -> Card | None:
    """CUDA and NVML number the cards differently; only the UUID names the same one in both."""
    wanted = uuid.removeprefix("GPU-")
    return next((c for c in all_cards() if c.uuid.removeprefix("GPU-").startswith(wanted)), None)


def visible_devices() -> list[str]:
    """The entries of CUDA_VISIBLE_DEVICES that this process may use."""
    count = len(all_cards())
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return [str(index) for index in range(count)]
    devices = []
    for entry in map(str.strip, listed.split(",") if count else []):
        if not (entry.startswith(("GPU-", "MIG-")) or (entry.isdigit() and int(entry) < count)):
            break  # CUDA ignores everything from the first entry that names no card.
        devices.append(entry)
    return devices
