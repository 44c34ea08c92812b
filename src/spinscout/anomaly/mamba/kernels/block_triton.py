"""A fused residual Mamba block in four Triton launches per direction. The reference is `block.ResidualBlock`."""

from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor

from spinscout.anomaly.mamba.kernels import layers_triton as layers
from spinscout.anomaly.mamba.kernels.scan_torch import NORM_EPSILON, BlockWeights
from spinscout.anomaly.mamba.kernels.scan_triton import count_chunks, launch_scan, launch_scan_backward

# Steps per program. A training batch is too small to saturate a GPU with the larger count.
_INFERENCE_ROW_COUNT = 64
_TRAINING_ROW_COUNT = 32


def _create_launcher(
    x: Tensor, block_weights: BlockWeights, row_count: int, partial_sums: Tensor | None = None
) -> Callable[..., None]:
    """Return a function that launches a kernel over the steps of `x` or the rows of `partial_sums`.

    It passes the size arguments that the kernel's signature names.
    """
    token_count = x.shape[0] * x.shape[1]
    selected_width = len(block_weights.x_proj)
    program_count, size = (triton.cdiv(token_count, row_count), 0) if partial_sums is None else partial_sums.shape
    sizes = {
        "token_count": token_count,
        "length": x.shape[1],
        "W": x.shape[2],
        "TAP_COUNT": block_weights.conv_weight.shape[2],
        "RANK": block_weights.dt_proj.shape[1],
    }
    sizes |= {
        "SELECTED_WIDTH": selected_width,
        "P": max(triton.next_power_of_2(selected_width), 16),
        "ROW_COUNT": row_count,
        "PARTIAL_STRIDE": size,
    }

    def launch(kernel: Any, *tensors: Tensor) -> None:
        constants = {**sizes, "EPSILON": NORM_EPSILON}
        kernel[(program_count,)](*tensors, **{name: constants[name] for name in kernel.arg_names[len(tensors) :]})

    return launch


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, save_states: bool, x: Tensor, *weights: Tensor) -> Tensor:
        block_weights = BlockWeights(*weights)
        result = torch.empty_like(x)
        signal, gate, u, delta = (x.new_empty(*x.shape[:2], len(block_weights.conv_bias)) for _ in range(4))
        selected = x.new_empty(*x.shape[:2], len(block_weights.x_proj))
        launch = _create_launcher(x, block_weights, _TRAINING_ROW_COUNT if save_states else _INFERENCE_ROW_COUNT)
        launch(layers.project_input, x, block_weights.norm, block_weights.in_proj, signal, gate)
        launch(
            layers.compute_scan_inputs,
            signal,
            block_weights.conv_weight,
            block_weights.conv_bias,
            block_weights.x_proj,
            block_weights.dt_proj,
            block_weights.dt_bias,
            u,
            selected,
            delta,
        )
        y, states = launch_scan(u, delta, block_weights.a_log, selected, save_states, is_log=True)
        launch(layers.project_output, x, y, u, gate, block_weights.skip, block_weights.out_proj, result)
        ctx.save_for_backward(x, signal, gate, u, delta, selected, y, states, *weights)
        return result

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        x, signal, gate, u, delta, selected, y, states, *weights = ctx.saved_tensors
        block_weights = BlockWeights(*weights)
        grad_result = outputs[0].contiguous()
        grad_x = torch.empty_like(x)
        grad_y, grad_gate, grad_convolved = (torch.empty_like(u) for _ in range(3))
        # Partial sums instead of atomic additions make the gradients deterministic.
        counts = [weight.numel() for weight in block_weights]
        partial_sums = x.new_empty(
            max(triton.cdiv(x.shape[0] * x.shape[1], _TRAINING_ROW_COUNT), count_chunks(x)[0]), sum(counts)
        )
        grads = BlockWeights(*partial_sums.split(counts, dim=1))
        launch = _create_launcher(x, block_weights, _TRAINING_ROW_COUNT, partial_sums)
        launch(
            layers.project_output_backward,
            y,
            u,
            gate,
            block_weights.skip,
            block_weights.out_proj,
            grad_result,
            grad_y,
            grad_gate,
            grads.skip,
            grads.out_proj,
        )
        grad_scanned = launch_scan_backward(
            (u, delta, block_weights.a_log, selected, states), grad_y, grads.a_log, is_log=True
        )
        inputs = (
            signal,
            block_weights.conv_weight,
            block_weights.conv_bias,
            block_weights.x_proj,
            block_weights.dt_proj,
            block_weights.dt_bias,
            block_weights.skip,
            grad_y,
            *grad_scanned,
        )
        launch(
            layers.compute_scan_inputs_backward,
            *inputs,
            grad_convolved,
            grads.conv_weight,
            grads.conv_bias,
            grads.x_proj,
            grads.dt_proj,
            grads.dt_bias,
        )
        grad_outputs = grad_result, grad_convolved, grad_gate
        launch(
            layers.project_input_backward,
            x,
            block_weights.norm,
            block_weights.in_proj,
            block_weights.conv_weight,
            *grad_outputs,
            grad_x,
            grads.norm,
            grads.in_proj,
        )
        return (
            None,
            grad_x,
            *(
                total.view_as(weight)
                for weight, total in zip(block_weights, partial_sums.sum(dim=0).split(counts), strict=True)
            ),
        )


def apply_block_with_triton(sequence: Tensor, weights: BlockWeights) -> Tensor:
    """Apply a residual Mamba block to a (batch, length, width) float32 CUDA tensor."""
    with torch.cuda.device_of(sequence):
        return _Block.apply(torch.is_grad_enabled(), *(tensor.contiguous() for tensor in (sequence, *weights)))
