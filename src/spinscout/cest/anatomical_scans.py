"""An exam's T2W, diffusion and relaxation scans, registered to its CEST series and converted to maps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from spinscout.anatomy import decay
from spinscout.anatomy.registration import Registration, register_to_cest
from spinscout.cest.companions import CompanionImage, sample_map
from spinscout.cest.corrections.stacking import FrameStack
from spinscout.cest.exam import Exam
from spinscout.cest.mask import average_bright_frames, segment_foreground
from spinscout.core import results
from spinscout.core.image import FloatArray, Image, is_same_grid
from spinscout.errors import InputError

MAP_UNITS = {results.ADC: "mm2/s", results.T1MAP: "s", results.T2MAP: "s"}

_UNWEIGHTED_B_TOLERANCE = 20  # s/mm2 above the lowest b-value; imaging gradients add about this much
_MIN_B_VALUE_RANGE = 100  # s/mm2; a smaller range does not determine an ADC
_MIN_RELAXATION_TIME_COUNT = 3  # an amplitude, a rate, and one more to check the fit
_MAX_RELAXATION_TIME_S = 10  # a map that mostly exceeds this is in ms


@dataclass(frozen=True)
class Anatomy:
    """The images derived from an exam's anatomical scans.

    Attributes:
        images: By result name, each on its own grid with its corrected affine.
        registrations: The registration of `t2w` and of `dwi`, where it ran.
        omitted: The cause for each map that could not be computed.
        moved_affines: The header's affine of each image that registration moved, by result name.
    """

    images: Mapping[str, Image]
    registrations: Mapping[str, Registration]
    omitted: Mapping[str, str]
    moved_affines: Mapping[str, FloatArray]

    def apply_registration(self, image: CompanionImage) -> CompanionImage:
        """Move a mask or label image with the scan that it was drawn on, which is recognised by its grid."""
        for name, header_affine in self.moved_affines.items():
            scan = self.images[name]
            if is_same_grid(image.grid_shape, image.affine, scan.grid_shape, header_affine):
                return replace(image, affine=scan.affine)
        return image


def derive_anatomy(exam: Exam, stack: FrameStack, mask: Image, *, register: bool) -> Anatomy:
    """Register the T2W and diffusion scans to `stack`, and fit ADC, T1 and T2.

    Args:
        exam: The source of the scans.
        stack: The motion-corrected CEST frames.
        mask: The voxels in which the unit of a given relaxation map is checked.
        register: Whether to refine the headers' alignment.
    """
    images: dict[str, Image] = {}
    omitted: dict[str, str] = {}
    moving_images: dict[str, Image] = {}
    if exam.t2w:
        images[results.T2W] = moving_images[results.T2W] = exam.t2w.compute_mean_frame()
    if exam.dwi:
        moving_images[results.DWI], diffusion_images = _derive_diffusion_images(exam.dwi)
        images |= diffusion_images
    if results.ADC not in images:
        omitted[results.ADC] = "it needs a diffusion scan with two b-values, whose signal decays"
    images |= derive_relaxation_maps(exam, mask)
    for name, label, scan in ((results.T1MAP, "T1", exam.t1), (results.T2MAP, "T2", exam.t2)):
        if name not in images:
            omitted[name] = "its fit failed in every voxel" if scan else f"it needs a {label} series or map"
    if not (register and exam.metadata.has_geometry and moving_images):
        return Anatomy(images, {}, omitted, {})

    fixed = stack.image.with_data(average_bright_frames(stack.image.data))
    registrations = {name: register_to_cest(moving, fixed, stack.tissue) for name, moving in moving_images.items()}
    for name, image in images.items():
        if registration := registrations.get(results.DWI if name == results.ADC else name):
            images[name] = Image(image.data, registration.correction @ image.affine)
    moved_affines = {
        name: moving.affine
        for name, moving in moving_images.items()
        # An image on the CEST grid was drawn on the CEST series, even if a moved scan shares that grid.
        if registrations[name].displacement_mm
        and not is_same_grid(moving.grid_shape, moving.affine, fixed.grid_shape, fixed.affine)
    }
    return Anatomy(images, registrations, omitted, moved_affines)


def derive_relaxation_maps(exam: Exam, mask: Image) -> dict[str, Image]:
    """Return the T1 and T2 maps in seconds that have a value, by result name. Units are checked in `mask`."""
    images = {}
    for name, label, scan, fit in (
        (results.T1MAP, "T1", exam.t1, decay.fit_t1),
        (results.T2MAP, "T2", exam.t2, decay.fit_t2),
    ):
        if scan is not None:
            is_map = scan.frames.shape[3] == 1
            images[name] = (
                _validate_relaxation_map(scan, label, mask) if is_map else _fit_relaxation_series(scan, label, fit)
            )
    return {name: image for name, image in images.items() if np.isfinite(image.data).any()}


def _derive_diffusion_images(dwi: CompanionImage) -> tuple[Image, dict[str, Image]]:
    """Return the unweighted image, and the trace image and ADC by result name."""
    b_values = np.zeros(1) if dwi.b_values is None and dwi.frames.shape[3] == 1 else dwi.b_values
    if b_values is None:
        remedy = "Put them in a .bval file of the same name, or use --dwi none"
        raise InputError("it has no b-values", remedy, dwi.source)
    unweighted = dwi.frames[..., b_values <= b_values.min() + _UNWEIGHTED_B_TOLERANCE].mean(axis=3)
    images = {results.DWI: dwi.with_data(decay.compute_trace_image(dwi.frames, b_values))}
    if np.ptp(b_values) >= _MIN_B_VALUE_RANGE:
        adc = _mask_background(decay.fit_adc(dwi.frames, b_values), unweighted)
        if np.isfinite(adc).any():
            images[results.ADC] = dwi.with_data(adc)
    return dwi.with_data(unweighted), images


def _validate_relaxation_map(scan: CompanionImage, label: str, mask: Image) -> Image:
    image = scan.with_data(np.where(scan.data > 0, scan.data, np.nan))
    times_s = sample_map(image, mask)
    if (times_s > _MAX_RELAXATION_TIME_S).sum() > np.isfinite(times_s).sum() / 2:
        cause = f"its median in the mask is {np.nanmedian(times_s):.4g}, which is not in seconds"
        raise InputError(cause, f"Divide a map in ms by 1000, or use --{label.lower()} none", scan.source)
    return image


def _fit_relaxation_series(
    scan: CompanionImage, label: str, fit: Callable[[FloatArray, FloatArray], FloatArray]
) -> Image:
    if scan.times_ms is None or len(np.unique(scan.times_ms)) < _MIN_RELAXATION_TIME_COUNT:
        cause = f"it is not a {label} series of at least {_MIN_RELAXATION_TIME_COUNT} distinct times"
        raise InputError(cause, "Give a map in seconds", scan.source)
    times_s = fit(scan.frames, scan.times_ms / 1000)
    return scan.with_data(_mask_background(times_s, average_bright_frames(scan.frames)))


def _mask_background(values: FloatArray, magnitude: FloatArray) -> FloatArray:
    return np.where(segment_foreground(magnitude), values, np.nan)
