"""What a spare does on the GPU, so that its trial need not.

CUDA loads each kernel at its first launch. Nothing here uses a module, an optimizer or a backward
pass: those would run the user's global hooks, or start threads. The odd shapes stay out of a
trial's caches.
"""

import itertools
from collections.abc import Callable
from contextlib import suppress

import torch
from torch.nn import functional, grad

from freshsweep.system.doubts import Doubts
from freshsweep.workers.forked.warmup import COLD


def start_cuda(doubts: Doubts, *, kernels: bool, cudnn: bool) -> None:
    """Make the context and the libraries' handles, and load the kernels of a training step."""
    with torch.no_grad():
        matrix = torch.ones(24, 24, device="cuda", dtype=torch.float32)
        (matrix @ matrix).sum().item()
        steps: list[tuple[Callable[[torch.Tensor], None], torch.dtype]] = []
        if kernels:
            steps += [(_run_dense, kind) for kind in (torch.float32, torch.half, torch.bfloat16)]
            others = (_run_losses, _run_tokens, _run_attention, _run_update, _run_fused_update)
            steps += [(step, torch.float32) for step in others]
        if cudnn:
            steps += [(_run_convolutions, kind) for kind in (torch.float32, torch.half)]
        for step, kind in steps:
            # The card or the user's import may have ruled one out, which is a RuntimeError.
            with doubts.on_failure(COLD), suppress(RuntimeError):
                step(matrix.to(kind))
    torch.cuda.synchronize()


def _run_dense(matrix: torch.Tensor) -> None:
    output = functional.linear(matrix, matrix, matrix[0]) @ matrix.t()
    (matrix.t() @ output).float()
    torch.ops.aten.threshold_backward(output, output.relu(), 0).sum(0)


def _run_convolutions(matrix: torch.Tensor) -> None:
    weight, bias, mean, variance = matrix[:4].float()
    for channels in (1, 24):
        images, kernel = matrix.new_ones(3, channels, 7, 7), matrix.new_ones(24, channels, 3, 3)
        output = functional.conv2d(images, kernel, matrix[0], padding=1)
        grad.conv2d_input(images.shape, kernel, output, padding=1)
        grad.conv2d_weight(images, kernel.shape, output, padding=1)
    for training in (True, False):
        functional.batch_norm(output, mean, variance, weight, bias, training=training)
    output.sum((0, 2, 3))


def _run_losses(matrix: torch.Tensor) -> None:
    labels = torch.randint(0, 24, (24,), device=matrix.device)
    functional.cross_entropy(matrix[labels].uniform_() / 2, labels.add_(0)).mul(2)
    (matrix.argmax(1) == labels).float().mean().double().reciprocal()
    loss = functional.mse_loss(torch.randn_like(matrix).square(), matrix)
    torch.ops.aten.mse_loss_backward(loss, matrix, matrix, 1)


def _run_tokens(matrix: torch.Tensor) -> None:
    """What a transformer launches around its products."""
    tokens = torch.arange(24, device=matrix.device)
    hidden = functional.layer_norm(functional.embedding(tokens, matrix), (24,), *matrix[:2])
    hidden = functional.gelu(functional.dropout(hidden)).tanh()
    torch.cat([hidden, matrix]).isnan().any()
    torch.linalg.vector_norm(torch.stack(torch._foreach_norm([hidden, matrix]))).clamp(max=1.0)
    torch.ops.aten.tanh_backward(hidden, hidden.gather(1, tokens.expand(24, 24)))
    torch.ops.aten.embedding_dense_backward(hidden, tokens, 24, 0, False)


def _run_attention(matrix: torch.Tensor) -> None:
    """Each width of a head has kernels of its own."""
    aten = torch.ops.aten
    for width, dropout in itertools.product((32, 64), (0.0, 0.1)):
        heads = [matrix.new_ones(3, 24, 3, width).transpose(1, 2)] * 3
        output, *state = aten._scaled_dot_product_efficient_attention(*heads, None, True, dropout)
        aten._scaled_dot_product_efficient_attention_backward(
            output, *heads, None, output, *state, dropout, [True, True, True, False]
        )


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


def _run_fused_update(matrix: torch.Tensor) -> None:
    """The AdamW of transformers' Trainer."""
    steps, state = [matrix.new_ones(())], [[matrix.clone()] for _ in range(4)]
    torch._foreach_add_(steps, 1)
    rates = {"lr": 0.1, "beta1": 0.5, "beta2": 0.5, "weight_decay": 0.0, "eps": 0.1}
    torch.ops.aten._fused_adamw_(*state, [], steps, **rates, amsgrad=False, maximize=False)
