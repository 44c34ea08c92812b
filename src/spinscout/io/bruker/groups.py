"""ParaVision frame groups: the acquisition loops of a scan, other than the slice loop."""

import math

import numpy as np

from spinscout.core.image import FloatArray

FrameGroups = list[tuple[str, int]]  # (kind, size), innermost loop first


def count_frames(groups: FrameGroups) -> int:
    """Return the product of the group sizes."""
    return math.prod(size for _, size in groups)


def broadcast_to_frames(values: FloatArray, groups: FrameGroups, *, kinds: tuple[str, ...]) -> FloatArray | None:
    """Expand a parameter array to one value per frame.

    Args:
        values: A single value, one per frame, or one per element of a frame group.
        groups: The scan's frame groups.
        kinds: The kinds of group that `values` may belong to, such as `FG_ECHO`.

    Returns:
        (frame,) values, or None if the length of `values` matches nothing.
    """
    frame_count = count_frames(groups)
    for index, (kind, size) in enumerate(groups):
        if kind in kinds and size == len(values):
            return np.resize(np.repeat(values, count_frames(groups[:index])), frame_count)
    return np.resize(values, frame_count) if len(values) in (1, frame_count) else None


def tile_to_frames(values: FloatArray, groups: FrameGroups) -> FloatArray | None:
    """Broadcast `values` along the group of the same size, or else tile them as the innermost loop.

    Returns:
        (frame,) values, or None if the length of `values` does not divide the frame count.
    """
    kinds = tuple(kind for kind, _ in groups if kind not in ("FG_ECHO", "FG_COIL"))
    frame_values = broadcast_to_frames(values, groups, kinds=kinds)
    if frame_values is None and len(values) and count_frames(groups) % len(values) == 0:
        return np.resize(values, count_frames(groups))
    return frame_values
