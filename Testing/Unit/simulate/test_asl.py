import collections
import functools

import numpy as np
import pytest
from scipy import ndimage
from scipy.integrate import quad
from scipy.spatial.transform import Rotation

from spinscout.simulate.asl import artefacts
from spinscout.simulate.asl.atlas import sample_atlas
from spinscout.simulate.asl.head import Grid
from spinscout.simulate.asl.kinetics import compute_arterial_signal, compute_tissue_signal
from spinscout.simulate.asl.protocols import PROTOCOLS
from spinscout.simulate.asl.scanner import acquire_slab, simulate_scan


class ScanMeasurements:
    """A scan's difference images over its M0, and where its voxels are in MNI152."""

    def __init__(self, protocol, seed, severities):
        protocol = PROTOCOLS[protocol]
        self.scan = scan = simulate_scan((seed,), protocol, severities)
        series = scan.series.data
        kinds = np.array(protocol.context)
        self.m0 = scan.m0.data if scan.m0 else series[..., 0]
        self.pairs = series[..., kinds == "control"] - series[..., kinds == "label"]
        self.relative = self.pairs.mean(axis=3) / np.maximum(self.m0, 1)
        ras = scan.series.to_ras(np.moveaxis(np.indices(self.m0.shape), 0, -1))
        self.mni = np.moveaxis(ras @ scan.mni_from_ras[:3, :3].T + scan.mni_from_ras[:3, 3], -1, 0)
        atlas = sample_atlas(self.mni)
        self.grey = atlas["grey"] > 0.7
        self.white = atlas["white"] > 0.8
        self.outside = atlas["height_mm"] > 5
        self.left = ras[..., 0] < ras[self.grey][:, 0].mean()

    def compute_median(self, where=True):
        return np.median(self.relative[self.grey & where])

    @property
    def contrast(self):
        return self.compute_median() / np.median(self.relative[self.white])

    @property
    def temporal_snr(self):
        return self.pairs[self.grey].mean() / self.pairs[self.grey].std(axis=1).mean()


@functools.cache
def measure_scan(reason=None, protocol="pcasl-2d", seed=1):
    return ScanMeasurements(protocol, seed, {reason: 0.0} if reason else {})


def find_seed_with_unlabelled(arteries):
    def list_unlabelled(seed):
        rng = np.random.default_rng((seed,)).spawn(3)[0]
        return (artefacts.draw_conditions(rng, {artefacts.LABELLING: 0}, 3).efficiency < 0.8).tolist()

    return next(seed for seed in range(100) if list_unlabelled(seed) == arteries)


@pytest.mark.parametrize("pulsed", [False, True])
@pytest.mark.parametrize("time_s", [0.5, 1.6, 3.6])
def test_tissue_signal_is_delivery_convolved_with_relaxation(pulsed, time_s):
    def compute_delivery(at):
        return np.exp(-(at if pulsed else 1.1) / 1.65 - (time_s - at) / 1.3)

    expected = 2 * 0.01 * quad(compute_delivery, 1.1, np.clip(time_s, 1.1, 1.9))[0]
    assert compute_tissue_signal(60, 1.1, 1.3, 0.8, time_s, pulsed) == pytest.approx(expected)


def test_arteries_are_bright_only_while_the_bolus_passes():
    before, during, after = compute_arterial_signal(0.02, 1.0, 1.8, np.array([0.2, 1.9, 3.6]), False)
    assert during == pytest.approx(0.04 * np.exp(-1 / 1.65), rel=1e-3)
    assert max(before, after) < during / 1000


def test_a_move_is_rigid():
    grid = Grid((40, 44, 20), (4, 4, 6))
    fine = Grid((40, 44, 52), (4, 4, 3))
    centre = np.array([30, -40, 20])
    shift = np.array([1, -2, 0.5])
    rotation = np.array([0.03, -0.02, 0.025])
    blob = np.exp(-((np.stack(np.meshgrid(*fine.axes_mm, indexing="ij"), -1) - centre) ** 2).sum(-1) / 128)
    moved = acquire_slab(blob, grid, np.r_[shift, rotation * artefacts.HEAD_RADIUS_MM])
    actual = ndimage.center_of_mass(moved) * np.array(grid.spacing_mm) + [axis[0] for axis in grid.axes_mm]
    assert actual == pytest.approx(Rotation.from_rotvec(rotation).apply(centre) + shift, abs=0.1)


def test_outliers_have_the_papers_mix():
    assignments = artefacts.assign_artefacts(np.random.default_rng(0), 100, 28)
    counts = collections.Counter(reason for scan in assignments for reason in scan)
    assert sum(map(bool, assignments)) == 28
    assert [counts[reason] for reason in artefacts.REASONS] == [20, 6, 7, 1, 1, 1]


def test_the_subtlest_artefacts_are_outside_the_normal_range():
    def draw_cohort(*reasons):
        severities = dict.fromkeys(reasons, 0.0)
        return [artefacts.draw_conditions(np.random.default_rng(seed), severities, 17) for seed in range(200)]

    def compute_max_displacement(case):
        return np.linalg.norm(np.diff(case.positions_mm, axis=0), axis=1).max()

    normal = draw_cohort()
    faulty = draw_cohort(*artefacts.REASONS)
    assert max(case.efficiency.min() for case in faulty) < 0.75 * min(case.efficiency.min() for case in normal)
    assert min(map(compute_max_displacement, faulty)) > 1.3 * max(map(compute_max_displacement, normal))
    assert min(abs(case.headroom_mm) for case in faulty) > 2 * max(abs(case.headroom_mm) for case in normal)


@pytest.mark.parametrize("name", ["pcasl-2d", "pcasl-3d", "pasl"])
def test_the_consensus_formula_gives_a_healthy_flow_from_the_sidecar(name):
    case = measure_scan(protocol=name)
    sidecar = PROTOCOLS[name].build_sidecar()
    delay_s = sidecar["PostLabelingDelay"] + np.array(sidecar.get("SliceTiming", 0))
    if name == "pasl":
        labelled_s = 0.98 * sidecar["BolusCutOffDelayTime"]
    else:
        labelled_s = 0.85 * 0.95**2 * 1.65 * (1 - np.exp(-sidecar["LabelingDuration"] / 1.65))
    flow = 6000 * 0.9 * case.relative * np.exp(delay_s / 1.65) / (2 * labelled_s)
    assert 30 < np.median(flow[case.grey]) < 75
    assert case.contrast > 1.25
    assert 1 < case.temporal_snr < 4
    assert case.m0[case.outside].mean() < 0.15 * case.m0[case.grey].mean()


def test_an_unlabelled_left_carotid_darkens_the_left_in_the_files_coordinates():
    seed = find_seed_with_unlabelled([True, False, False])
    normal = measure_scan(seed=seed)
    faulty = measure_scan(artefacts.LABELLING, seed=seed)
    lateral = (np.abs(normal.mni[0]) > 35) & (normal.mni[1] > -30)
    for where, expected in ((lateral & normal.left, 0.65), (lateral & ~normal.left, 1), (normal.mni[1] < -85, 1)):
        assert faulty.compute_median(where) / normal.compute_median(where) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("seed", [1, 2], ids=["one side", "all"])
def test_late_blood_is_still_in_the_vessels(seed):
    def compute_peak_ratio(case):
        return np.percentile(case.relative[case.grey], 99) / case.compute_median()

    assert compute_peak_ratio(measure_scan(artefacts.ARRIVAL, seed=seed)) > 1.3 * compute_peak_ratio(
        measure_scan(seed=seed)
    )


def test_each_other_artefact_shows_at_its_subtlest():
    normal = measure_scan()
    assert measure_scan(artefacts.MOTION).temporal_snr < 0.6 * normal.temporal_snr
    assert measure_scan(artefacts.SIGNAL).temporal_snr < normal.temporal_snr / 2
    assert measure_scan(artefacts.CONTRAST).contrast - 1 < 0.6 * (normal.contrast - 1)
    assert measure_scan(artefacts.COVERAGE).grey.sum() < 0.93 * normal.grey.sum()
