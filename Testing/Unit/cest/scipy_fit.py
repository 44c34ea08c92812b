"""The reference for the Levenberg-Marquardt kernel: scipy's bounded least squares, voxel by voxel."""

import numpy as np
from scipy.optimize import least_squares


def compute_residual(parameters, offsets, values):
    """Return model minus data, for a baseline of 1 and each line's amplitude, FWHM and centre."""
    amplitude, width, centre = parameters.reshape(-1, 3).T[:, :, None]
    return 1 - (amplitude / (1 + (2 * (offsets - centre) / width) ** 2)).sum(axis=0) - values


def compute_jacobian(parameters, offsets, values):
    amplitude, width, centre = parameters.reshape(-1, 3).T[:, :, None]
    u = 2 * (offsets - centre) / width
    shape = 1 / (1 + u * u)
    slope = 2 * amplitude * shape * shape * u / width
    return -np.stack([shape, slope * u, 2 * slope], axis=1).reshape(len(parameters), -1).T


def compute_scipy_costs(values, offsets, start, lower, upper):
    """Return the sums of squared residuals, for the kernel's arguments with the baseline fixed at 1."""
    fits = [
        least_squares(
            compute_residual,
            start[1:],
            compute_jacobian,
            (lower[1:], upper[1:]),
            args=(offsets[is_measured], row[is_measured]),
        )
        for row, is_measured in zip(np.asarray(values, float), np.isfinite(values), strict=True)
    ]
    return 2 * np.array([fit.cost for fit in fits])
