import numpy as np
import pytest
from scipy import ndimage
from threadpoolctl import threadpool_limits
from Unit.asl.heads import SimulatedHead

from spinscout.asl.registration.alignment import align_to_template
from spinscout.asl.registration.template import load_template
from spinscout.core.image import Image


def compute_error_mm(alignment, head):
    points = np.c_[load_template().positions[load_template().brain], np.ones(load_template().brain.sum())].T
    return np.linalg.norm(head.to_mni @ alignment.mni_to_scan @ points - points, axis=0).mean()


def test_template_matches_nilearn_over_the_full_field_of_view():
    from nilearn.datasets import load_mni152_gm_template

    file = load_mni152_gm_template(resolution=1)
    template = load_template()
    fine = Image(file.get_fdata(), file.affine)
    assert template.grid.spacing_mm * 64 == pytest.approx(fine.grid_shape)
    assert template.grey.mean() == pytest.approx(fine.data.mean(), rel=1e-3)
    assert np.corrcoef(fine.resample_to_grid(template.grid).data.ravel(), template.grey.ravel())[0, 1] > 0.98
    assert np.array_equal(template.left, ~template.left[::-1])


@pytest.mark.parametrize("contrast", ["m0", "cbf"])
@pytest.mark.parametrize("slices", [slice(None), slice(11, None)], ids=["whole", "slab"])
def test_known_transform_is_recovered(contrast, slices):
    head = SimulatedHead(3, warp_mm=0)
    volume = np.full_like(head.m0, np.nan)
    volume[:, :, slices] = getattr(head, contrast)[:, :, slices]
    alignment = align_to_template([Image(volume, head.affine)])
    assert not alignment.failure
    assert compute_error_mm(alignment, head) < 2


def test_mni_map_gives_the_identity_for_any_axis_order():
    template = load_template()
    permutation = np.array([[0, 0, -1, 63], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1.0]])
    alignment = align_to_template(
        [Image(template.perfusion[::-1].transpose(1, 2, 0), template.grid.affine @ permutation)]
    )
    assert alignment.mni_to_scan[:3, :3] == pytest.approx(np.eye(3), abs=0.02)
    assert alignment.mni_to_scan[:3, 3] == pytest.approx(0, abs=0.7)


@pytest.mark.parametrize("axes", [[1, -1, 1, 1], [1, 1, -1, 1]], ids=["back to front", "upside down"])
def test_wrong_orientation_is_detected(axes):
    head = SimulatedHead(4)
    images = [Image(volume, np.diag(axes) @ head.affine) for volume in (head.m0, head.cbf)]
    assert "orientation" in align_to_template(images).failure


@pytest.mark.parametrize("case", ["ellipsoid", "blobs", "wrong voxel size"])
def test_non_brain_image_is_detected(case):
    head = SimulatedHead(5)
    rng = np.random.default_rng(0)
    x, y, z = np.indices(head.m0.shape) - np.array(head.m0.shape)[:, None, None, None] / 2
    noise = rng.normal(size=x.shape)
    image = {
        "ellipsoid": Image(((x / 17) ** 2 + (y / 21) ** 2 + (z / 11) ** 2 < 1) + 0.02 * noise, head.affine),
        "blobs": Image(ndimage.gaussian_filter(noise, 1.5), head.affine),
        "wrong voxel size": Image(head.m0, np.diag([0.4, 0.4, 0.4, 1]) @ head.affine),
    }[case]
    assert align_to_template([image]).failure


def test_template_is_independent_of_the_thread_count():
    def build_grey_map(threads):
        with threadpool_limits(threads, "blas"):
            return load_template.__wrapped__().grey

    np.testing.assert_array_equal(build_grey_map(1), build_grey_map(2))
