"""Work that every trial would repeat, done before it is on the sweep's clock."""

import sys
from contextlib import suppress

import torch
from torch.nn import functional, grad

from freshsweep.system.doubts import Doubts
from freshsweep.system.processes import import_quickly

_COLD = "Trials start more slowly, because a part of the warm-up failed"
_COMPILER_KEYS = (
    ("torch._inductor.codecache", "torch_key"),
    ("triton.runtime.cache", "triton_key"),
    ("triton.compiler.compiler", "triton_key"),
)


def import_what_trials_need(doubts: Doubts) -> None:
    """What the first optimizer would import, taking seconds in every trial."""
    with doubts.on_failure(_COLD):
        import_quickly("torch._dynamo")
    with doubts.on_failure(_COLD), suppress(ImportError):  # Only newer versions have it.
        import_quickly("torch.profiler._cupti_monitor")


def hash_compilers() -> None:
    """The keys of Inductor's and Triton's disk caches, which depend on the installation alone."""
    for module, function in _COMPILER_KEYS:
        with suppress(Exception):  # The trial does it itself, then.
            getattr(sys.modules[module], function)()


def renew_thread_pool() -> None:
    """torch does so at its first use after a fork, and aborts if two threads get there at once."""
    torch.set_num_threads(torch.get_num_threads())


def start_cuda(cudnn: bool, doubts: Doubts) -> None:
    """Make the context and the libraries' handles, and load the kernels of a training step.

    It uses no module, optimizer or backward pass: those would run the user's global hooks, or
    start threads. The odd shapes stay out of a trial's caches.
    """
    with torch.no_grad():
        matrix = torch.ones(24, 24, device="cuda", dtype=torch.float32)
        (matrix @ matrix).sum().item()
        if cudnn:
            # The user's import may have ruled one of these out, which is a RuntimeError.
            with doubts.on_failure(_COLD), suppress(RuntimeError):
                _run_layers(matrix)
                _run_layers(matrix.half())
                _run_loss(matrix)
                _run_update(matrix)
    torch.cuda.synchronize()


def _run_layers(matrix: torch.Tensor) -> None:
    functional.linear(matrix, matrix, matrix[0]) @ matrix.t()
    weight, bias, mean, variance = matrix[:4].float()
    for channels in (1, 24):
        images, kernel = matrix.new_ones(3, channels, 7, 7), matrix.new_ones(24, channels, 3, 3)
        output = functional.conv2d(images, kernel, matrix[0], padding=1)
        grad.conv2d_input(images.shape, kernel, output, padding=1)
        grad.conv2d_weight(images, kernel.shape, output, padding=1)
    for training in (True, False):
        functional.batch_norm(output, mean, variance, weight, bias, training=training)
    torch.ops.aten.threshold_backward(output, output.relu(), 0).sum((0, 2, 3))


def _run_loss(matrix: torch.Tensor) -> None:
    labels = torch.randint(0, 24, (24,), device=matrix.device)
    functional.cross_entropy(matrix[labels].uniform_() / 2, labels.add_(0)).mul(2)
    (matrix.argmax(1) == labels).float().mean().double().reciprocal()


def _run_update(matrix: torch.Tensor) -> None:
    """What AdamW and GradScaler launch."""
    tensors, one = [matrix.clone(), matrix.clone()], matrix.new_ones(1)
    torch._amp_foreach_non_finite_check_and_unscale_(tensors, one * 0, one)
    torch._amp_update_scale_(one.clone(), one.int(), one * 0, 2.0, 0.5, 2000)
    torch._foreach_mul_(tensors, 0.5)
    torch._foreach_lerp_(tensors, tensors, 0.5)
    torch._foreach_addcmul_(tensors, tensors, tensors, 0.5)
    roots = torch._foreach_sqrt(tensors)
    torch._foreach_div_(roots, [2.0, 2.0])
    torch._foreach_add_(roots, 0.5)
    torch._foreach_addcdiv_(tensors, tensors, roots, [0.5, 0.5])
