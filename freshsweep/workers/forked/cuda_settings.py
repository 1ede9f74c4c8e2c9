"""A trial's settings of CUDA: the variables that it changes, and the cap on its memory."""

import os
import re

import torch

from freshsweep.system import nvml
from freshsweep.system.doubts import Doubts
from freshsweep.system.exclusive import says_gpu_is_taken
from freshsweep.trials.oom import exhausted_by

_READ_AS_CUDA_STARTS = re.compile(
    r"CUDA_|CUBLAS|CUDNN|NVIDIA_|PYTORCH_\w*(ALLOC|CUDA|HIP)|TORCH_CU|HIP_|HSA_|ROCR_"
)
_NO_CAP = "gpu_memory is enforced only by polling, because torch's allocator takes no limit"


def cuda_variables() -> dict[str, str]:
    names = filter(_READ_AS_CUDA_STARTS.match, os.environ)
    return {name: os.environ[name] for name in names if name != "CUDA_MODULE_LOADING"}


def configured_cuda(before: dict[str, str]) -> bool:
    changed = {name for name, _ in before.items() ^ cuda_variables().items()}
    # Lightning sets the order in every trial, and cards of one model have only one.
    return bool(changed) and not (changed == {"CUDA_DEVICE_ORDER"} and nvml.cards_are_alike())


def cap_gpu_memory(limit: int | None, doubts: Doubts) -> None:
    if limit is not None and torch.cuda.is_available():
        for index in range(torch.cuda.device_count()):
            total = torch.cuda.get_device_properties(index).total_memory
            try:
                torch.cuda.set_per_process_memory_fraction(min(1.0, limit / total), index)
            except Exception as error:
                if exhausted_by(error) or says_gpu_is_taken(str(error)):  # It starts the context.
                    raise
                doubts.add(_NO_CAP, error)
