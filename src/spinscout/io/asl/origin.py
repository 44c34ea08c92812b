"""Evidence that scans without acquisition parameters were produced in the same way."""

import re
from pathlib import PurePosixPath

import numpy as np

from spinscout.asl.series.acquisition import AslSeries
from spinscout.io.asl.discovery import AslFiles

_MIN_BACKGROUND_FRACTION = 0.1  # of the voxels; a map with more zeros or NaN is masked


def describe_origin(files: AslFiles, series: AslSeries) -> str:
    """Return the traces of the software that wrote the image; empty if its sidecar identifies the protocol."""
    import nibabel

    if series.acquisition.manufacturer or series.acquisition.labelling_type:
        return ""
    header = nibabel.load(files.image).header
    data = series.image.data
    masking = [np.mean(mask) > _MIN_BACKGROUND_FRACTION for mask in (np.isnan(data), data == 0)]
    software = re.sub(rb"[^A-Za-z]", b"", header["descrip"].item()).decode()[:3]  # such as FSL or spm
    return f"{data.shape} {header.get_data_dtype()} {nibabel.aff2axcodes(series.image.affine)} {software} {masking}"


def get_name_pattern(name: str) -> str:
    """Return a scan's relative path without numbers, BIDS labels, and the subject that precedes the first `_`."""
    path = PurePosixPath(name)
    pattern = (path.parent / path.name.split("_", 1)[-1]).as_posix()
    return re.sub(r"(?<=sub-|ses-|run-)[A-Za-z0-9]+|\d+", "#", pattern)
