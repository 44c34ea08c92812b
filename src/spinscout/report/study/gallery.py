"""Thumbnails of a study's exams, on a common colour scale."""

import io

import numpy as np
from matplotlib.colors import to_hex
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont, ImageOps

from spinscout.core import results
from spinscout.io.results.exam_result import read_exam_result
from spinscout.report import map_styles
from spinscout.report.exam_figures import sample_map_pixels
from spinscout.report.image_grid import blend_overlay
from spinscout.report.study.content import StudyContent, StudyExam
from spinscout.report.view import render_anatomy, select_slice_views

_WIDTH_PIXELS = 240
_HEIGHT_PIXELS = 180
_COLOUR_STOP_COUNT = 9


class Gallery:
    """Renders the anomaly score above its threshold or, if no exam has a score, a contrast.

    Attributes:
        map_name: The name of the overlaid map; None if the exams have none of OVERLAY_MAP_NAMES.
        scale: Its colour scale.
    """

    def __init__(self, content: StudyContent) -> None:
        available = content.list_maps()
        self.map_name = next((name for name in map_styles.OVERLAY_MAP_NAMES if name in available), None)
        self.scale = content.create_colour_scale(self.map_name) if self.map_name else None

    @property
    def label(self) -> str:
        """The caption of the colour scale."""
        if not (self.map_name and self.scale):
            return ""
        power = "" if self.map_name in (results.ANOMALY, results.B0) else " at each exam's lowest power"
        return f"{map_styles.get_map_title(self.map_name)}{power} ({self.scale.unit})"

    @property
    def colour_stops(self) -> list[str]:
        """Evenly spaced hexadecimal colours, for a CSS or SVG gradient."""
        return list(map(to_hex, self.scale.colourmap(np.linspace(0, 1, _COLOUR_STOP_COUNT)))) if self.scale else []

    def render_thumbnail(self, exam: StudyExam) -> bytes:
        """Render an exam's slice with the largest lesion area as a JPEG thumbnail."""
        result = read_exam_result(exam.directory)
        (view,) = select_slice_views(result, max_count=1, margin=0.2, pixel_count=_WIDTH_PIXELS)
        name = self.map_name
        pixels = sample_map_pixels(result, view, name) if name and name in result.images else None
        rgb = blend_overlay(render_anatomy(result, view), pixels, self.scale)
        bitmap = Pillow.fromarray((255 * rgb[::-1]).round().astype(np.uint8))
        thumbnail = ImageOps.pad(bitmap, (_WIDTH_PIXELS, _HEIGHT_PIXELS), color="black")
        if result.summary["has_orientation"]:
            for label, x in zip(view.side_labels, (4, _WIDTH_PIXELS - 13), strict=True):
                ImageDraw.Draw(thumbnail).text((x, 2), label, "white", ImageFont.load_default(15))
        buffer = io.BytesIO()
        thumbnail.save(buffer, "jpeg", quality=85, subsampling=0)
        return buffer.getvalue()
