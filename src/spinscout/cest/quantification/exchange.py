"""From an exam to maps of exchange rate, proton fraction and concentration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spinscout.cest.alignment import estimate_field_map, estimate_relative_b1
from spinscout.cest.anatomical_scans import derive_relaxation_maps
from spinscout.cest.companions import sample_map
from spinscout.cest.exam import Exam
from spinscout.cest.quantification.exchange_maps import build_exchange_maps
from spinscout.cest.quantification.fitting import fit_voxels
from spinscout.cest.quantification.frames import ExamFrames, QuantitativeMaps, collect_frames
from spinscout.cest.quantification.model import ExchangeModel, FieldMaps
from spinscout.cest.quantification.protocol import RAD_S_PER_UT, Protocol, build_protocol
from spinscout.cest.quantification.solutes import Solute, parse_solutes
from spinscout.compute.blas import limit_blas_threads
from spinscout.compute.device import CPU, select_device
from spinscout.core import results
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.image import FloatArray
from spinscout.core.progress import ProgressCallback, ProgressEvent, ignore_progress
from spinscout.errors import InputError, attach_error_source
from spinscout.physics.schedule import Schedule
from spinscout.settings import Device, MtLineshape, QuantifySettings

_MAX_SOLUTE_DISTANCE_PPM = 2.0  # from the nearest offset, or that fraction of a large shift
_MAX_RELATIVE_SOLUTE_DISTANCE = 0.2
_MIN_FRAME_COUNT = 4  # S0, a rate, a fraction, and one degree of freedom


@dataclass(frozen=True, eq=False, kw_only=True)
class Exchange(QuantitativeMaps):
    """The maps of an exchange fit, and its signals.

    Attributes:
        solutes: The fitted solutes.
        measured: (voxel, frame) signals in acquisition order, as fractions of the fitted equilibrium signal.
        fitted: (voxel, frame) the model's values for them.
        offsets_ppm: (frame,) offsets.
        b1_ut: (frame,) peak amplitudes.
        saturation_s: (frame,) saturation times.
        solver: "eigenmode" or "matrix exponential".
        device: The type of the device that ran the fit.
    """

    solutes: tuple[Solute, ...]
    measured: FloatArray
    fitted: FloatArray
    offsets_ppm: FloatArray
    b1_ut: FloatArray
    saturation_s: FloatArray
    solver: str
    device: str


@limit_blas_threads
def quantify_exchange(
    exam: Exam,
    solutes: str | Sequence[str],
    *,
    mt: MtLineshape = "none",
    sequences: Sequence[Schedule] = (),
    repetition_time_s: float | None = None,
    flip_angle_degrees: float | None = None,
    motion: bool = True,
    device: Device = "auto",
    progress: ProgressCallback = ignore_progress,
) -> Exchange:
    """Fit the Bloch-McConnell equations to every voxel. The exam's T1, T2, B0 and B1 maps are used where they exist.

    Args:
        exam: Z-spectra at one or more powers or saturation times, or a fingerprinting schedule.
        solutes: Each as NAME:PPM:PROTONS, or NAME:PPM:PROTONS:T2_MS if its T2 is known.
        mt: The line of a semisolid pool, or "none".
        sequences: One per CEST scan, from `read_pulse_sequence`. Without them, pulses are blocks.
        repetition_time_s: The time from one saturation to the next, instead of the header's.
        flip_angle_degrees: The readout's flip angle, instead of the header's.
        motion: Whether to correct rigid motion between frames.
        device: Where the fit runs.
        progress: Receives progress events.

    Returns:
        NAME_rate (1/s), NAME_fraction and NAME_mm for each solute, and the other fitted parameters, each with its
        standard error NAME_..._se. A value that the data do not determine is NaN; `omitted` gives the cause for a map
        that has no other.

    Raises:
        InputError: An argument is invalid, or the saturation power, time or field strength is unknown.

    Examples:
        >>> import numpy as np
        >>> import spinscout as ss
        >>> from spinscout.simulate.bloch import Pool, SpinSystem, saturate
        >>> offsets_ppm = np.tile(np.linspace(-4, 4, 33), 3)
        >>> b1_ut = np.repeat([0.5, 1.5, 3], 33)
        >>> z = saturate(SpinSystem(3, 0.3, (Pool(1.9, 50 * 4 / 111e3, 300, 0.04),)), offsets_ppm, b1_ut, 5, 9.4)
        >>> exam = ss.Exam.from_arrays(
        ...     np.tile(z, (4, 4, 1)), offsets_ppm, b1_ut=b1_ut, saturation_time_s=5, field_strength_t=9.4,
        ...     normalized=True,
        ... )
        >>> exchange = ss.quantify_exchange(exam, solutes=["creatine:1.9:4"])
        >>> round(float(exchange["creatine_mm"].data.mean())), round(float(exchange["creatine_rate"].data.mean()), -1)
        (50, 300.0)
    """
    QuantifySettings(mt=mt, repetition_time=repetition_time_s, flip_angle=flip_angle_degrees, device=device)
    parsed_solutes = parse_solutes(solutes)
    torch_device = select_device(device)
    if torch_device.type != "cuda":  # the fit needs double precision, which MPS lacks
        torch_device = CPU
    with attach_error_source(exam.metadata.source):
        progress(ProgressEvent(0, "Correcting motion"))
        frames, maps = _sample_field_maps(collect_frames(exam, motion=motion))
        protocol = build_protocol(
            frames, sequences=sequences, repetition_time_s=repetition_time_s, flip_angle_degrees=flip_angle_degrees
        )
        lineshape = None if mt == "none" else mt
        schedule = protocol.candidates[0].schedule
        model = ExchangeModel(parsed_solutes, lineshape, schedule, protocol.rad_s_per_ppm, torch_device.type == "cpu")
        _check_sampling(model, protocol)
    fit = fit_voxels(
        protocol.signals,
        model,
        scale_groups=protocol.scale_groups,
        maps=maps,
        device=torch_device,
        alternatives=[candidate.schedule for candidate in protocol.candidates[1:]],
        is_normalized=exam.series[0].saturation.normalized,
        progress=progress,
    )
    candidate = protocol.candidates[fit.schedule_index]
    s0 = np.where(fit.s0 > 0, fit.s0, np.nan)
    measured = protocol.signals / s0
    model = replace(model, schedule=candidate.schedule)
    parameter_maps = build_exchange_maps(frames, model, fit, maps, measured, is_schedule_wrong=candidate.is_trial)
    acquired = slice(frames.signals.shape[1])
    return Exchange(
        by_name=parameter_maps.by_name,
        omitted=parameter_maps.omitted,
        frames=frames,
        diagnostics=frames.diagnostics + candidate.assumptions + parameter_maps.diagnostics,
        solutes=parsed_solutes,
        measured=measured[:, acquired],
        fitted=(fit.fitted / s0)[:, acquired],
        offsets_ppm=schedule.offsets_rad_s[acquired] / protocol.rad_s_per_ppm,
        b1_ut=schedule.nutation_rad_s[acquired] / RAD_S_PER_UT,
        saturation_s=schedule.saturation_s[acquired],
        solver="eigenmode" if model.uses_eigenmode else "matrix exponential",
        device=torch_device.type,
    )


def _sample_field_maps(frames: ExamFrames) -> tuple[ExamFrames, FieldMaps]:
    """Return the frames of the voxels at which every given map has a value, and those values."""
    exam = frames.exam
    field_map = estimate_field_map(exam, frames.mask)
    images = derive_relaxation_maps(exam, frames.mask)
    t1_s, t2_s = (
        sample_map(images[name], frames.mask) if name in images else None for name in (results.T1MAP, results.T2MAP)
    )
    water_ppm = field_map.water_ppm if field_map else None
    carrier_mhz = exam.series[0].saturation.carrier_mhz
    if field_map and field_map.carrier_mhz and carrier_mhz:
        water_ppm = field_map.water_ppm + 1e6 * (field_map.carrier_mhz / carrier_mhz - 1)
    given = [t1_s, t2_s, water_ppm, estimate_relative_b1(exam, frames.mask, field_map)]
    is_complete = np.isfinite([frames.brightness, *(item for item in given if item is not None)])
    is_complete = is_complete.all(axis=0)
    if not is_complete.any():
        raise InputError("its T1, T2, B0 and B1 maps have no voxel of the mask in common", "Omit a map with `none`")
    if not is_complete.all():
        message = (
            f"{np.count_nonzero(~is_complete)} voxel(s) are excluded, as a T1, T2, B0 or B1 map has no value there."
        )
        frames = frames.take(is_complete, Diagnostic("voxels-without-map", "info", message))
    return frames, FieldMaps(*(None if item is None else item[is_complete].astype(float) for item in given))


def _check_sampling(model: ExchangeModel, protocol: Protocol) -> None:
    frame_count = np.isfinite(protocol.signals).all(axis=0).sum()
    if frame_count < _MIN_FRAME_COUNT or not len(model.sampled_ppm):
        cause = f"it has {frame_count} frame(s) at {len(model.sampled_ppm)} offset(s)"
        raise InputError(cause, f"Give at least {_MIN_FRAME_COUNT} frames, at several saturation powers or offsets")
    for solute in model.solutes:
        nearest_ppm = model.sampled_ppm[np.abs(model.sampled_ppm - solute.shift_ppm).argmin()]
        limit_ppm = max(_MAX_SOLUTE_DISTANCE_PPM, _MAX_RELATIVE_SOLUTE_DISTANCE * abs(solute.shift_ppm))
        if abs(nearest_ppm - solute.shift_ppm) > limit_ppm:
            cause = (
                f"no frame saturates {solute.name} at {solute.shift_ppm:g} ppm; the nearest is at {nearest_ppm:g} ppm"
            )
            raise InputError(cause, "Check the sign and the unit of the shift and of the offsets")
