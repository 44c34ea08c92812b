"""Input size limits. Each is checked against a header or a file size, before any large allocation."""

import math
from collections.abc import Sequence

from spinscout.errors import InputError

MAX_VALUE_COUNT = 2**32  # voxels x frames; five times 256 x 256 x 64 x 200
MAX_AXIS_LENGTH = 20_000
MAX_PLANE_COUNT = 100_000  # slices x frames, in formats with a header entry per plane: ParaVision and DICOM
MAX_TEXT_BYTES = 32 * 2**20  # parameter files, sidecars and lists
MAX_CELL_COUNT = 100_000  # in an offset list
MAX_ROW_COUNT = 100_000  # in a sheet
MAX_SHEET_CELL_COUNT = 1_000_000  # stored in one xlsx worksheet
MAX_WORKSHEET_AREA = 5_000_000  # rows and cells up to the last stored one of each row, which the parser creates
MAX_WEIGHTS_BYTES = 256 * 2**20  # a model or an ASL reference
MAX_PULSEQ_SAMPLE_COUNT = 40_000_000  # in all shapes; version 1.3 stores a 15 s block pulse as 30 million
MAX_PARAMETER_VALUE_COUNT = 10_000_000  # in one ParaVision file, after `@N*(value)` is expanded


def _format_shape(shape: Sequence[int]) -> str:
    return " x ".join(str(int(size)) for size in shape)


def check_value_count(shape: Sequence[int]) -> None:
    """Reject an array with more than `MAX_VALUE_COUNT` elements."""
    if math.prod(map(int, shape)) > MAX_VALUE_COUNT:
        cause = f"its shape, {_format_shape(shape)}, exceeds the limit of {MAX_VALUE_COUNT:,} values"
        raise InputError(cause, "Crop or split it")


def check_shape(shape: Sequence[int]) -> None:
    """Reject an image that is empty, or that exceeds `MAX_VALUE_COUNT` or `MAX_AXIS_LENGTH`."""
    if min(shape) < 1:
        raise InputError(f"its shape is {_format_shape(shape)}, so it contains no voxels", "Export it again")
    check_value_count(shape)
    if max(shape) > MAX_AXIS_LENGTH:
        cause = f"its shape, {_format_shape(shape)}, exceeds the limit of {MAX_AXIS_LENGTH:,} along an axis"
        raise InputError(cause, "Crop or split it")


def check_plane_count(plane_shape: Sequence[int], plane_count: int) -> None:
    """Reject a stack of planes that exceeds `MAX_PLANE_COUNT` or `MAX_VALUE_COUNT`."""
    if plane_count > MAX_PLANE_COUNT:
        raise InputError(f"its {plane_count:,} images exceed the limit of {MAX_PLANE_COUNT:,}", "Split it")
    check_value_count([*plane_shape, plane_count])


def check_text_size(size_bytes: int, *, is_decompressed: bool = False) -> None:
    """Reject a header or table that exceeds `MAX_TEXT_BYTES`."""
    if size_bytes > MAX_TEXT_BYTES:
        size = f"{'decompressed size' if is_decompressed else 'size'}, {size_bytes >> 20} MiB"
        cause = f"its {size}, exceeds the limit of {MAX_TEXT_BYTES >> 20} MiB for a header or table"
        raise InputError(cause, "Check that it is the correct file")


def check_cell_count(cell_count: int, max_cell_count: int) -> None:
    """Reject a table with more than `max_cell_count` cells."""
    if cell_count > max_cell_count:
        raise InputError(f"it exceeds the limit of {max_cell_count:,} cells", "Copy only the table to a new file")
