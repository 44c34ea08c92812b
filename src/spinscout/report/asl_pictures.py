"""The pictures of one ASL scan. Pillow draws them, because importing matplotlib takes as long as checking a scan."""

import io
from typing import NamedTuple

import numpy as np
import PIL.Image
from scipy import ndimage

from spinscout import asl_results
from spinscout.asl.measurement import ScanMaps
from spinscout.asl.registration.template import load_template
from spinscout.core.image import FloatArray, Image, as_float32

ALIGNMENT_PICTURE = "alignment.jpg"
# Black, purple, red, orange and pale yellow at equal steps: lightness rises throughout.
COLOUR_STOPS = ((0, 0, 0), (85, 20, 110), (185, 55, 85), (248, 140, 15), (252, 252, 170))
_BACKGROUND_RGB = (40, 44, 52)  # where there is no value
_SLICE_COUNT = 12
_COLUMN_COUNT = 6
_TILE_WIDTH = 200  # pixels
_MIN_SLICE_AREA = 0.25  # of the largest
_JPEG_QUALITY = 85
_ALIGNMENT_PLANES = ((2, 18), (2, 28), (2, 38), (2, 46), (1, 32), (0, 34))  # the axis and index on the template's grid
_ALIGNMENT_ZOOM = 3
_WHITE_QUANTILE = 0.98
_BRAIN_RGB = (255, 60, 60)
_WHITE_MATTER_RGB = (70, 190, 255)


class ColourScale(NamedTuple):
    """The title of a map, and the value at the top of its colour bar, which starts at 0."""

    title: str
    maximum: float


def get_colour_scales(*, is_rodent: bool) -> dict[str, ColourScale]:
    """Return the scales by map name. They are equal for all scans, so that a weak one looks dark."""
    return {
        asl_results.CBF: ColourScale("CBF (ml/100 g/min)", 300 if is_rodent else 100),
        asl_results.RELATIVE: ColourScale("Relative perfusion (mean of grey matter = 1)", 2),
        asl_results.ATT: ColourScale("Arterial transit time (s)", 1 if is_rodent else 2.4),
    }


def render_scan_pictures(maps: ScanMaps, *, is_rodent: bool) -> dict[str, bytes]:
    """Return the JPEGs by file name: `NAME.jpg` for each map with a colour scale, and `ALIGNMENT_PICTURE`."""
    scales = get_colour_scales(is_rodent=is_rodent)
    images = {asl_results.CBF if maps.is_cbf else asl_results.RELATIVE: maps.perfusion, asl_results.ATT: maps.att}
    pictures = {
        f"{name}.jpg": _render_slices(image if is_rodent else _reorient_to_ras(image), scales[name].maximum)
        for name, image in images.items()
        if image is not None
    }
    if maps.anatomy_mni is not None:
        pictures[ALIGNMENT_PICTURE] = _render_alignment(maps.anatomy_mni)
    return pictures


def _reorient_to_ras(image: Image) -> Image:
    from nibabel import orientations

    orientation = orientations.io_orientation(image.affine)
    affine = image.affine @ orientations.inv_ornt_aff(orientation, image.grid_shape)
    return Image(orientations.apply_orientation(image.data, orientation), affine)


def _render_slices(image: Image, maximum: float) -> bytes:
    """Draw evenly spaced slices of the region that has values, with the first axis running from right to left."""
    has_value = np.isfinite(image.data)
    has_value = has_value if has_value.any() else ~has_value
    volume = image.data[ndimage.find_objects(has_value.astype(np.uint8))[0][:2]]
    areas = has_value.sum(axis=(0, 1))
    indices = np.flatnonzero(areas >= _MIN_SLICE_AREA * areas.max())
    indices = indices[np.linspace(0, len(indices) - 1, min(_SLICE_COUNT, len(indices))).round().astype(int)]
    extents_mm = image.spacing_mm[:2] * volume.shape[:2]
    width, height = np.maximum(np.round(_TILE_WIDTH * extents_mm / extents_mm.max()), 1).astype(int).tolist()
    column_count = min(_COLUMN_COUNT, len(indices))
    canvas = PIL.Image.new("RGB", (column_count * width, -(-len(indices) // column_count) * height), _BACKGROUND_RGB)
    levels = np.linspace(0, maximum, len(COLOUR_STOPS))
    for position, index in enumerate(indices):
        plane = volume[::-1, ::-1, index].T
        colours = np.stack([np.interp(plane, levels, channel) for channel in np.transpose(COLOUR_STOPS)], axis=2)
        tile = PIL.Image.fromarray(np.where(np.isnan(colours), _BACKGROUND_RGB, colours).astype(np.uint8))
        row, column = divmod(position, column_count)
        canvas.paste(tile.resize((width, height), PIL.Image.Resampling.NEAREST), (column * width, row * height))
    return _encode_jpeg(canvas)


def _render_alignment(anatomy: Image) -> bytes:
    """Draw the aligned image under the template's brain surface and its boundary of white matter."""
    template = load_template()
    volume = np.nan_to_num(anatomy.data)
    white_level = float(np.quantile(volume[template.brain], _WHITE_QUANTILE))
    brightness = np.clip(255 * volume / (white_level if white_level > 0 else 1), 0, 255)
    tiles = []
    for axis, index in _ALIGNMENT_PLANES:
        width, height = np.delete(anatomy.spacing_mm * anatomy.grid_shape, axis) / anatomy.spacing_mm.min()
        size = (round(_ALIGNMENT_ZOOM * width), round(_ALIGNMENT_ZOOM * height))
        pixels = _extract_plane(brightness, axis, index, size).astype(np.uint8)[..., None].repeat(3, axis=2)
        for values, colour in ((template.white - 0.5, _WHITE_MATTER_RGB), (template.depth_mm, _BRAIN_RGB)):
            is_inside = _extract_plane(values, axis, index, size) > 0
            pixels[is_inside & ~ndimage.binary_erosion(is_inside)] = colour
        tiles.append(pixels)
    height = max(len(tile) for tile in tiles)
    padded = [np.pad(tile, ((0, height - len(tile)), (0, 0), (0, 0))) for tile in tiles]
    return _encode_jpeg(PIL.Image.fromarray(np.hstack(padded)))


def _extract_plane(volume: FloatArray, axis: int, index: int, size: tuple[int, int]) -> FloatArray:
    plane = PIL.Image.fromarray(as_float32(np.take(volume, index, axis)[::-1, ::-1].T))
    return np.asarray(plane.resize(size, PIL.Image.Resampling.BILINEAR))


def _encode_jpeg(image: PIL.Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "jpeg", quality=_JPEG_QUALITY, subsampling=0)
    return buffer.getvalue()
