"""ASL scans of a warped MNI152 brain with known perfusion. Only the kinetic model is that of `simulate asl`."""

import json

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from spinscout.asl.registration.template import load_template
from spinscout.asl.series.acquisition import AslSeries, VolumeType
from spinscout.core.image import Image
from spinscout.io.asl.sidecar import parse_acquisition
from spinscout.io.images.nifti import write_nifti
from spinscout.io.images.sidecar import normalise_key
from spinscout.simulate.asl import kinetics

SIDECAR = {
    "ArterialSpinLabelingType": "PCASL",
    "MagneticFieldStrength": 3,
    "MRAcquisitionType": "3D",
    "PostLabelingDelay": 1.8,
    "LabelingDuration": 1.8,
    "RepetitionTimePreparation": 6.0,
    "BackgroundSuppression": True,
    "LabelingEfficiency": 0.85,
}
SIGNAL_PER_CBF = 2 * 0.85 * 1.65 * (1 - np.exp(-1.8 / 1.65)) * np.exp(-1.8 / 1.65) / 5400
ARTEFACTS = ("poor labelling", "delayed arrival", "motion", "low contrast", "low signal", "coverage")


def draw_smooth_field(rng, shape, voxels):
    field = ndimage.gaussian_filter(rng.normal(size=shape), voxels, mode="wrap")
    return field / field.std()


class SimulatedHead:
    """A simulated head. `severity` ranges from 0, just outside the normal range, to 1."""

    def __init__(self, seed=0, artefact="", severity=1.0, voxel_mm=(4, 4, 6), warp_mm=2.0, variability=1.0):
        self.rng = rng = np.random.default_rng(seed)
        self.artefact = artefact
        self.severity = severity
        self.variability = variability
        template = load_template()
        shape = tuple(np.round(np.divide((192, 224, 156), voxel_mm)).astype(int))
        self.affine = np.diag([*voxel_mm, 1.0])
        self.affine[:3, 3] = -np.multiply(shape, voxel_mm) / 2 + (10, 5, -20)
        self.to_mni = np.eye(4)
        self.to_mni[:3, :3] = Rotation.from_rotvec(rng.normal(0, 0.07, 3)).as_matrix() * rng.normal(1.06, 0.03, 3)
        self.to_mni[:3, 3] = rng.normal((0, -18, 10), 3) - self.to_mni[:3, :3] @ (10, 5, -20)
        positions = Image(np.empty(0), self.to_mni @ self.affine).to_ras(np.moveaxis(np.indices(shape), 0, -1))
        positions = positions + warp_mm * np.stack(
            [draw_smooth_field(rng, shape, 14 / np.array(voxel_mm)) for _ in "xyz"], -1
        )
        maps = np.stack(
            [template.grey, template.white, template.csf, (template.depth_mm < -6) & (template.depth_mm > -13)], 3
        )
        grey, white, fluid, scalp = np.moveaxis(np.nan_to_num(template.grid.with_data(maps).sample(positions)), 3, 0)
        x, y, z = np.moveaxis(positions, -1, 0)
        self.m0 = 1000 * (grey + 0.8 * white + 1.2 * fluid + 0.5 * scalp * (z > -20))
        self.grey_cbf = 55 * np.exp(0.14 * variability * rng.normal())
        white_ratio = 0.38 * np.exp(0.08 * variability * rng.normal())
        if artefact == "low contrast" and rng.random() < 0.5:
            white_ratio = 0.6 + 0.35 * severity
        elif artefact == "low contrast":
            grey, white = (
                ndimage.gaussian_filter(volume, (3 + 4 * severity) / np.array(voxel_mm)) for volume in (grey, white)
            )
        self.cbf = self.grey_cbf * (grey + white_ratio * white)
        self.cbf *= 1 + 0.06 * variability * draw_smooth_field(rng, shape, 18 / np.array(voxel_mm))
        distal = np.clip(np.sqrt(x**2 + (y + 5) ** 2 + (z + 10) ** 2) / 50 - 0.8, 0, 1)
        self.cbf *= 1 - distal * (
            0.3 + 0.5 * severity if artefact == "delayed arrival" else 0.15 * variability * rng.random()
        )
        if artefact == "delayed arrival":
            spots = ndimage.gaussian_filter(1.0 * (rng.random(shape) < 0.004 * grey * (1 - distal)), 0.7)
            self.cbf += spots / spots.max() * self.grey_cbf * (1.5 + 3 * severity)
        if artefact == "poor labelling":
            territory_index = rng.integers(4)
            region = (x < 0, (x > 15) & (y > -60) & (z > -25), (y < -55) | (z < -25), True)[territory_index]
            self.cbf *= 1 - region * (0.3 + 0.2 * (territory_index == 3) + 0.4 * severity)

    def apply_motion(self, volume, parameters):
        transform = np.eye(4)
        transform[:3, :3] = Rotation.from_rotvec(parameters[3:] / 50).as_matrix()
        transform[:3, 3] = parameters[:3]
        matrix = np.linalg.solve(self.affine, np.linalg.inv(transform) @ self.affine)
        return ndimage.affine_transform(volume, matrix, order=1, mode="nearest")

    def simulate_series(self, pairs=6, suppressed=0.15, noise=2.5, jitter_mm=0.0):
        """Simulate M0, followed by alternating control and label volumes."""
        rng = self.rng
        control = suppressed * self.m0
        noise *= np.exp(0.15 * self.variability * rng.normal()) * (
            2 + 3 * self.severity if self.artefact == "low signal" else 1
        )
        volumes = [self.m0, *[control, control - self.cbf * SIGNAL_PER_CBF * self.m0] * pairs]
        path = np.cumsum(rng.normal(0, jitter_mm * np.exp(0.3 * rng.normal()), (len(volumes), 6)), axis=0)
        if self.artefact == "motion":
            for index in rng.choice(np.arange(1, len(volumes)), 1 + pairs // 3, replace=False):
                path[index] += rng.normal(0, 0.5 + 1.5 * self.severity, 6)
        volumes = [
            self.apply_motion(volume, step) if step.any() else volume
            for volume, step in zip(volumes, path, strict=True)
        ]
        data = np.stack(volumes, 3) + rng.normal(0, noise, (*control.shape, len(volumes)))
        return self._crop_slab(data)

    def _crop_slab(self, data):
        slice_count = round(data.shape[2] * (0.7 - 0.2 * self.severity)) if self.artefact == "coverage" else None
        return Image(data[:, :, :slice_count].astype(np.float32), self.affine)

    def simulate_cbf_map(self, **options):
        data = self.simulate_series(**options).data
        difference = (data[..., 1::2] - data[..., 2::2]).mean(axis=3)
        return Image(difference / np.maximum(data[..., 0], 600) / SIGNAL_PER_CBF, self.affine)


def write_scan(path, image, volume_types=None, **fields):
    """Write a scan, its aslcontext and its sidecar. A field that is None is omitted."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_nifti(path, image)
    stem = path.name.split(".")[0]
    sidecar = {key: value for key, value in (SIDECAR | fields).items() if value is not None}
    path.with_name(f"{stem}.json").write_text(json.dumps(sidecar))
    if volume_types:
        path.with_name(f"{stem}context.tsv").write_text("\n".join(["volume_type", *volume_types, ""]))
    return path


def list_volume_types(series):
    return ["m0scan", *["control", "label"] * (series.data.shape[3] // 2)]


def write_cohort(directory, count, seed, as_maps=False, **options):
    """Write a cohort with 20% outliers, half of them poorly labelled, and return each scan's artefact."""
    rng = np.random.default_rng(seed)
    artefacts = {}
    for index in range(count):
        outlier_index = index // 5
        artefact = "" if index % 5 else ARTEFACTS[1 + outlier_index // 2 % 5] if outlier_index % 2 else ARTEFACTS[0]
        head = SimulatedHead(rng.integers(2**32), artefact, rng.random())
        name = f"sub-{index:04}"
        if as_maps:
            path = directory / f"{name}_cbf.nii.gz"
            directory.mkdir(exist_ok=True)
            write_nifti(path, head.simulate_cbf_map(**options))
        else:
            series = head.simulate_series(**options)
            path = write_scan(directory / name / "perf" / f"{name}_asl.nii.gz", series, list_volume_types(series))
        artefacts[str(path)] = artefact
    return artefacts


def build_series(image, volume_types=None, m0=None, **fields):
    """Return the series that these volume types and sidecar fields describe. A field that is None is omitted."""
    fields = {normalise_key(key): value for key, value in (SIDECAR | fields).items() if value is not None}
    volume_types = volume_types and tuple(map(VolumeType, volume_types))
    return AslSeries(image, parse_acquisition(fields, image.data.shape, volume_types)[0], m0)


def simulate_multi_pld(
    head, plds_s, *, is_pulsed=False, label_t1_s=1.3, slice_time_s=0.0, noise=0.5, arterial_fraction=0.0
):
    """Return M0 and one difference image per PLD as a series, and the true arterial transit times."""
    shape = head.m0.shape
    att_s = (1.2 + 0.2 * draw_smooth_field(head.rng, shape, 4)).clip(0.6, 1.8) * (0.62 if is_pulsed else 1)
    duration_s = 0.8 if is_pulsed else 1.8
    slice_times_s = slice_time_s * np.arange(shape[2])
    arteries = arterial_fraction * (draw_smooth_field(head.rng, shape, 1) > 1.3) * (head.cbf > 20)
    volumes = [head.m0]
    for pld_s in plds_s:
        times_s = pld_s + slice_times_s + (0 if is_pulsed else duration_s)
        signal = kinetics.compute_tissue_signal(head.cbf, att_s, label_t1_s, duration_s, times_s, is_pulsed)
        signal += kinetics.compute_arterial_signal(arteries, 0.8 * att_s, duration_s, times_s, is_pulsed)
        volumes.append(0.85 / 0.9 * head.m0 * signal + head.rng.normal(0, noise, shape))
    series = build_series(
        Image(np.stack(volumes, 3).astype(np.float32), head.affine),
        ["m0scan", *["deltam"] * len(plds_s)],
        ArterialSpinLabelingType="PASL" if is_pulsed else "PCASL",
        BolusCutOffDelayTime=duration_s,
        PostLabelingDelay=[0, *plds_s],
        MRAcquisitionType="2D" if slice_time_s else "3D",
        SliceTiming=slice_times_s.tolist(),
    )
    return series, att_s


def simulate_rat(slice_count, *, cbf=120.0, shift_mm=0.0, seed=0):
    """Return a series at 9.4 T of an elliptical head, whose brain has the given CBF."""
    x, y, z = np.indices((48, 48, slice_count)) - 24
    z += 24 - slice_count // 2
    brain = (x / 13) ** 2 + ((y - 5) / 9) ** 2 + (z / 4.5) ** 2 < 1
    m0 = ndimage.gaussian_filter(
        600.0 * ((x / 20) ** 2 + (y / 18) ** 2 + (z / 6) ** 2 < 1) + 400 * brain, (0.6, 0.6, 0)
    )
    signal_per_cbf = 2 * 0.85 * 2.4 * -np.expm1(-3 / 2.4) * np.exp(-0.3 / 2.4) / 5400
    volumes = [m0, *[m0, m0 * (1 - signal_per_cbf * cbf * np.where(brain, 1, 0.1))] * 6]
    volumes[5] = ndimage.shift(volumes[5], (shift_mm / 0.6, 0, 0))
    data = np.stack(volumes, 3) + np.random.default_rng(seed).normal(0, 5, (*m0.shape, len(volumes)))
    image = Image(data.astype(np.float32), np.diag([0.6, 0.6, 1.5, 1]))
    fields = {"MagneticFieldStrength": 9.4, "LabelingDuration": 3, "PostLabelingDelay": 0.3}
    return build_series(image, list_volume_types(image), **fields)
