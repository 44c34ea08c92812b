"""Writer for NRRD files that Slicer loads as a volume or as a sequence.

The header is formatted here because ITK cannot set an axis's kind to `list`, which identifies a sequence.
"""

import gzip
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from spinscout.core.image import LPS_TO_RAS, Image
from spinscout.core.results import SIDECAR_KEY


def write_nrrd(path: Path, image: Image, sidecar: dict[str, Any] | None = None) -> None:
    """Write a 3D image as a volume or a 4D image as a sequence, with `sidecar` embedded in the header."""
    is_mask = image.data.dtype == bool
    is_series = image.data.ndim == 4
    *axes, origin = map(_format_vector, (LPS_TO_RAS @ image.affine)[:3].T.tolist())
    lines = [
        "NRRD0005",
        f"type: {'unsigned char' if is_mask else 'float'}",
        f"dimension: {image.data.ndim}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, image.data.shape))}",
        f"space directions: {' '.join(axes)}{' none' if is_series else ''}",
        f"kinds: domain domain domain{' list' if is_series else ''}",
        "endian: little",
        "encoding: gzip",
        f"space origin: {origin}",
    ]
    if is_series:
        lines += [
            'labels: "" "" "" "frame"',
            "DataNodeClassName:=vtkMRMLScalarVolumeNode",
            "axis 3 index type:=numeric",
            f"axis 3 index values:={' '.join(map(str, range(image.data.shape[3])))}",
        ]
    if sidecar:
        lines.append(f"{SIDECAR_KEY}:=" + json.dumps(sidecar).replace("\\", "\\\\"))
    header = "\n".join(lines) + "\n\n"
    voxels = np.asarray(image.data, "u1" if is_mask else "<f4").tobytes(order="F")
    path.write_bytes(header.encode() + gzip.compress(voxels, compresslevel=1, mtime=0))


def _format_vector(values: Iterable[float]) -> str:
    return f"({','.join(map(repr, values))})"
