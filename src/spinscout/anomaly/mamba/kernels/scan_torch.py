"""Mamba's selective scan (Gu and Dao 2023) in torch: h[t] = exp(delta A) h[t-1] + delta B u, and y = C h.

Every scan takes (batch, length, channel) inputs `u` and step sizes `delta`, a negative (channel, state) `a`, and
(batch, length, state) `b` and `c`. It returns a tensor of the shape of `u`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

NORM_EPSILON = 1e-5
_GPU_SATURATION_SIZE = 2**20  # elements per step; below this, launch overhead exceeds the work


class BlockWeights(NamedTuple):
    """The parameters of a residual Mamba block, for the back ends that fuse it."""

    norm: Tensor  # (width,)
    in_proj: Tensor  # (2 channel, width): the signal, then the gate
    conv_weight: Tensor  # (channel, 1, tap)
    conv_bias: Tensor  # (channel,)
    x_proj: Tensor  # (rank + 2 state, channel): the step, B and C
    dt_proj: Tensor  # (channel, rank)
    dt_bias: Tensor  # (channel,)
    a_log: Tensor  # (channel, state): the logarithm of -a
    skip: Tensor  # (channel,)
    out_proj: Tensor  # (width, channel)


def scan_reference(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Evaluate the recurrence step by step: the reference implementation for the other back ends."""
    state = u.new_zeros(len(u), *a.shape)
    outputs = []
    steps = (tensor.unbind(dim=1) for tensor in (delta[..., None], (delta * u)[..., None], b[:, :, None], c[..., None]))
    for step, scaled_input, b_t, c_t in zip(*steps, strict=True):
        state = torch.addcmul(scaled_input * b_t, torch.exp(step * a), state)
        outputs.append(state @ c_t)
    return torch.stack(outputs, dim=1)[..., 0]


def _accumulate_states(states: Tensor, decays: Tensor) -> None:
    """Apply states[t + 1] += decays[t] * states[t] in place. Small steps are combined pairwise to save launches."""
    if len(states) < 6 or states[0].numel() >= _GPU_SATURATION_SIZE:
        for state, previous_state, decay in zip(states[1:], states, decays, strict=False):
            state.addcmul_(decay, previous_state)
        return
    odd = states[1::2]
    odd_decays = decays[::2]
    even_decays = decays[1::2]
    odd.addcmul_(odd_decays, states[:-1:2])
    _accumulate_states(odd, odd_decays[1:] * even_decays[: len(odd) - 1])
    states[2::2].addcmul_(even_decays, odd[: len(even_decays)])


class _Scan(torch.autograd.Function):
    """The scan on (length, batch, state, channel) tensors."""

    @staticmethod
    def forward(ctx: Any, scaled_input: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        states = scaled_input * b
        decays = (delta[1:] * a).exp_()
        _accumulate_states(states, decays)
        ctx.save_for_backward(scaled_input, delta, a, b, c, states, decays)
        return (states * c).sum(dim=2)

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor, ...]:
        (scaled_input, delta, a, b, c, states, decays) = ctx.saved_tensors
        grad_y = outputs[0].contiguous()[:, :, None]
        grad_states = (grad_y * c).flip(0)
        _accumulate_states(grad_states, decays.flip(0))
        grad_states = grad_states.flip(0)
        grad_delta = torch.zeros_like(delta)
        grad_exponents = (grad_states[1:] * decays).mul_(states[:-1])
        torch.sum(grad_exponents * a, dim=2, keepdim=True, out=grad_delta[1:])
        grad_b, grad_c = (
            (left * right).sum(dim=3, keepdim=True) for left, right in ((grad_states, scaled_input), (states, grad_y))
        )
        return (
            (grad_states * b).sum(dim=2, keepdim=True),
            grad_delta,
            (grad_exponents * delta[1:]).sum(dim=(0, 1)),
            grad_b,
            grad_c,
        )


def scan_with_torch(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Compute the scan on any device without a compiler, vectorised over all but the recurrence."""
    scaled_input, delta, b, c = (tensor.transpose(0, 1).contiguous() for tensor in (delta * u, delta, b, c))
    y = _Scan.apply(scaled_input[:, :, None], delta[:, :, None], a.T.contiguous(), b[..., None], c[..., None])
    return y.transpose(0, 1)


def mix_sequence(sequence: Tensor, weights: BlockWeights, scan: Callable[..., Tensor]) -> Tensor:
    """Apply the Mamba mixer layer by layer, without the norm and the residual connection, using the function `scan`."""
    signal, gate = (functional.linear(sequence, weight) for weight in weights.in_proj.chunk(2))
    signal = functional.silu(_convolve_causally(signal, weights))
    state_count = weights.a_log.shape[1]
    step_proj, b_proj, c_proj = weights.x_proj.split([weights.dt_proj.shape[1], state_count, state_count])
    delta = functional.softplus(functional.linear(signal, weights.dt_proj @ step_proj, weights.dt_bias))
    scanned = scan(signal, delta, -weights.a_log.exp(), signal @ b_proj.T, signal @ c_proj.T)
    return functional.linear(torch.addcmul(scanned, signal, weights.skip) * functional.silu(gate), weights.out_proj)


def _convolve_causally(signal: Tensor, weights: BlockWeights) -> Tensor:
    """Apply the depthwise convolution as shifted products, which keeps the channels in the last axis."""
    taps = weights.conv_weight[:, 0].T.contiguous()
    padded = functional.pad(signal, (0, 0, len(taps) - 1, 0)) if len(taps) > 1 else signal
    result = weights.conv_bias
    for shift, tap in enumerate(taps):
        result = torch.addcmul(result, padded[:, shift : shift + signal.shape[1]], tap)
    return result
