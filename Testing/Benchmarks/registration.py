"""Accuracy and CPU time of the three Gauss-Newton registrations and of SimpleITK, as a Markdown table.

    OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 python Testing/Benchmarks/registration.py

All cases are simulated, with known transforms. SimpleITK runs on one thread with a two-level pyramid, linear
interpolation, a centred transform, scales from physical shifts, and regular-step gradient descent. It is run with both
correlation and Mattes mutual information. The error of a transform is its RMS distance from the truth over the tissue.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from nibabel.affines import apply_affine
from scipy import ndimage

from spinscout.asl.registration import affine
from spinscout.asl.registration.motion import estimate_volume_motion
from spinscout.asl.registration.template import load_template
from spinscout.cest.corrections.motion import estimate_motion
from spinscout.cest.mask import segment_tissue
from spinscout.core.image import Image
from spinscout.numerics.registration import RigidModel

sys.path.insert(0, str(Path(__file__).parents[1]))
from Unit.asl.heads import SimulatedHead
from Unit.cest import phantom

SEEDS = (100, 101, 102)
METRICS = ("correlation", "mutual information")
MAX_SAMPLE_COUNT = 20_000  # per level, as many as the finest level of the affine registration


def to_itk_image(image, dimension_count):
    data = image.data if dimension_count == 3 else image.data[:, :, 0]
    axes = slice(dimension_count)
    result = sitk.GetImageFromArray(np.ascontiguousarray(data.T, np.float32))
    result.SetSpacing(image.spacing_mm[axes].tolist())
    result.SetOrigin(image.affine[axes, 3].tolist())
    result.SetDirection((image.affine[:3, :3] / image.spacing_mm)[axes, axes].ravel().tolist())
    return result


def register_with_itk(fixed, moving, mask, metric, transform_type):
    """Return the 4 x 4 matrix from fixed to moving positions."""
    transform = transform_type()
    dimension_count = transform.GetDimension()
    images = [to_itk_image(image, dimension_count) for image in (fixed, moving)]
    transform.SetCenter(fixed.to_ras(np.argwhere(mask)).mean(axis=0)[:dimension_count].tolist())
    if isinstance(transform, sitk.AffineTransform):
        transform = sitk.AffineTransform(sitk.CenteredTransformInitializer(*images, transform))  # centres of mass
    voxel_mm = float(fixed.spacing_mm.min())
    method = sitk.ImageRegistrationMethod()
    if metric == "correlation":
        method.SetMetricAsCorrelation()
    else:
        method.SetMetricAsMattesMutualInformation(32)
    region = ndimage.binary_dilation(mask, iterations=3)
    method.SetMetricFixedMask(to_itk_image(fixed.with_data(region), dimension_count) > 0.5)
    if region.sum() > MAX_SAMPLE_COUNT:
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentagePerLevel(np.minimum(np.array([8, 1]) * MAX_SAMPLE_COUNT / region.sum(), 1), 1)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetShrinkFactorsPerLevel([2, 1])
    method.SetSmoothingSigmasPerLevel([2 * voxel_mm, 0.7 * voxel_mm])
    method.SetOptimizerAsRegularStepGradientDescent(voxel_mm / 2, voxel_mm / 200, 100, 0.6, 1e-8)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInitialTransform(transform, inPlace=True)
    method.Execute(*images)
    matrix = np.eye(4)
    matrix[:dimension_count, :dimension_count] = np.reshape(transform.GetMatrix(), (dimension_count, dimension_count))
    matrix[:dimension_count, 3] = transform.TransformPoint([0.0] * dimension_count)
    return matrix


def register_series_with_itk(series, mask, transform_type, metric):
    """Register every later volume of `series` to its first."""
    fixed, *volumes = (series.with_data(volume) for volume in np.moveaxis(series.data, 3, 0))
    return [register_with_itk(fixed, volume, mask, metric, transform_type) for volume in volumes]


def build_cest_case(seed):
    """Return the tissue's points, the true matrices, and functions that run SpinScout and SimpleITK."""
    rng = np.random.default_rng(seed)
    offsets = phantom.OFFSETS[::3]
    pose = phantom.make_rigid_matrix((*rng.uniform(-1, 1, 2), 0), rng.uniform(-4, 4))
    poses = [pose if frame >= len(offsets) // 3 else np.eye(4) for frame in range(len(offsets))]
    series = phantom.make_grid().with_data(phantom.simulate_frames(offsets, poses=poses, noise=10, seed=seed))
    tissue = segment_tissue(series.data)

    def register():
        matrices = series.affine @ estimate_motion(series.data, tissue, series.spacing_mm).matrices
        return matrices[1:] @ np.linalg.inv(matrices[0])

    points = series.to_ras(np.argwhere(tissue))
    return points, poses[1:], register, partial(register_series_with_itk, series, tissue, sitk.Euler2DTransform)


def build_asl_case(seed):
    head = SimulatedHead(seed, voxel_mm=(4, 4, 5))
    volumes = ndimage.gaussian_filter(head.series(3, 0.1, noise=1.0).data[..., 1:], 0.8, axes=(0, 1, 2))
    mask = volumes[..., 0] > volumes[..., 0].mean()
    model = RigidModel(np.zeros(3), 50.0)
    matrices = [np.eye(4)] * 4 + [model.compute_matrix(p) for p in np.random.default_rng(seed).uniform(-2, 2, (2, 6))]
    for index in (4, 5):
        to_source = np.linalg.inv(matrices[index] @ head.affine) @ head.affine
        volumes[..., index] = ndimage.affine_transform(volumes[..., index], to_source, mode="nearest")
    series = Image(volumes, head.affine)

    def register():
        tracker, poses = estimate_volume_motion(series, np.arange(6).reshape(3, 2), np.full(6, 1.8))
        estimates = np.array([tracker.model.compute_matrix(pose) for pose in poses])
        return estimates[1:] @ np.linalg.inv(estimates[0])

    points = series.to_ras(np.argwhere(mask))
    return points, matrices[1:], register, partial(register_series_with_itk, series, mask, sitk.Euler3DTransform)


def build_affine_case(seed):
    head = SimulatedHead(seed, voxel_mm=(4, 4, 5))
    m0 = Image(head.series(1).data[..., 0], head.affine)
    template = load_template()
    # SimpleITK's fixed image is the template in the contrast of an M0.
    fixed = template.grid.with_data(template.grey + 0.8 * template.white + 1.2 * template.fluid)

    def register():
        levels = (affine.COARSE_LEVEL, affine.MEDIUM_LEVEL, affine.FINE_LEVEL)
        pyramid = {level: [affine.preprocess_image(m0, level.fwhm_mm)] for level in levels}
        start, _ = affine.search_affine(pyramid, np.eye(3), affine.INITIAL_POSES)
        fine_level = affine.build_pyramid_level(*affine.FINE_LEVEL)
        return [affine.refine_affine(pyramid[affine.FINE_LEVEL], fine_level, start, 10)[0]]

    def register_itk(metric):
        return [register_with_itk(fixed, m0, template.brain, metric, partial(sitk.AffineTransform, 3))]

    return template.positions[template.brain][::50], [np.linalg.inv(head.to_mni)], register, register_itk


def benchmark_case(name, build_case):
    """Print one table row per method."""
    errors_mm = {}
    seconds = {}
    for seed in SEEDS:
        points, expected, register, register_itk = build_case(seed)
        if seed == SEEDS[0]:
            register()  # fills the template's cache, which is built once per process
        methods = {"SpinScout": register} | {
            f"SimpleITK, {metric}": partial(register_itk, metric) for metric in METRICS
        }
        for method, run_method in methods.items():
            start = time.process_time()
            estimates = run_method()
            seconds.setdefault(method, []).append((time.process_time() - start) / len(estimates))
            for estimate, truth in zip(estimates, expected, strict=True):
                residuals = apply_affine(estimate, points) - apply_affine(truth, points)
                errors_mm.setdefault(method, []).append(np.sqrt((residuals**2).sum(axis=1).mean()))
    for method, errors in errors_mm.items():
        milliseconds = 1000 * np.mean(seconds[method])
        print(f"| {name} | {method} | {np.median(errors):.3f} | {max(errors):.3f} | {milliseconds:.0f} |", flush=True)


if __name__ == "__main__":
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    print("| Case | Method | Median error, mm | Maximum error, mm | CPU ms per image |\n|---|---|---|---|---|")
    benchmark_case("CEST frames", build_cest_case)
    benchmark_case("ASL volumes", build_asl_case)
    benchmark_case("MNI to M0", build_affine_case)
