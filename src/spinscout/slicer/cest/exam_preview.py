"""The preview of an unprocessed exam: its scans, their roles, and images to segment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from spinscout.errors import InputError
from spinscout.slicer import nodes
from spinscout.slicer.nodes import Node
from spinscout.slicer.scene import schema, views
from spinscout.slicer.scene.nifti import read_image, read_sidecar
from spinscout.slicer.scene.node_group import NodeGroup

CEST = "cest"
UNUSED = "not used"
# Each of these is also the name of the setting that chooses its scan.
_SINGLE_ROLES = ("wassr", "wasabi", "m0", "t2w", "dwi", "t1", "t2", "b0map", "b1map", "mask", "labels")
ROLES = (CEST, *_SINGLE_ROLES, UNUSED)


class ExamPreview(NodeGroup):
    """The CEST series and the T2W image of an exam, with the description of all its scans."""

    kind = schema.EXAM_KIND

    @classmethod
    def read(cls, directory: Path, description: dict[str, Any]) -> Self:
        """Load the images that the preview job wrote to `directory`, as listed in its `description`."""
        images = [(scan, read_image(directory, scan["image"])) for scan in description["scans"] if "image" in scan]
        exam = cls.create(Path(description["path"]).name, description)
        for scan, image in images:
            if image.data.ndim == 3:
                exam.add_volume(_format_node_name(scan), image)
            else:
                sidecar = read_sidecar(directory, scan["image"])
                exam.add_series(
                    _format_node_name(scan), image, sidecar, browser=schema.SCAN_BROWSER_TEMPLATE.format_map(scan)
                )
        return exam

    @property
    def path(self) -> str:
        """The path of the exam."""
        return str(self.metadata["path"])

    @property
    def scans(self) -> list[dict[str, Any]]:
        """The scan descriptions, as in `spinscout info --json`."""
        return list(self.metadata["scans"])

    @property
    def roles(self) -> dict[str, str]:
        """The detected role of each scan, keyed by scan name."""
        return {scan["name"]: scan["role"] if scan["role"] in ROLES else UNUSED for scan in self.scans}

    def _get_scan_nodes(self, is_t2w: bool) -> list[Node]:
        candidates = (self.get(_format_node_name(scan)) for scan in self.scans if (scan["role"] == "t2w") == is_t2w)
        return [node for node in candidates if node]

    @property
    def series(self) -> list[Node]:
        """The CEST scans as sequence nodes."""
        return self._get_scan_nodes(is_t2w=False)

    @property
    def t2w(self) -> Node:
        """The T2W volume node, or None."""
        return next(iter(self._get_scan_nodes(is_t2w=True)), None)

    def build_role_settings(self, corrections: Mapping[str, str]) -> dict[str, str]:
        """Return the settings that override the detected roles with `corrections` (role by scan name)."""
        detected_roles = self.roles
        settings = {}
        corrected_roles = detected_roles | {name: role for name, role in corrections.items() if name in detected_roles}
        for role in (CEST, *_SINGLE_ROLES):
            detected_scans, corrected_scans = (
                [name for name in roles if roles[name] == role] for roles in (detected_roles, corrected_roles)
            )
            if detected_scans == corrected_scans:
                continue
            if role == CEST and not corrected_scans:
                raise InputError("no scan has the role cest", "Assign that role to at least one scan", self.path)
            if role != CEST and len(corrected_scans) > 1:
                raise InputError(
                    f"scans {', '.join(corrected_scans)} all have the role {role}",
                    "Assign that role to one scan",
                    self.path,
                )
            settings["scans" if role == CEST else role] = ",".join(corrected_scans) or "none"
        return settings

    def show(self) -> None:
        """Display the central slice of the T2W image and of the first CEST series."""
        volumes = [nodes.get_proxy_node(node) for node in (self.t2w, *self.series[:1]) if node]
        if volumes:
            grid = nodes.extract_image(volumes[-1])
            full_mask = grid.with_data(np.ones(grid.grid_shape, bool))
            views.show_slices(
                volumes,
                None,
                full_mask,
                grid.grid_shape[2] // 2,
                dorsal_ras=self.metadata["dorsal_ras"],
                has_plot=False,
            )
        self.hide_other_lesions()


def _format_node_name(scan: dict[str, Any]) -> str:
    return schema.SCAN_TEMPLATE.format_map(scan)
