import pytest

from freshsweep.trials.oom import exhausted_by


@pytest.mark.parametrize(
    ("error", "exhausted"),
    [
        (RuntimeError("CUDA error: out of memory"), "gpu"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"), "gpu"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"), "gpu"),
        (RuntimeError("CUDA driver error: out of memory"), "gpu"),
        (ExceptionGroup("ranks", [ValueError(), RuntimeError("CUDA out of memory.")]), "gpu"),
        (MemoryError(), "host"),
        (OSError(12, "Cannot allocate memory"), "host"),
        (RuntimeError("CUDA error: device-side assert triggered"), None),
        (ValueError("the memory bank is out of range"), None),
    ],
)
def test_out_of_memory_is_known_in_its_many_forms(error, exhausted):
    assert exhausted_by(error) == exhausted
