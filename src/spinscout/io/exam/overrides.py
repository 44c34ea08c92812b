"""User options that override the saturation parameters in a scan's header."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spinscout.cest.series import Saturation
from spinscout.errors import InputError, attach_error_source
from spinscout.io.bruker.dialects import parse_dialect
from spinscout.io.images import sidecar
from spinscout.io.images.matlab import read_matlab_offsets
from spinscout.io.offset_units import OffsetList, build_offset_list
from spinscout.io.pulseq import read_pulseq_saturation
from spinscout.io.scan import Role, Scan, format_scan_names
from spinscout.io.tables.offsets import read_offsets
from spinscout.settings import ReadSettings, split_file_list

_FIELD_MAP_ROLES = (Role.WASABI, Role.WASSR)
_SERIES_ROLES = (Role.CEST, Role.OTHER, *_FIELD_MAP_ROLES)
_FIELD_TOLERANCE = 0.02  # relative; magnets that are called 3 T differ by 3.6%


@dataclass(frozen=True)
class _OffsetFile:
    """One value of `--offsets`. `saturation` has the other parameters of a sidecar or a Pulseq file."""

    path: Path
    offsets: OffsetList
    saturation: Saturation | None = None

    @property
    def frame_count(self) -> int:
        return len(self.offsets.values)


def apply_user_offsets(scans: list[Scan], settings: ReadSettings) -> list[Scan]:
    """Return `scans` with `--field-strength` and `--offsets` applied.

    A single list has either one entry per frame of each scan, or one per frame of all scans in sequence. Several
    lists are left to `assign_offset_lists`.
    """
    scans = [replace(scan, saturation=_override_field_strength(scan, settings.field_strength)) for scan in scans]
    paths = split_file_list(settings.offsets)
    if not paths:
        _check_offset_parameter_used(scans, settings.offset_parameter)
    if len(paths) != 1:
        return scans
    frame_counts = [scan.frame_count for scan in scans]
    file = _read_offset_file(Path(paths[0]), settings, [*frame_counts, sum(frame_counts)])
    _check_offset_count(file, scans)
    starts = np.cumsum([0, *frame_counts[:-1]]) % file.frame_count
    return [_apply_offset_file(scan, file, start) for scan, start in zip(scans, starts, strict=True)]


def assign_offset_lists(scans: list[Scan], settings: ReadSettings) -> list[Scan]:
    """If `--offsets` has several lists, apply each to the series that has as many frames."""
    paths = split_file_list(settings.offsets)
    if len(paths) < 2:
        return scans
    series = [scan for scan in scans if scan.read_voxels and scan.role in _SERIES_ROLES]
    files = [_read_offset_file(Path(path), settings, [scan.frame_count for scan in series]) for path in paths]
    updated_scans = {}
    for frame_count in dict.fromkeys(file.frame_count for file in files):
        for scan, file in _pair_series([file for file in files if file.frame_count == frame_count], series):
            saturation = _override_field_strength(scan, settings.field_strength)
            role = scan.role if scan.role in _FIELD_MAP_ROLES else _get_named_role(file.path.name)
            updated_scans[id(scan)] = replace(_apply_offset_file(replace(scan, saturation=saturation), file), role=role)
    return [updated_scans.get(id(scan), scan) for scan in scans]


def _get_named_role(name: str) -> Role:
    return next((role for role in _FIELD_MAP_ROLES if role in name.lower()), Role.CEST)


def _pair_series(files: list[_OffsetFile], series: list[Scan]) -> list[tuple[Scan, _OffsetFile]]:
    """Pair lists of one length with the series of that length: by WASABI or WASSR in their names, then in order."""
    frame_count = files[0].frame_count
    matches = [scan for scan in series if scan.frame_count == frame_count]
    matches = [scan for scan in matches if not scan.has_offsets] or matches
    scan_roles = [_get_named_role(f"{scan.name} {scan.title}") for scan in matches]
    file_roles = [_get_named_role(file.path.name) for file in files]
    if len(files) == 1 and len(set(scan_roles)) == 1:
        return [(scan, files[0]) for scan in matches]
    if len(files) != len(matches):
        names = f" ({format_scan_names(matches)})" if matches else ""
        raise InputError(
            f"{len(matches)} series{names} have {frame_count} frames, but {len(files)} of the lists have that length",
            "Give --offsets once for each series; `spinscout info` shows their frame counts",
            files[0].path,
        )
    if sorted(scan_roles) == sorted(file_roles):
        matches = [matches[index] for index in np.argsort(scan_roles, stable=True)]
        files = [files[index] for index in np.argsort(file_roles, stable=True)]
    return list(zip(matches, files, strict=True))


def _apply_offset_file(scan: Scan, file: _OffsetFile, start: int = 0) -> Scan:
    """Give `scan` the offsets of `file` from the index `start`."""
    assert scan.saturation
    saturation = scan.saturation
    indices = start + np.arange(scan.frame_count)
    with attach_error_source(file.path):
        if file.saturation:
            if file.path.suffix.lower() == ".seq":
                _check_sequence_frequency(file.saturation, saturation)
            saturation = _merge_saturations(saturation, file.saturation.take(indices))
        offsets_ppm = file.offsets.to_ppm(saturation.field_t)[indices]
    return replace(
        scan,
        saturation=replace(saturation, offsets_ppm=offsets_ppm),
        role=Role.CEST,
        error=None,
        offset_origin=file.path.name,
        offset_unit=file.offsets.unit,
        files=(*scan.files, file.path),
    )


def _check_sequence_frequency(sequence: Saturation, header: Saturation) -> None:
    """A Pulseq file stores its pulses in Hz, so its offsets in ppm hold only at the frequency it was written for."""
    written_mhz = sequence.carrier_mhz
    if written_mhz and header.carrier_mhz and not np.isclose(written_mhz, header.carrier_mhz, rtol=_FIELD_TOLERANCE):
        cause = f"it was written for {written_mhz:g} MHz, but the scan's carrier is at {header.carrier_mhz:g} MHz"
        raise InputError(cause, "Give the sequence that was run, or its offsets as a list in Hz")


def _override_field_strength(scan: Scan, field_t: float | None) -> Saturation:
    """Override a nominal field strength (a 3 T magnet may be 2.89 T), but not an exact carrier frequency."""
    if field_t is not None and not 0 < field_t <= sidecar.MAX_FIELD_T:
        raise InputError(f"{field_t:g} is not a field strength in tesla", "Give 7.05 for 300 MHz", "--field-strength")
    unknown = np.full(scan.frame_count, np.nan)
    saturation = scan.saturation or Saturation(unknown, unknown)
    return saturation if saturation.carrier_mhz or not field_t else replace(saturation, field_t=field_t)


def _check_offset_parameter_used(scans: list[Scan], offset_parameter: str | None) -> None:
    name = offset_parameter and parse_dialect(offset_parameter).parameter
    if name and all(scan.has_offsets and scan.offset_origin != name for scan in scans):
        raise InputError(
            f"it has no offsets in {name}, but has offsets in {scans[0].offset_origin}",
            "Check the parameter's spelling, or remove --offset-parameter",
            scans[0].path,
        )


def _check_offset_count(file: _OffsetFile, scans: list[Scan]) -> None:
    frame_counts = [scan.frame_count for scan in scans]
    if file.frame_count != sum(frame_counts) and set(frame_counts) != {file.frame_count}:
        remedy = "List one offset per frame, with repeats and reference frames, for a series of (x, y, slice, frame)"
        raise InputError(
            f"it lists {file.frame_count} offsets, but {scans[0].path} has {' + '.join(map(str, frame_counts))} frames",
            remedy if len(scans) == 1 else f"{remedy}. Give --offsets once for each series, or choose with --scans",
            file.path,
        )


def _read_offset_file(path: Path, settings: ReadSettings, frame_counts: Sequence[int]) -> _OffsetFile:
    unit = settings.offset_unit
    with attach_error_source(path):
        match path.suffix.lower():
            case ".json":
                saturation = _read_sidecar_saturation(path)
            case ".seq":
                saturation = read_pulseq_saturation(path)
            case ".mat":
                offsets = read_matlab_offsets(path, frame_counts, variable_options=settings.variable, offset_unit=unit)
                return _OffsetFile(path, offsets)
            case _:
                return _OffsetFile(path, read_offsets(path, offset_unit=unit))
        offsets = build_offset_list(saturation.offsets_ppm, stated_unit="ppm", offset_unit=unit)
        return _OffsetFile(path, offsets, saturation)


def _read_sidecar_saturation(path: Path) -> Saturation:
    fields = sidecar.read_sidecar(path)
    offsets_ppm = sidecar.parse_number_list(fields, "OffsetsPpm")
    if offsets_ppm is None or not len(offsets_ppm):
        raise InputError("it has no OffsetsPpm", "Add one offset per frame, under that key")
    return sidecar.parse_saturation(fields, len(offsets_ppm))


def _merge_saturations(header: Saturation, override: Saturation) -> Saturation:
    """Prefer the field strength of `header`, and every other parameter of `override`."""
    times_s = override.repetition_times_s
    return replace(
        header,
        b1_ut=np.where(np.isnan(override.b1_ut), header.b1_ut, override.b1_ut),
        time_s=override.time_s or (header.time_s if override.frame_times_s is None else None),
        frame_times_s=(header if np.isnan(override.get_frame_times_s()).all() else override).frame_times_s,
        field_t=header.field_t or override.field_t,
        normalized=header.normalized or override.normalized,
        duty_cycle=override.duty_cycle or header.duty_cycle,
        pulse_count=override.pulse_count or header.pulse_count,
        repetition_times_s=header.repetition_times_s if times_s is None else times_s,
        flip_angle_degrees=override.flip_angle_degrees or header.flip_angle_degrees,
    )
