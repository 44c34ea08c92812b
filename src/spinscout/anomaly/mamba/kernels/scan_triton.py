"""The selective scan in Triton, forward and backward. The reference implementation is in `scan_torch`.

Sequences are short and numerous, so each is scanned by one warp with its states in registers. Kernels for language
models distribute one long sequence over a thread block, most of which would be idle here. A training batch is too
small to saturate a GPU this way, so long sequences are split into chunks: one launch computes each chunk's effect on
the state, and the next scans all chunks in parallel.
"""

# Triton's convention: pointer parameters have no annotations, and compile-time constants are upper case.
# mypy: allow-untyped-defs, allow-incomplete-defs
# ruff: noqa: N803

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_PREFETCH_STEP_COUNT = 4  # software pipelining depth
_CHUNK_LENGTH = 32
_STATES_PER_WARP = 512
_LOG2_E = tl.constexpr(1.4426950408889634)
_jit_for_any_length = triton.jit(do_not_specialize=["sequence_count", "length", "chunk_length"])


@triton.jit
def _load_rates(a, state_offsets, state_mask, IS_LOG: tl.constexpr):
    """Load A. With `IS_LOG`, `a` contains log(-A)."""
    values = tl.load(a + state_offsets, state_mask, 0.0)
    return -tl.exp(values) if IS_LOG else values


@triton.jit
def _get_chunk_range(length, chunk_length):
    """Return this program's sequence index and step range, counted in the scan direction."""
    chunk_count = tl.cdiv(length, chunk_length)
    start = tl.program_id(0) % chunk_count * chunk_length
    return (tl.program_id(0) // chunk_count).to(tl.int64), start, tl.minimum(start + chunk_length, length)


@triton.jit
def _get_summary_pointers(summaries, program, D: tl.constexpr, N: tl.constexpr):
    """Return pointers to a chunk's total decay. Its additive term follows at offset D * N."""
    return summaries + program.to(tl.int64) * (2 * D * N) + tl.arange(0, D)[:, None] * N + tl.arange(0, N)[None, :]


@triton.jit
def _compute_initial_state(summaries, chunk_index, D: tl.constexpr, N: tl.constexpr):
    """Return the state after the `chunk_index` preceding chunks."""
    state = tl.zeros((D, N), tl.float32)
    for index in range(chunk_index):
        pointers = _get_summary_pointers(summaries, tl.program_id(0) - chunk_index + index, D, N)
        state = tl.load(pointers) * state + tl.load(pointers + D * N)
    return state


@_jit_for_any_length
def _summarise_chunks(
    values, delta, a, selected, summaries, length, chunk_length, CHANNEL_COUNT: tl.constexpr, STATE_COUNT: tl.constexpr,
    SELECTED_WIDTH: tl.constexpr, D: tl.constexpr, N: tl.constexpr, STAGE_COUNT: tl.constexpr, IS_LOG: tl.constexpr,
    IS_BACKWARD: tl.constexpr,
):  # fmt: skip
    """Write the decay and additive term of each chunk. With `IS_BACKWARD`, `values` are output gradients."""
    d = tl.arange(0, D)
    n = tl.arange(0, N)
    channel_mask = d < CHANNEL_COUNT
    state_index_mask = n < STATE_COUNT
    column = SELECTED_WIDTH - (1 if IS_BACKWARD else 2) * STATE_COUNT + n
    rate = (
        _load_rates(a, d[:, None] * STATE_COUNT + n[None, :], channel_mask[:, None] & state_index_mask[None, :], IS_LOG)
        * _LOG2_E
    )
    sequence, start, stop = _get_chunk_range(length, chunk_length)
    state = tl.zeros((D, N), tl.float32)
    steps = tl.zeros((D,), tl.float32)
    for t in tl.range(start, stop, num_stages=STAGE_COUNT):
        token = sequence * length + (length - 1 - t if IS_BACKWARD else t)
        step = tl.load(delta + token * CHANNEL_COUNT + d, channel_mask, 0.0)
        value = tl.load(values + token * CHANNEL_COUNT + d, channel_mask, 0.0)
        decay = tl.exp2(step[:, None] * rate)
        weight = tl.load(selected + token * SELECTED_WIDTH + column, state_index_mask, 0.0)[None, :]
        state = (
            decay * (state + value[:, None] * weight)
            if IS_BACKWARD
            else decay * state + (step * value)[:, None] * weight
        )
        steps += step
    pointers = _get_summary_pointers(summaries, tl.program_id(0), D, N)
    tl.store(pointers, tl.exp2(steps[:, None] * rate))
    tl.store(pointers + D * N, state)


@_jit_for_any_length
def _forward(
    u, delta, a, selected, y, states, summaries, length, chunk_length, CHANNEL_COUNT: tl.constexpr,
    STATE_COUNT: tl.constexpr, SELECTED_WIDTH: tl.constexpr, D: tl.constexpr, N: tl.constexpr,
    STAGE_COUNT: tl.constexpr, IS_LOG: tl.constexpr, SAVE_STATES: tl.constexpr,
):  # fmt: skip
    """Scan one chunk. `D` and `N` are the channel and state counts, rounded up to powers of two."""
    d = tl.arange(0, D)
    n = tl.arange(0, N)
    channel_mask = d < CHANNEL_COUNT
    state_index_mask = n < STATE_COUNT
    state_offsets = d[:, None] * STATE_COUNT + n[None, :]
    state_mask = channel_mask[:, None] & state_index_mask[None, :]
    sequence, start, stop = _get_chunk_range(length, chunk_length)
    rate = _load_rates(a, state_offsets, state_mask, IS_LOG) * _LOG2_E
    state = tl.zeros((D, N), tl.float32)
    if SAVE_STATES:
        state = _compute_initial_state(summaries, start // chunk_length, D, N)
    for t in tl.range(start, stop, num_stages=STAGE_COUNT):
        token = sequence * length + t
        channel_offsets = token * CHANNEL_COUNT + d
        selected_offsets = token * SELECTED_WIDTH + (SELECTED_WIDTH - 2 * STATE_COUNT) + n
        step = tl.load(delta + channel_offsets, channel_mask, 0.0)
        signal = tl.load(u + channel_offsets, channel_mask, 0.0)
        b = tl.load(selected + selected_offsets, state_index_mask, 0.0)
        c = tl.load(selected + STATE_COUNT + selected_offsets, state_index_mask, 0.0)
        if SAVE_STATES:
            tl.store(states + token * (CHANNEL_COUNT * STATE_COUNT) + state_offsets, state, state_mask)
        state = tl.exp2(step[:, None] * rate) * state + (step * signal)[:, None] * b[None, :]
        tl.store(y + channel_offsets, tl.sum(state * c[None, :], 1), channel_mask)


@_jit_for_any_length
def _backward(
    u, delta, a, selected, states, grad_y, grad_u, grad_delta, grad_a, grad_selected, summaries, sequence_count, length,
    chunk_length, CHANNEL_COUNT: tl.constexpr, STATE_COUNT: tl.constexpr, SELECTED_WIDTH: tl.constexpr, D: tl.constexpr,
    N: tl.constexpr, STAGE_COUNT: tl.constexpr, IS_LOG: tl.constexpr, PARTIAL_STRIDE: tl.constexpr,
):  # fmt: skip
    """Backpropagate one chunk into its row of `grad_a`. Programs beyond `sequence_count` write zeros."""
    d = tl.arange(0, D)
    n = tl.arange(0, N)
    channel_mask = d < CHANNEL_COUNT
    state_index_mask = n < STATE_COUNT
    state_offsets = d[:, None] * STATE_COUNT + n[None, :]
    state_mask = channel_mask[:, None] & state_index_mask[None, :]
    sequence, start, stop = _get_chunk_range(length, chunk_length)
    start = tl.where(sequence < sequence_count, start, 0)
    stop = tl.where(sequence < sequence_count, stop, 0)
    rate = _load_rates(a, state_offsets, state_mask, IS_LOG)
    grad_rate = tl.zeros((D, N), tl.float32)
    grad_next_state = _compute_initial_state(summaries, start // chunk_length, D, N)
    for reverse_index in tl.range(start, stop, num_stages=STAGE_COUNT):
        token = (sequence + 1) * length - 1 - reverse_index
        channel_offsets = token * CHANNEL_COUNT + d
        selected_offsets = token * SELECTED_WIDTH + (SELECTED_WIDTH - 2 * STATE_COUNT) + n
        step = tl.load(delta + channel_offsets, channel_mask, 0.0)
        signal = tl.load(u + channel_offsets, channel_mask, 0.0)
        b = tl.load(selected + selected_offsets, state_index_mask, 0.0)[None, :]
        c = tl.load(selected + STATE_COUNT + selected_offsets, state_index_mask, 0.0)[None, :]
        grad_output = tl.load(grad_y + channel_offsets, channel_mask, 0.0)[:, None]
        scaled_input = (step * signal)[:, None]
        decay = tl.exp2((step * _LOG2_E)[:, None] * rate)
        decayed = decay * tl.load(states + token * (CHANNEL_COUNT * STATE_COUNT) + state_offsets, state_mask, 0.0)
        grad_state = grad_next_state + grad_output * c
        grad_next_state = grad_state * decay
        grad_exponent = grad_state * decayed
        grad_scaled_input = tl.sum(grad_state * b, 1)
        grad_rate += grad_exponent * step[:, None]
        tl.store(grad_u + channel_offsets, grad_scaled_input * step, channel_mask)
        tl.store(
            grad_delta + channel_offsets, grad_scaled_input * signal + tl.sum(grad_exponent * rate, 1), channel_mask
        )
        tl.store(grad_selected + selected_offsets, tl.sum(grad_state * scaled_input, 0), state_index_mask)
        tl.store(
            grad_selected + STATE_COUNT + selected_offsets,
            tl.sum((decayed + scaled_input * b) * grad_output, 0),
            state_index_mask,
        )
    tl.store(
        grad_a + tl.program_id(0).to(tl.int64) * PARTIAL_STRIDE + state_offsets,
        grad_rate * rate if IS_LOG else grad_rate,
        state_mask,
    )


def count_chunks(u: Tensor, training: bool = True) -> tuple[int, int]:
    """Return the total chunk count and the chunk length."""
    sequence_count, length = u.shape[:2]
    return (
        (sequence_count * triton.cdiv(length, _CHUNK_LENGTH), _CHUNK_LENGTH)
        if training and length > 2 * _CHUNK_LENGTH
        else (sequence_count, length)
    )


def _prepare_launch(
    inputs: tuple[Tensor, ...], training: bool, is_log: bool, is_backward: bool
) -> tuple[Tensor, dict[str, Any]]:
    """Return the chunk summaries and the size arguments common to all kernels."""
    values, _, a, selected = inputs
    (d, n) = map(triton.next_power_of_2, a.shape)
    (chunk_count, chunk_length) = count_chunks(values, training)
    sizes = {
        "length": values.shape[1],
        "chunk_length": chunk_length,
        "CHANNEL_COUNT": len(a),
        "STATE_COUNT": a.shape[1],
        "D": d,
        "N": n,
    }
    warp_count = min(max(d * n // _STATES_PER_WARP, 1), 16)
    sizes |= {
        "SELECTED_WIDTH": selected.shape[2],
        "STAGE_COUNT": _PREFETCH_STEP_COUNT,
        "IS_LOG": is_log,
        "num_warps": warp_count,
    }
    if chunk_count == len(values):
        return values, sizes  # a placeholder: single-chunk kernels read no summaries
    summaries = values.new_empty(chunk_count, 2, d, n)
    _summarise_chunks[(chunk_count,)](*inputs, summaries, IS_BACKWARD=is_backward, **sizes)
    return summaries, sizes


def launch_scan(
    u: Tensor, delta: Tensor, a: Tensor, selected: Tensor, save_states: bool, is_log: bool
) -> tuple[Tensor, Tensor]:
    """Return the outputs and, with `save_states`, the state before each step. `selected` ends with B and C."""
    y = torch.empty_like(u)
    states = u.new_empty((*u.shape, a.shape[1]) if save_states else 1)
    summaries, sizes = _prepare_launch((u, delta, a, selected), save_states, is_log, is_backward=False)
    _forward[count_chunks(u, save_states)[:1]](
        u, delta, a, selected, y, states, summaries, SAVE_STATES=save_states, **sizes
    )
    return y, states


def launch_scan_backward(
    inputs: tuple[Tensor, ...], grad_y: Tensor, grad_a: Tensor, is_log: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of `u`, `delta` and `selected`, given the four scan inputs and the saved states.

    The gradient of `a` is the sum of the rows written to `grad_a`, which needs at least one row per chunk.
    """
    u, delta, a, selected, _ = inputs
    grad_u, grad_delta, grad_selected = map(torch.empty_like, (u, u, selected))
    summaries, sizes = _prepare_launch((grad_y, delta, a, selected), True, is_log, is_backward=True)
    arguments = *inputs, grad_y, grad_u, grad_delta, grad_a, grad_selected, summaries, len(u)
    _backward[(len(grad_a),)](*arguments, PARTIAL_STRIDE=grad_a.stride(0), **sizes)
    return grad_u, grad_delta, grad_selected


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, delta: Tensor, a: Tensor, selected: Tensor, save_states: bool) -> Tensor:
        y, states = launch_scan(u, delta, a, selected, save_states, is_log=False)
        ctx.save_for_backward(u, delta, a, selected, states)
        return y

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        u, _, a, _, _ = inputs = ctx.saved_tensors
        grad_a = a.new_empty(count_chunks(u)[0], *a.shape)
        grad_u, grad_delta, grad_selected = launch_scan_backward(inputs, outputs[0].contiguous(), grad_a, is_log=False)
        return grad_u, grad_delta, grad_a.sum(dim=0), grad_selected, None


def scan_with_triton(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Compute the scan on a CUDA device."""
    inputs = (tensor.contiguous() for tensor in (u, delta, a, torch.cat([b, c], dim=2)))
    with torch.cuda.device_of(u):
        return _Scan.apply(*inputs, torch.is_grad_enabled())
