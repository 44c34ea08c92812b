"""A fused residual Mamba block on the CPU. Sequences are processed one at a time, so activations stay in cache.

The reference implementation is the layer path of `block.ResidualBlock`. `grad_x` is the gradient of the loss with
respect to x. numba's cache tracks only this file: delete `__pycache__` after changing a module that it imports.
"""

from collections import namedtuple
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spinscout.anomaly.mamba.kernels.matrices import add_product, allocate_matrix, clear_matrix, transpose_matrix
from spinscout.anomaly.mamba.kernels.scan_numba import (
    ArrayTuple,
    allocate_states,
    compute_grain_size,
    scan_sequence,
    scan_sequence_backward,
)
from spinscout.anomaly.mamba.kernels.scan_torch import NORM_EPSILON, BlockWeights
from spinscout.anomaly.mamba.kernels.simd import (
    LANE_COUNT,
    accumulate,
    compile_subroutine,
    create_zeros,
    load,
    sigmoid,
    softplus,
    store,
    sum_lanes,
)
from spinscout.compute.kernels import compile_kernel, run_in_threads
from spinscout.core.image import FloatArray, IntArray

_GROUP_SIZE = 4  # sequences per partial sum of the weight gradients, independent of the thread count

# The weights or their gradients, as row ranges of one table with a column per channel.
_PackedWeights = namedtuple(
    "_PackedWeights", "norm signal_proj gate_proj conv_weight conv_bias x_proj dt_proj dt_bias a skip out_proj"
)
# The activations of one sequence, with a row per step. `selected` contains the low-rank step size, B and C.
_Activations = namedtuple("_Activations", "scale normalised signal gate convolved u selected raw_step delta y gated")


def _view_as_rows(arrays: Sequence[Any]) -> list[FloatArray]:
    """Return views of `BlockWeights` arrays in the order and orientation of `_PackedWeights`."""
    norm, in_proj, conv_weight, conv_bias, x_proj, dt_proj, dt_bias, a, skip, out_proj = arrays
    signal_proj, gate_proj = in_proj.reshape(2, len(conv_bias), -1).mT
    parts = (
        norm,
        signal_proj,
        gate_proj,
        conv_weight[:, 0].T,
        conv_bias,
        x_proj,
        dt_proj.T,
        dt_bias,
        a.T,
        skip,
        out_proj,
    )
    return [part if part.ndim == 2 else part[None] for part in parts]


@compile_subroutine
def _unpack_weights(table: FloatArray, ends: IntArray) -> _PackedWeights:
    return _PackedWeights(
        table[: ends[0]],
        table[ends[0] : ends[1]],
        table[ends[1] : ends[2]],
        table[ends[2] : ends[3]],
        table[ends[3] : ends[4]],
        table[ends[4] : ends[5]],
        table[ends[5] : ends[6]],
        table[ends[6] : ends[7]],
        table[ends[7] : ends[8]],
        table[ends[8] : ends[9]],
        table[ends[9] :],
    )


@compile_subroutine
def _allocate_activations(length: int, weights: _PackedWeights) -> _Activations:
    width, channel_count = weights.out_proj.shape
    return _Activations(
        allocate_matrix(length, LANE_COUNT),
        allocate_matrix(length, width),
        allocate_matrix(length, channel_count),
        allocate_matrix(length, channel_count),
        allocate_matrix(length, channel_count),
        allocate_matrix(length, channel_count),
        allocate_matrix(length, len(weights.x_proj)),
        allocate_matrix(length, channel_count),
        allocate_matrix(length, channel_count),
        allocate_matrix(length, channel_count),
        allocate_matrix(length, channel_count),
    )


@compile_subroutine
def _get_scan_inputs(saved: _Activations, weights: _PackedWeights) -> ArrayTuple:
    return (
        saved.u,
        saved.delta,
        weights.a,
        saved.selected[:, len(weights.dt_proj) :],
        saved.selected[:, len(weights.dt_proj) + len(weights.a) :],
    )


@compile_subroutine
def _mix_forward(
    x: FloatArray, weights: _PackedWeights, x_proj_t: FloatArray, saved: _Activations, states: FloatArray
) -> None:
    """Compute the block's activations up to the output projection."""
    length = len(x)
    (width, channel_count) = weights.out_proj.shape
    for t in range(length):
        squares = create_zeros()
        for d in range(0, width, LANE_COUNT):
            squares += load(x, t, d) * load(x, t, d)
        scale = create_zeros() + 1 / np.sqrt(sum_lanes(squares) / width + NORM_EPSILON)
        store(saved.scale, t, 0, scale)
        for d in range(0, width, LANE_COUNT):
            store(saved.normalised, t, d, load(x, t, d) * scale * load(weights.norm, 0, d))
    for buffer in saved.signal, saved.gate, saved.selected, saved.raw_step:
        clear_matrix(buffer)
    add_product(saved.signal, saved.normalised, weights.signal_proj)
    add_product(saved.gate, saved.normalised, weights.gate_proj)
    for t in range(length):
        for d in range(0, channel_count, LANE_COUNT):
            convolved = load(weights.conv_bias, 0, d)
            for lag in range(min(len(weights.conv_weight), t + 1)):
                convolved += load(weights.conv_weight, len(weights.conv_weight) - 1 - lag, d) * load(
                    saved.signal, t - lag, d
                )
            store(saved.convolved, t, d, convolved)
            store(saved.u, t, d, convolved * sigmoid(convolved))
    add_product(saved.selected, saved.u, x_proj_t)
    add_product(saved.raw_step, saved.selected, weights.dt_proj)
    for t in range(length):
        for d in range(0, channel_count, LANE_COUNT):
            store(saved.delta, t, d, softplus(load(saved.raw_step, t, d) + load(weights.dt_bias, 0, d)))
    scan_sequence(_get_scan_inputs(saved, weights), states, saved.y)
    for t in range(length):
        for d in range(0, channel_count, LANE_COUNT):
            y = load(saved.y, t, d) + load(weights.skip, 0, d) * load(saved.u, t, d)
            gate = load(saved.gate, t, d)
            store(saved.y, t, d, y)
            store(saved.gated, t, d, y * gate * sigmoid(gate))


@compile_subroutine
def _differentiate_silu(x: Any) -> Any:
    gate_value = sigmoid(x)
    return gate_value * (1 + x * (1 - gate_value))


@compile_subroutine
def _mix_backward(
    weights: _PackedWeights,
    transposes: ArrayTuple,
    saved: _Activations,
    states: FloatArray,
    grad_weights: _PackedWeights,
    grads: _Activations,
) -> None:
    """Backpropagate from `grads.gated` to `grads.normalised`, accumulating into `grad_weights`."""
    (length, channel_count) = saved.u.shape
    (signal_proj_t, gate_proj_t, dt_proj_t) = transposes
    for buffer in grads.selected, grads.signal, grads.normalised:
        clear_matrix(buffer)
    for t in range(length):
        for d in range(0, channel_count, LANE_COUNT):
            gate = load(saved.gate, t, d)
            grad_output = load(grads.gated, t, d)
            store(grads.y, t, d, grad_output * gate * sigmoid(gate))
            store(grads.gate, t, d, grad_output * load(saved.y, t, d) * _differentiate_silu(gate))
    scan_sequence_backward(_get_scan_inputs(saved, weights), states, grads.y, _get_scan_inputs(grads, grad_weights))
    for t in range(length):
        for d in range(0, channel_count, LANE_COUNT):
            grad_raw = load(grads.delta, t, d) * sigmoid(load(saved.raw_step, t, d) + load(weights.dt_bias, 0, d))
            store(grads.raw_step, t, d, grad_raw)
            accumulate(grad_weights.dt_bias, 0, d, grad_raw)
            accumulate(grad_weights.skip, 0, d, load(grads.y, t, d) * load(saved.u, t, d))
            accumulate(grads.u, t, d, load(grads.y, t, d) * load(weights.skip, 0, d))
    add_product(grad_weights.dt_proj, saved.selected.T, grads.raw_step)
    add_product(grads.selected, grads.raw_step, dt_proj_t)
    add_product(grad_weights.x_proj, grads.selected.T, saved.u)
    add_product(grads.u, grads.selected, weights.x_proj)
    for t in range(length):
        for d in range(0, channel_count, LANE_COUNT):
            grad_convolved = load(grads.u, t, d) * _differentiate_silu(load(saved.convolved, t, d))
            accumulate(grad_weights.conv_bias, 0, d, grad_convolved)
            for lag in range(min(len(weights.conv_weight), t + 1)):
                accumulate(
                    grad_weights.conv_weight,
                    len(weights.conv_weight) - 1 - lag,
                    d,
                    grad_convolved * load(saved.signal, t - lag, d),
                )
                accumulate(
                    grads.signal,
                    t - lag,
                    d,
                    grad_convolved * load(weights.conv_weight, len(weights.conv_weight) - 1 - lag, d),
                )
    add_product(grad_weights.signal_proj, saved.normalised.T, grads.signal)
    add_product(grad_weights.gate_proj, saved.normalised.T, grads.gate)
    add_product(grads.normalised, grads.signal, signal_proj_t)
    add_product(grads.normalised, grads.gate, gate_proj_t)


@compile_subroutine
def _norm_backward(
    x: FloatArray,
    weights: _PackedWeights,
    saved: _Activations,
    grad_weights: _PackedWeights,
    grads: _Activations,
    grad_x: FloatArray,
) -> None:
    for t in range(len(x)):
        scale = load(saved.scale, t, 0)
        dot_product = create_zeros()
        for d in range(0, x.shape[1], LANE_COUNT):
            dot_product += load(grads.normalised, t, d) * load(saved.normalised, t, d)
        mean_dot_product = sum_lanes(dot_product) / x.shape[1]
        for d in range(0, x.shape[1], LANE_COUNT):
            unit_vector = load(x, t, d) * scale
            grad_output = load(grads.normalised, t, d)
            accumulate(grad_weights.norm, 0, d, grad_output * unit_vector)
            accumulate(grad_x, t, d, scale * (grad_output * load(weights.norm, 0, d) - unit_vector * mean_dot_product))


@compile_kernel
def _forward(start: int, stop: int, x: FloatArray, table: FloatArray, row_ends: IntArray, result: FloatArray) -> None:
    """Add the block's output to `result`, which must be initialised with `x`."""
    weights = _unpack_weights(table, row_ends)
    saved = _allocate_activations(x.shape[1], weights)
    states = allocate_states(0, weights.a)
    x_proj_t = transpose_matrix(weights.x_proj)
    out_proj_t = transpose_matrix(weights.out_proj)
    for i in range(start, stop):
        _mix_forward(x[i], weights, x_proj_t, saved, states)
        add_product(result[i], saved.gated, out_proj_t)


@compile_kernel
def _backward(
    start: int,
    stop: int,
    x: FloatArray,
    table: FloatArray,
    row_ends: IntArray,
    grad_tables: FloatArray,
    grad_x: FloatArray,
) -> None:
    """Backpropagate the sequence groups `start` to `stop`. `grad_x` must be initialised with the output gradient."""
    weights = _unpack_weights(table, row_ends)
    length = x.shape[1]
    saved = _allocate_activations(length, weights)
    grads = _allocate_activations(length, weights)
    states = allocate_states(length, weights.a)
    x_proj_t = transpose_matrix(weights.x_proj)
    transposes = (
        transpose_matrix(weights.signal_proj),
        transpose_matrix(weights.gate_proj),
        transpose_matrix(weights.dt_proj),
    )
    for i in range(start * _GROUP_SIZE, min(stop * _GROUP_SIZE, len(x))):
        grad_weights = _unpack_weights(grad_tables[i // _GROUP_SIZE], row_ends)
        _mix_forward(x[i], weights, x_proj_t, saved, states)
        clear_matrix(grads.gated)
        add_product(grads.gated, grad_x[i], weights.out_proj)
        add_product(grad_weights.out_proj, grad_x[i].T, saved.gated)
        _mix_backward(weights, transposes, saved, states, grad_weights, grads)
        _norm_backward(x[i], weights, saved, grad_weights, grads, grad_x[i])


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Tensor) -> Tensor:
        weights = BlockWeights(*(tensor.detach() for tensor in parameters))
        ctx.a = -weights.a_log.exp()
        (channel_count, states) = weights.a_log.shape
        parts = _view_as_rows([tensor.numpy() for tensor in weights._replace(a_log=ctx.a)])
        ctx.row_ends = np.cumsum([len(part) for part in parts])
        ctx.table = x.new_empty(ctx.row_ends[-1], channel_count).numpy()
        ctx.grain = compute_grain_size(x.shape[1] * channel_count * states)
        for part, end in zip(parts, ctx.row_ends.tolist(), strict=True):
            ctx.table[end - len(part) : end, : part.shape[1]] = part
        x = x.detach().contiguous()
        ctx.shapes = [tensor.shape for tensor in weights]
        ctx.save_for_backward(x)
        result = x.clone()
        run_in_threads(_forward, len(x), x.numpy(), ctx.table, ctx.row_ends, result.numpy(), grain=ctx.grain)
        return result

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor, ...]:
        (x,) = ctx.saved_tensors
        grad_x = outputs[0].clone(memory_format=torch.contiguous_format)
        grad_tables = x.new_zeros(-(-len(x) // _GROUP_SIZE), *ctx.table.shape).numpy()
        arrays = x.numpy(), ctx.table, ctx.row_ends, grad_tables, grad_x.numpy()
        run_in_threads(_backward, len(grad_tables), *arrays, grain=ctx.grain // (3 * _GROUP_SIZE) + 1)
        grad_table = grad_tables.sum(axis=0)
        gradients = [np.empty(shape, np.float32) for shape in ctx.shapes]
        for part, end in zip(_view_as_rows(gradients), ctx.row_ends.tolist(), strict=True):
            part[:] = grad_table[end - len(part) : end, : part.shape[1]]
        grad_weights = BlockWeights(*map(torch.from_numpy, gradients))
        return grad_x, *grad_weights._replace(a_log=grad_weights.a_log * ctx.a)


def apply_block_with_numba(sequence: Tensor, weights: BlockWeights) -> Tensor:
    """Apply a residual Mamba block to a (batch, length, width) float32 CPU tensor."""
    return _Block.apply(sequence, *weights)
