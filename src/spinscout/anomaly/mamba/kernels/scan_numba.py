"""The selective scan on the CPU, forward and backward. The reference implementation is in `scan_torch`.

The states of one sequence stay in cache, and the SIMD lanes run along the channels.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from spinscout.anomaly.mamba.kernels.matrices import allocate_matrix, clear_matrix
from spinscout.anomaly.mamba.kernels.simd import (
    LANE_COUNT,
    LOG2_E,
    accumulate,
    compile_subroutine,
    create_zeros,
    exp2,
    load,
    load_scalar,
    store,
    sum_lanes,
)
from spinscout.compute.kernels import compile_kernel, run_in_threads
from spinscout.core.image import FloatArray

ArrayTuple = tuple[FloatArray, ...]


@compile_subroutine
def allocate_states(length: int, a: FloatArray) -> FloatArray:
    """Allocate the states of `length` steps for the backward pass; with `length` 0, only the current state."""
    return allocate_matrix((length + 1) * len(a), a.shape[1])


@compile_subroutine
def scan_sequence(inputs: ArrayTuple, states: FloatArray, y: FloatArray) -> None:
    """Scan one sequence into `y`. The `a` in `inputs` has shape (state, channel)."""
    u, delta, a, b, c = inputs
    state_stride = len(a) if len(states) > len(a) else 0
    clear_matrix(states[: len(a)])
    for t in range(len(u)):
        for d in range(0, u.shape[1], LANE_COUNT):
            step = load(delta, t, d)
            output = create_zeros()
            scaled_input = step * load(u, t, d)
            log2_step = step * LOG2_E
            for n in range(len(a)):
                decay = exp2(log2_step * load(a, n, d))
                state = decay * load(states, t * state_stride + n, d) + scaled_input * load_scalar(b, t, n)
                store(states, (t + 1) * state_stride + n, d, state)
                output += state * load_scalar(c, t, n)
            store(y, t, d, output)


@compile_subroutine
def scan_sequence_backward(inputs: ArrayTuple, states: FloatArray, grad_y: FloatArray, gradients: ArrayTuple) -> None:
    """Write the input gradients of one sequence. The gradient of `a` is accumulated, not overwritten."""
    (u, delta, a, b, c) = inputs
    (grad_u, grad_delta, grad_a, grad_b, grad_c) = gradients
    state_count = len(a)
    grad_next_states = allocate_matrix(state_count, u.shape[1])
    sums = allocate_matrix(state_count, 2 * LANE_COUNT)
    for t in range(len(u) - 1, -1, -1):
        for d in range(0, u.shape[1], LANE_COUNT):
            step = load(delta, t, d)
            signal = load(u, t, d)
            grad_output = load(grad_y, t, d)
            grad_scaled_input = create_zeros()
            grad_step = create_zeros()
            for n in range(state_count):
                grad_state = load(grad_next_states, n, d) + grad_output * load_scalar(c, t, n)
                grad_previous_state = grad_state * exp2(step * LOG2_E * load(a, n, d))
                grad_exponent = grad_previous_state * load(states, t * state_count + n, d)
                grad_scaled_input += grad_state * load_scalar(b, t, n)
                grad_step += grad_exponent * load(a, n, d)
                store(grad_next_states, n, d, grad_previous_state)
                accumulate(grad_a, n, d, grad_exponent * step)
                accumulate(sums, n, 0, grad_state * (step * signal))
                accumulate(sums, n, LANE_COUNT, grad_output * load(states, (t + 1) * state_count + n, d))
            store(grad_u, t, d, grad_scaled_input * step)
            store(grad_delta, t, d, grad_scaled_input * signal + grad_step)
        for n in range(state_count):
            grad_b[t, n] = sum_lanes(load(sums, n, 0))
            grad_c[t, n] = sum_lanes(load(sums, n, LANE_COUNT))
            store(sums, n, 0, create_zeros())
            store(sums, n, LANE_COUNT, create_zeros())


@compile_kernel
def _forward(start: int, stop: int, inputs: ArrayTuple, y: FloatArray) -> None:
    u, delta, a, b, c = inputs
    states = allocate_states(0, a)
    for i in range(start, stop):
        scan_sequence((u[i], delta[i], a, b[i], c[i]), states, y[i])


@compile_kernel
def _backward(start: int, stop: int, inputs: ArrayTuple, grad_y: FloatArray, gradients: ArrayTuple) -> None:
    """Recompute the states, which is faster than loading them from memory, and write the gradients."""
    (u, delta, a, b, c) = inputs
    (grad_u, grad_delta, grad_a, grad_b, grad_c) = gradients
    states = allocate_states(u.shape[1], a)
    y = allocate_matrix(u.shape[1], u.shape[2])
    for i in range(start, stop):
        sequence_inputs = u[i], delta[i], a, b[i], c[i]
        scan_sequence(sequence_inputs, states, y)
        scan_sequence_backward(
            sequence_inputs, states, grad_y[i], (grad_u[i], grad_delta[i], grad_a[i], grad_b[i], grad_c[i])
        )


def compute_grain_size(update_count: int) -> int:
    """Return the minimum item count per thread, for items of `update_count` state updates each."""
    return 2**18 // update_count + 1


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        inputs = [tensor.detach().contiguous() for tensor in (u, delta, a.T, b, c)]
        ctx.save_for_backward(*inputs)
        y = u.new_empty(u.shape)
        arrays = tuple(tensor.numpy() for tensor in inputs)
        run_in_threads(_forward, len(u), arrays, y.numpy(), grain=compute_grain_size(u.shape[1] * a.numel()))
        return y

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor, ...]:
        u, _, a, b, _ = inputs = ctx.saved_tensors
        grad_u, grad_delta, grad_b, grad_c = map(torch.empty_like, (u, u, b, b))
        grad_a = a.new_zeros(len(u), *a.shape)  # per sequence, so the sum is independent of the thread count
        arrays, gradients = (
            tuple(tensor.numpy() for tensor in group)
            for group in (inputs, (grad_u, grad_delta, grad_a, grad_b, grad_c))
        )
        grad_y = outputs[0].contiguous().numpy()
        run_in_threads(_backward, len(u), arrays, grad_y, gradients, grain=compute_grain_size(u.shape[1] * a.numel()))
        return grad_u, grad_delta, grad_a.sum(dim=0).T, grad_b, grad_c


def scan_with_numba(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Compute the scan on the CPU, padding the channels to a multiple of `LANE_COUNT`."""
    if padding := -len(a) % LANE_COUNT:
        u, delta, padded_a = (functional.pad(tensor, (0, padding)) for tensor in (u, delta, a.T))
        return _Scan.apply(u, delta, padded_a.T, b, c)[..., :-padding]
    return _Scan.apply(u, delta, a, b, c)
