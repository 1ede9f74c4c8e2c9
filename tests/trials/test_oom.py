import runpy
import traceback

import pytest

from freshsweep.trials.oom import exhausted_by, exhausted_in_output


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


@pytest.mark.parametrize(
    ("handler", "exhausted"),
    [
        ("raise", "gpu"),
        ("raise ValueError('batch too large')", "gpu"),
        ("raise ValueError('batch too large') from None", "gpu"),
        ("raise ValueError('batch too large') from error", "gpu"),
        ("prnit('retrying')", None),
        ("{}['smaller']", None),
        ("json.loads('{')", None),
        ("assert False", None),
    ],
)
def test_a_mistake_in_the_handler_of_an_oom_is_no_oom(tmp_path, handler, exhausted):
    script = tmp_path / "train.py"
    script.write_text(
        "import json\ntry:\n    raise RuntimeError('CUDA out of memory.')\n"
        f"except RuntimeError as error:\n    {handler}\n"
    )
    with pytest.raises(Exception) as raised:
        runpy.run_path(str(script))
    assert exhausted_by(raised.value) == exhausted
    if "None" not in handler:  # That leaves no trace in the output.
        printed = "".join(traceback.format_exception(raised.value.with_traceback(own(raised))))
        assert exhausted_in_output(printed) == exhausted


def own(raised):
    """Python would print no frames of the test."""
    frames = raised.tb
    while not frames.tb_frame.f_code.co_filename.endswith("train.py"):
        frames = frames.tb_next
    return frames
