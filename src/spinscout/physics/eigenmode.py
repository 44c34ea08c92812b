"""The Bloch-McConnell equations under long continuous saturation: their steady state and their slowest eigenmode.

The other modes are either as fast as the exchange, or water's nutation about the effective field, which the spread of
B0 and B1 within a voxel dephases. No pool is assumed to be small or off resonance. All pools take water's R1, which
is then the observed R1.

In the Laplace domain, eliminating the pools leaves a 3 x 3 matrix S(s) for water. Newton's method finds the root of
its determinant nearest to 0, which is -R1rho, and the residue there is the mode's amplitude. The functions that do so
are plain arithmetic: numba compiles them for the CPU, and on a GPU they run on tensors.
"""

from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from spinscout.compute.kernels import compile_kernel
from spinscout.physics.schedule import Schedule
from spinscout.physics.spins import SpinBatch, compute_absorption

MIN_SATURATION_S = 0.4  # by then, the modes of pools that exchange at 20 /s or more have decayed
_UNSATURATED_OFFSET_RAD_S = 1e5  # separates the longitudinal mode from the transverse ones where B1 is 0

_share_with_kernels = register_jitable(forceinline=True, fastmath={"contract"}, error_model="numpy")


@_share_with_kernels
def _limit_to_half_rate(s: Any, rate: Any) -> Any:
    """Return max(s, -rate / 2), which avoids a pool's pole. It applies only to modes that decay within the pulse."""
    return 0.5 * (s - 0.5 * rate + abs(s + 0.5 * rate))


@_share_with_kernels
def _evaluate_laplace(
    s: Any, r1: Any, water: Any, solutes: Any, solute_indices: Any, semisolid: Any, offset: Any, nutation: Any
) -> tuple[Any, Any, Any]:
    """Return det S, its derivative, and det S times water's z-response to a unit z-magnetisation in every pool.

    S, its derivative D and each solute's resolvent G satisfy M[y, x] = -M[x, y], M[z, x] = M[x, z] and
    M[z, y] = -M[y, z], so six elements describe each.
    """
    fraction, rate, saturation = semisolid
    resolvent = rate / (_limit_to_half_rate(s, rate + saturation) + rate + r1 + saturation)
    sxx = syy = s + water[1]
    szz = s + r1 + fraction * rate * (1 - resolvent)
    sxy = water[0] - offset
    syz = -nutation
    sxz = dxy = dxz = dyz = source_x = source_y = 0.0
    dxx = dyy = 1.0
    dzz = 1 + fraction * resolvent * resolvent
    source_z = 1 + fraction * resolvent
    for index in range(len(solute_indices)):
        detuning = solutes[index, 0] - offset
        fraction = solutes[index, 1]
        rate = solutes[index, 2]
        loss = _limit_to_half_rate(s, rate) + rate
        transverse = loss + solutes[index, 3]
        longitudinal = loss + r1
        precession = transverse * transverse + detuning * detuning
        scale = rate / (longitudinal * precession + transverse * nutation * nutation)
        gyy = scale * transverse * longitudinal
        gxx = gyy + scale * nutation * nutation
        gzz = scale * precession
        gxy = -scale * detuning * longitudinal
        gxz = -scale * detuning * nutation
        gyz = scale * transverse * nutation
        flux = fraction * rate
        sxx = sxx + flux * (1 - gxx)
        syy = syy + flux * (1 - gyy)
        szz = szz + flux * (1 - gzz)
        sxy = sxy - flux * gxy
        sxz = sxz - flux * gxz
        syz = syz - flux * gyz
        dxx = dxx + fraction * (gxx * gxx - gxy * gxy + gxz * gxz)
        dyy = dyy + fraction * (gyy * gyy - gxy * gxy - gyz * gyz)
        dzz = dzz + fraction * (gzz * gzz + gxz * gxz - gyz * gyz)
        dxy = dxy + fraction * (gxy * (gxx + gyy) - gxz * gyz)
        dxz = dxz + fraction * (gxz * (gxx + gzz) + gxy * gyz)
        dyz = dyz + fraction * (gyz * (gyy + gzz) - gxy * gxz)
        source_x = source_x + fraction * gxz
        source_y = source_y + fraction * gyz
        source_z = source_z + fraction * gzz
    # The adjugate of S.
    axx = syy * szz + syz * syz
    ayy = sxx * szz - sxz * sxz
    azz = sxx * syy + sxy * sxy
    axy = -sxy * szz - sxz * syz
    axz = sxy * syz - sxz * syy
    ayz = -sxx * syz - sxz * sxy
    determinant = sxx * axx - sxy * axy + sxz * axz
    derivative = axx * dxx + ayy * dyy + azz * dzz + 2 * (axz * dxz - axy * dxy - ayz * dyz)
    return determinant, derivative, axz * source_x - ayz * source_y + azz * source_z


@_share_with_kernels
def _solve_mode(
    r1: Any, water: Any, solutes: Any, solute_indices: Any, semisolid: Any, offset: Any, nutation: Any
) -> tuple[Any, Any, Any]:
    """Return water's steady-state z, and the residue and eigenvalue of the slowest mode, after three Newton steps."""
    value, slope, response = _evaluate_laplace(0.0, r1, water, solutes, solute_indices, semisolid, offset, nutation)
    steady_state = r1 * response / value
    s = -value / slope
    value, slope, response = _evaluate_laplace(s, r1, water, solutes, solute_indices, semisolid, offset, nutation)
    s = s - value / slope
    value, slope, response = _evaluate_laplace(s, r1, water, solutes, solute_indices, semisolid, offset, nutation)
    return steady_state, response / slope, s - value / slope


@compile_kernel
def _solve_modes_kernel(
    systems: np.ndarray,
    solutes: np.ndarray,
    solute_indices: tuple[int, ...],
    saturations: np.ndarray,
    offsets: np.ndarray,
    nutations: np.ndarray,
    modes: np.ndarray,
) -> None:
    """Fill (3, system, frame) `modes`. The length of `solute_indices` is part of its type, so the frames vectorise."""
    for system in range(len(systems)):
        r1, frequency, r2, fraction, rate = systems[system]
        system_solutes = solutes[system].copy()
        for frame in range(len(offsets)):
            semisolid = (fraction, rate, saturations[system, frame])
            modes[0, system, frame], modes[1, system, frame], modes[2, system, frame] = _solve_mode(
                r1, (frequency, r2), system_solutes, solute_indices, semisolid, offsets[frame], nutations[system, frame]
            )


def solve_eigenmode(spins: SpinBatch, schedule: Schedule, *, use_kernel: bool = False) -> Tensor:
    """Return (system, frame) z-magnetisations of water at the readouts, as fractions of equilibrium.

    Args:
        spins: Systems with at least one solute.
        schedule: Continuous saturation of at least `MIN_SATURATION_S`.
        use_kernel: Whether to run the numba kernel, which needs CPU tensors, instead of tensor operations.
    """
    offsets = spins.convert_array(np.where(schedule.nutation_rad_s, schedule.offsets_rad_s, _UNSATURATED_OFFSET_RAD_S))
    nutation = spins.relative_b1 * spins.convert_array(schedule.nutation_rad_s)
    saturation = torch.zeros_like(nutation)
    if spins.semisolid:
        saturation = nutation**2 * compute_absorption(spins.semisolid, spins.lineshape, offsets)
    steady_state, residue, eigenvalue = _solve_modes(spins, offsets, nutation, saturation, use_kernel)

    # Water's z after the pulse is intercept + slope * (its z before the pulse).
    r1 = spins.water.r1_per_s
    slope = residue * (eigenvalue * spins.convert_array(schedule.pulse_s)).exp()
    intercept = steady_state + slope * r1 / eigenvalue
    if not schedule.has_history and not schedule.readout_delay_s.any():
        return intercept + slope
    return _apply_history(spins, schedule, intercept, slope, _compute_pool_ratios(spins, offsets, nutation, saturation))


def _solve_modes(spins: SpinBatch, offsets: Tensor, nutation: Tensor, saturation: Tensor, use_kernel: bool) -> Any:
    water = spins.water
    ones = torch.ones_like(water.r1_per_s)
    fraction, rate = (spins.semisolid.fraction, spins.semisolid.exchange_per_s) if spins.semisolid else (0 * ones, ones)
    solutes = torch.stack(
        [
            torch.stack([pool.frequency_rad_s, pool.fraction, pool.exchange_per_s, pool.r2_per_s])
            for pool in spins.solutes
        ]
    )
    indices = tuple(range(len(solutes)))
    water_line = (water.frequency_rad_s, water.r2_per_s)
    if not use_kernel:
        semisolid = (fraction, rate, saturation)
        return _solve_mode(water.r1_per_s, water_line, solutes, indices, semisolid, offsets, nutation)
    modes = nutation.new_empty((3, *nutation.shape))
    _solve_modes_kernel(
        torch.cat([water.r1_per_s, *water_line, fraction, rate], dim=1).numpy(),
        solutes[..., 0].permute(2, 0, 1).contiguous().numpy(),
        indices,
        saturation.numpy(),
        offsets.numpy(),
        nutation.numpy(),
        modes.numpy(),
    )
    return modes


def _compute_pool_ratios(spins: SpinBatch, offsets: Tensor, nutation: Tensor, saturation: Tensor) -> list[Tensor]:
    """Return each pool's (system, frame) z divided by water's at the end of the pulse."""
    saturations = []
    for pool in spins.solutes:
        width = pool.exchange_per_s + pool.r2_per_s
        saturations.append(nutation**2 * width / (width**2 + (pool.frequency_rad_s - offsets) ** 2))
    exchange_rates = [pool.exchange_per_s + spins.water.r1_per_s for pool in spins.pools]
    return [rate / (rate + loss) for rate, loss in zip(exchange_rates, [*saturations, saturation], strict=False)]


def _apply_history(
    spins: SpinBatch, schedule: Schedule, intercept: Tensor, slope: Tensor, pool_ratios: list[Tensor]
) -> Tensor:
    """Chain the frames through their delays and readouts. Without RF, the mean z of all pools recovers at R1."""
    r1 = spins.water.r1_per_s
    delays_s = spins.convert_array(schedule.readout_delay_s)
    total = 1 + sum(pool.fraction for pool in spins.pools)
    # The z of water, and the summed z of the pools, at the readout, per unit of water's z at the end of the pulse.
    water_ratio: Any = 1.0
    summed_ratio: Any = 0.0
    for pool, ratio in zip(spins.pools, pool_ratios, strict=True):
        summed_ratio = summed_ratio + pool.fraction * ratio
        if schedule.readout_delay_s.any():
            mixing = -torch.expm1(-pool.exchange_per_s * (1 + pool.fraction) * delays_s)
            transfer = pool.fraction * (ratio - 1) * mixing / (1 + pool.fraction)
            water_ratio = water_ratio + transfer
            summed_ratio = summed_ratio - transfer
    delay_decay = (-r1 * delays_s).exp()
    initial: Any = 1.0
    if schedule.has_history:
        residual = spins.convert_array(schedule.residual_fractions)
        next_residual = residual.roll(-1)
        # The mean z after a readout is linear in the z before that frame's pulse; then it recovers.
        gain = delay_decay * (next_residual * water_ratio + summed_ratio) / total
        constant = gain * intercept + (1 - delay_decay) * (next_residual + total - 1) / total
        is_first = torch.as_tensor(schedule.is_first, device=r1.device)
        constant = torch.where(is_first, (residual + total - 1) / total, constant.roll(1, dims=1))
        recovery_decay = (-r1 * spins.convert_array(schedule.recovery_s)).exp()
        factors = (torch.where(is_first, 0, (gain * slope).roll(1, dims=1)) * recovery_decay).T.contiguous()
        initial = (1 + (constant - 1) * recovery_decay).T.contiguous()
        for frame in range(1, schedule.frame_count):
            initial[frame].addcmul_(factors[frame], initial[frame - 1])
        initial = initial.T
    return 1 + (water_ratio * (intercept + slope * initial) - 1) * delay_decay
