"""The entry points that denoise a whole series with any method."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from spinscout.compute.blas import limit_blas_threads
from spinscout.compute.device import CPU, seed_torch, select_device
from spinscout.core.image import BoolArray, FloatArray, as_float32
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress
from spinscout.denoising.iris.pipeline import denoise_iris, denoise_iris_paper
from spinscout.denoising.low_rank import denoise_mlsvd, denoise_mppca, denoise_svd
from spinscout.denoising.noise import find_normalised_background
from spinscout.errors import InputError
from spinscout.numerics.masks import compute_row_indices
from spinscout.settings import DenoiseMethod, Device

MIN_FRAMES = 3
MIN_VOXELS = 16
_DEFAULT_STEP_PPM = 0.25  # a typical spacing of offsets, assumed if none are given
_MIN_FINITE_FRACTION = 0.8  # B0 correction leaves the outermost frames NaN in many voxels
_MIN_TISSUE_SNR = 4  # above the Rician floor of air
_FINGERPRINT_VOXELS = 64  # enough to distinguish almost all frames without a full comparison
_MAX_CORRELATION_PAIRS = 10_000  # determines the correlation to about 0.01


@dataclass(frozen=True)
class DenoisingResult:
    """A denoised series, and metrics of the residuals (input minus output) in the voxels with signal.

    Attributes:
        frames: (x, y, slice, frame) float32 values.
        rank: The number of spectral components.
        noise_removed: The RMS of the residuals, in the data's units.
        residual_structure: The correlation of the residuals between adjacent voxels; 0 for white noise.
    """

    frames: FloatArray
    rank: int
    noise_removed: float
    residual_structure: float


def denoise_series(
    frames: ArrayLike,
    *,
    method: DenoiseMethod = "iris",
    mask: ArrayLike | None = None,
    offsets_ppm: ArrayLike | None = None,
    device: Device = "auto",
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> FloatArray:
    """Denoise an image series, with the same result as `spinscout denoise`.

    Voxels that are outside `mask`, are constant or contain NaN keep their values.

    Args:
        frames: Real (x, y, frame) or (x, y, slice, frame) values, in any unit. The array is not modified.
        method: "iris", "iris-paper", "mppca", "mlsvd" or "svd".
        mask: The voxels to denoise, as non-zero values with the shape of one frame. If None, all voxels.
        offsets_ppm: (frame,) saturation offsets, which tell IRIS which frames share a spectral line. Give an
            unsaturated frame a distant offset, such as 500. If None, consecutive frames are treated as 0.25 ppm apart.
        device: "auto", "cpu", "cuda" or "mps".
        seed: The seed of the network's initial weights.
        progress: Receives progress events.

    Returns:
        float32 values with the shape and unit of `frames`.

    Raises:
        InputError: If an argument is invalid, or there are fewer than 3 distinct frames or 16 usable voxels.

    Examples:
        >>> import numpy as np
        >>> import spinscout as ss
        >>> clean = np.broadcast_to(np.linspace(1, 2, 20), (16, 16, 20))
        >>> noisy = clean + np.random.default_rng(0).normal(0, 0.05, clean.shape)
        >>> denoised = ss.denoise_series(noisy)
        >>> denoised.shape
        (16, 16, 20)
        >>> bool(np.std(denoised - clean) < 0.5 * np.std(noisy - clean))
        True
    """
    for name, value, choices in (("method", method, get_args(DenoiseMethod)), ("device", device, get_args(Device))):
        if value not in choices:
            raise InputError(f"{value!r} is not a supported {name}", f"Use one of {', '.join(choices)}", name)
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
        raise InputError(f"{seed!r} is not a valid seed", "Pass a non-negative 64-bit integer", "seed")
    series = _convert_to_real_array(frames, "frames")
    if series.ndim not in (3, 4) or series.size == 0:
        raise InputError(
            f"the shape is {series.shape}", "Pass a non-empty (x, y, frame) or (x, y, slice, frame) array", "frames"
        )
    volumes = as_float32(series if series.ndim == 4 else series[:, :, None])
    voxel_mask = None
    if mask is not None:
        voxel_mask = _convert_to_finite_array(mask, "mask", series.shape[:-1]).reshape(volumes.shape[:3]) != 0
    offsets = None
    if offsets_ppm is not None:
        offsets = _convert_to_finite_array(offsets_ppm, "offsets_ppm", series.shape[-1:]).astype(float)
    result = denoise_frames(volumes, method, voxel_mask, offsets, select_device(device), int(seed), progress)
    return result.frames.reshape(series.shape)


@limit_blas_threads
def denoise_frames(
    frames: FloatArray,
    method: DenoiseMethod = "iris",
    mask: BoolArray | None = None,
    offsets_ppm: FloatArray | None = None,
    device: torch.device = CPU,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> DenoisingResult:
    """Denoise validated (x, y, slice, frame) values and measure the residuals. See `denoise_series` for the arguments.

    Raises:
        InputError: If there are fewer than MIN_FRAMES distinct frames or MIN_VOXELS usable voxels.
    """
    result = np.array(frames, np.float32)
    if mask is None:
        mask = np.ones(result.shape[:3], bool)
    # The methods filter within slices, which they expect along axis 2.
    slice_axis = 2 - int(np.argmin(result.shape[2::-1]))
    view = np.moveaxis(result, slice_axis, 2)
    valid_mask, valid_frames = _select_valid_data(view, np.moveaxis(mask, slice_axis, 2))
    rows = view[valid_mask]
    # Duplicate frames share their noise, which would be mistaken for signal.
    distinct_frames, inverse = np.unique([*_find_first_occurrences(rows, valid_frames)], return_inverse=True)
    if len(distinct_frames) < MIN_FRAMES or len(rows) < MIN_VOXELS:
        raise InputError(
            f"the series has {len(distinct_frames)} distinct frames and {len(rows)} finite, non-constant voxels",
            f"Use a series with at least {MIN_FRAMES} frames and {MIN_VOXELS} voxels, or do not denoise",
        )
    values = rows.take(distinct_frames, axis=1)
    scale = max(values.max(), -values.min())
    values /= scale
    offsets = _DEFAULT_STEP_PPM * np.arange(values.shape[1]) if offsets_ppm is None else offsets_ppm[distinct_frames]
    with seed_torch(seed):
        denoised, rank = _apply_method(method, values, valid_mask, offsets, device, progress)
    columns = valid_frames if len(valid_frames) < rows.shape[1] else slice(None)  # a slice is faster
    rows[:, columns] = scale * denoised.take(inverse, axis=1)
    view[valid_mask] = rows

    residuals = np.subtract(values, denoised, out=values)
    # In air the residual is the Rician floor, which says nothing about the tissue.
    is_tissue = np.abs(denoised).max(axis=1) > _MIN_TISSUE_SNR * residuals.std()
    if is_tissue.sum() >= MIN_VOXELS:
        valid_mask[valid_mask] = is_tissue
        residuals = residuals[is_tissue]
    progress(ProgressEvent(1, "Denoising"))
    return DenoisingResult(
        frames=result,
        rank=rank,
        noise_removed=float(scale * np.sqrt(np.mean(residuals**2))),
        residual_structure=_compute_neighbour_correlation(residuals, valid_mask),
    )


def _convert_to_real_array(value: ArrayLike, name: str) -> NDArray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"the value is not an array ({error})", "Pass a NumPy array", name) from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"the data type is {array.dtype}", "Pass an array of real numbers", name)
    return array


def _convert_to_finite_array(value: ArrayLike, name: str, shape: tuple[int, ...]) -> NDArray:
    array = _convert_to_real_array(value, name)
    if array.shape != shape:
        raise InputError(f"the shape {array.shape} does not match frames", f"Pass an array of shape {shape}", name)
    if not np.isfinite(array).all():
        raise InputError("the array contains NaN or infinity", "Pass finite values", name)
    return array


def _apply_method(
    method: DenoiseMethod,
    values: FloatArray,
    mask: BoolArray,
    offsets_ppm: FloatArray,
    device: torch.device,
    progress: ProgressCallback,
) -> tuple[FloatArray, int]:
    """Return the denoised (voxel, frame) values and their rank."""
    match method:
        case "iris":
            return denoise_iris(values, mask, offsets_ppm, device=device, progress=progress)
        case "iris-paper":
            return denoise_iris_paper(values, mask, device=device, progress=progress)
        case "mppca":
            return denoise_mppca(values, mask)
        case "mlsvd":
            return denoise_mlsvd(values, mask)
        case "svd":
            return denoise_svd(values)


def _select_valid_data(frames: FloatArray, mask: BoolArray) -> tuple[BoolArray, list[int]]:
    """Return the mask of the voxels and the indices of the frames to denoise."""
    is_finite = np.isfinite(frames)
    finite_counts = is_finite[mask].sum(axis=0)
    is_valid_frame = finite_counts > _MIN_FINITE_FRACTION * finite_counts.max()
    valid_mask = mask & (is_finite | ~is_valid_frame).all(axis=3)
    if valid_mask.sum() >= MIN_VOXELS and is_valid_frame.sum() >= MIN_FRAMES:
        rows = frames[valid_mask].compress(is_valid_frame, axis=1)
        valid_mask[valid_mask] = (np.ptp(rows, axis=1) > 0) & ~find_normalised_background(rows)
    return valid_mask, np.flatnonzero(is_valid_frame).tolist()


def _find_first_occurrences(rows: FloatArray, frame_indices: list[int]) -> Iterator[int]:
    """Yield, for each of `frame_indices`, the first of them whose column of `rows` is identical."""
    frames_by_fingerprint: dict[bytes, list[int]] = {}
    for frame in frame_indices:
        fingerprint = rows[:: len(rows) // _FINGERPRINT_VOXELS + 1, frame].tobytes()
        candidates = frames_by_fingerprint.setdefault(fingerprint, [])
        first = next((other for other in candidates if np.array_equal(rows[:, other], rows[:, frame])), frame)
        if first == frame:
            candidates.append(frame)
        yield first


def _compute_neighbour_correlation(values: FloatArray, mask: BoolArray) -> float:
    rows = compute_row_indices(mask)
    first_rows = np.r_[rows[1:].ravel(), rows[:, 1:].ravel()]
    second_rows = np.r_[rows[:-1].ravel(), rows[:, :-1].ravel()]
    pairs = np.flatnonzero((first_rows >= 0) & (second_rows >= 0))
    pairs = pairs[:: len(pairs) // _MAX_CORRELATION_PAIRS + 1]
    first, second = values[first_rows[pairs]], values[second_rows[pairs]]
    return float(np.vdot(first, second) / max(float(np.linalg.norm(first) * np.linalg.norm(second)), 1e-30))
