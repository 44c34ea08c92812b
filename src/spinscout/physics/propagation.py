"""The exact solution of the Bloch-McConnell equations for any schedule, by matrix exponentials.

The state holds x and y of water and of each solute, then z of every pool, then a constant 1 that carries the recovery
terms. Each pool's magnetisation is a fraction of its own equilibrium.
"""

import math

import numpy as np
import torch
from torch import Tensor

from spinscout.physics.exponentials import multiply_exponentials
from spinscout.physics.schedule import Schedule
from spinscout.physics.spins import SpinBatch, compute_absorption

_INTERPOLATION_TOLERANCE = 1e-8  # of a segment's propagator; hundreds of segments then stay far below 1e-4


def propagate_schedule(spins: SpinBatch, schedule: Schedule, *, use_kernel: bool = False) -> Tensor:
    """Return (system, frame) z-magnetisations of water at the readouts, as fractions of equilibrium.

    Args:
        spins: The systems.
        schedule: The frames.
        use_kernel: Whether to run the numba kernel, which needs CPU tensors, instead of tensor operations.
    """
    transverse_count = 2 * (1 + len(spins.solutes))
    free_rates = _build_rates(spins, spins.convert_array(np.zeros(1)))
    longitudinal_rates = free_rates[..., transverse_count:, transverse_count:]
    train = _propagate_train(spins, schedule, free_rates, use_kernel)[..., transverse_count:, transverse_count:]
    frame_propagators = _propagate_delays(longitudinal_rates, schedule.readout_delay_s) @ train
    if not schedule.has_history:
        return frame_propagators[..., 0, :].sum(-1)

    frame_propagators = frame_propagators @ _propagate_delays(longitudinal_rates, schedule.recovery_s)
    frame_propagators[..., 0] *= spins.convert_array(schedule.residual_fractions)[:, None]
    equilibrium = torch.ones_like(frame_propagators[:, 0, :, :1])
    state = equilibrium
    signals = []
    for frame, is_first in enumerate(schedule.is_first):
        state = frame_propagators[:, frame] @ (equilibrium if is_first else state)
        signals.append(state[:, 0, 0])
    return torch.stack(signals, dim=1)


def compute_pulse_propagator(spins: SpinBatch, schedule: Schedule, *, use_kernel: bool = False) -> Tensor:
    """Return the (system, frame, state, state) propagators of one pulse of each frame."""
    offsets_rad_s = spins.convert_array(schedule.offsets_rad_s)
    nutation_rad_s = spins.relative_b1 * spins.convert_array(schedule.nutation_rad_s)
    segment_s = schedule.pulse_s / len(schedule.envelope)
    # A segment's propagator is an entire function of its amplitude, so a few exponentials interpolate all of them.
    max_rotation_rad = float(spins.relative_b1.max()) * float((schedule.nutation_rad_s * segment_s).max())
    nodes, weights = _plan_interpolation(schedule.envelope, max_rotation_rad)
    rates = torch.stack([_build_rates(spins, offsets_rad_s, float(node) * nutation_rad_s) for node in nodes])
    rates *= spins.convert_array(segment_s)[:, None, None]
    return multiply_exponentials(rates, weights, use_kernel=use_kernel)


def _plan_interpolation(envelope: np.ndarray, max_rotation_rad: float) -> tuple[np.ndarray, np.ndarray]:
    """Return (node,) amplitudes, and the (segment, node) weights that interpolate a function at `envelope`."""
    distinct, inverse = np.unique(envelope, return_inverse=True)
    half_range = np.ptp(envelope) / 2
    node_count = 2
    while 2 * (max_rotation_rad * half_range / 2) ** node_count > _INTERPOLATION_TOLERANCE * math.factorial(node_count):
        node_count += 1
        if node_count >= len(distinct):
            break
    if node_count >= len(distinct):
        return distinct, np.eye(len(distinct))[inverse]
    chebyshev = np.polynomial.chebyshev
    nodes = chebyshev.chebpts1(node_count)
    centre = envelope.min() + half_range
    basis = chebyshev.chebvander((envelope - centre) / half_range, node_count - 1)
    return centre + half_range * nodes, basis @ np.linalg.inv(chebyshev.chebvander(nodes, node_count - 1))


def _propagate_train(spins: SpinBatch, schedule: Schedule, free_rates: Tensor, use_kernel: bool) -> Tensor:
    pulse = compute_pulse_propagator(spins, schedule, use_kernel=use_kernel)
    if (schedule.pulse_counts == 1).all():
        return pulse
    phase_steps = spins.convert_array(_build_phase_steps(schedule, len(spins.solutes), pulse.shape[-1]))
    period = pulse @ (phase_steps @ _propagate_delays(free_rates, schedule.gap_s))
    train = torch.empty_like(pulse)
    for pulse_count in np.unique(schedule.pulse_counts):
        frames = np.flatnonzero(schedule.pulse_counts == pulse_count).tolist()
        train[:, frames] = torch.linalg.matrix_power(period[:, frames], int(pulse_count) - 1) @ pulse[:, frames]
    return train


def _build_phase_steps(schedule: Schedule, solute_count: int, state_size: int) -> np.ndarray:
    """Return (frame, state, state) matrices that rotate to the next pulse's phase, or spoil."""
    matrices = np.tile(np.eye(state_size), (schedule.frame_count, 1, 1))
    cosine = np.nan_to_num(np.cos(schedule.phase_step_rad))
    sine = np.nan_to_num(np.sin(schedule.phase_step_rad))
    for x in range(0, 2 * (1 + solute_count), 2):
        matrices[:, x : x + 2, x : x + 2] = np.moveaxis(np.array([[cosine, sine], [-sine, cosine]]), 2, 0)
    return matrices


def _propagate_delays(rates: Tensor, delays_s: np.ndarray) -> Tensor:
    """Return (system, frame, n, n) exponentials of (system, 1, n, n) `rates`, computing each distinct delay once."""
    distinct_s, inverse = np.unique(delays_s, return_inverse=True)
    return torch.linalg.matrix_exp(rates * rates.new_tensor(distinct_s)[:, None, None])[:, inverse.tolist()]


def _build_rates(spins: SpinBatch, offsets_rad_s: Tensor, nutation_rad_s: Tensor | None = None) -> Tensor:
    """Return the (system, frame, state, state) matrix of the equations, in the frame of `offsets_rad_s`."""
    liquid_pools = (spins.water, *spins.solutes)
    water_z = 2 * len(liquid_pools)
    size = water_z + len(spins.pools) + 2
    rates = offsets_rad_s.new_zeros((len(spins.relative_b1), len(offsets_rad_s), size, size))
    for index, pool in enumerate((spins.water, *spins.pools)):
        z = water_z + index
        rates[..., z, z] -= pool.r1_per_s
        rates[..., z, -1] = pool.r1_per_s
        rows_and_water_rows = [(z, water_z)]
        if index < len(liquid_pools):
            x = 2 * index
            y = x + 1
            rows_and_water_rows += [(x, 0), (y, 1)]
            rates[..., y, x] = pool.frequency_rad_s - offsets_rad_s
            rates[..., x, y] = offsets_rad_s - pool.frequency_rad_s
            rates[..., x, x] -= pool.r2_per_s
            rates[..., y, y] -= pool.r2_per_s
            if nutation_rad_s is not None:
                rates[..., y, z] = nutation_rad_s
                rates[..., z, y] = -nutation_rad_s
        elif nutation_rad_s is not None:
            rates[..., z, z] -= nutation_rad_s**2 * compute_absorption(pool, spins.lineshape, offsets_rad_s)
        for row, water_row in rows_and_water_rows if index else ():
            rates[..., row, row] -= pool.exchange_per_s
            rates[..., row, water_row] = pool.exchange_per_s
            rates[..., water_row, water_row] -= pool.fraction * pool.exchange_per_s
            rates[..., water_row, row] = pool.fraction * pool.exchange_per_s
    return rates
