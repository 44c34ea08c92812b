"""A series before and after denoising, and their difference."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from spinscout.core import results
from spinscout.slicer import nodes
from spinscout.slicer.scene import plots, schema, views
from spinscout.slicer.scene.nifti import read_image, read_sidecar
from spinscout.slicer.scene.node_group import NodeGroup

_WINDOW_HALF_WIDTH_RMS = 3  # in units of the residual's RMS; covers 99.7% of Gaussian noise


class DenoiseResult(NodeGroup):
    """`result["measured"]`, `result["denoised"]` and `result["residual"]` are sequence nodes."""

    kind = schema.DENOISE_RESULT_KIND

    @classmethod
    def read(cls, directory: Path, name: str, metrics: dict[str, Any]) -> Self:
        """Load the series that a denoising job wrote to `directory`; `metrics` is the job's summary."""
        measured = read_image(directory, results.MEASURED)
        denoised = read_image(directory, results.DENOISED)
        sidecar = read_sidecar(directory, results.DENOISED)
        residual = measured.with_data(measured.data - denoised.data)
        result = cls.create(f"{name} {metrics['method']}", metrics)
        proxies = [
            nodes.get_proxy_node(result.add_series(series_name, image, sidecar))
            for series_name, image in (
                (results.MEASURED, measured),
                (results.DENOISED, denoised),
                (schema.RESIDUAL, residual),
            )
        ]
        measured_display = proxies[0].GetDisplayNode()
        nodes.set_window(proxies[1], measured_display.GetWindowLevelMin(), measured_display.GetWindowLevelMax())
        limit = _WINDOW_HALF_WIDTH_RMS * metrics["noise_removed"] or 1
        nodes.set_window(proxies[2], -limit, limit)
        return result

    def show(self) -> None:
        """Display the measured, denoised and residual series, and plot the spectrum of the central voxel."""
        volumes = [nodes.get_proxy_node(self[name]) for name in (results.MEASURED, results.DENOISED, schema.RESIDUAL)]
        grid = nodes.extract_image(volumes[0])
        centre = np.array(grid.grid_shape) // 2
        full_mask = grid.with_data(np.ones(grid.grid_shape, bool))
        views.show_slices(volumes, None, full_mask, centre[2], dorsal_ras=self.metadata["dorsal_ras"])
        plots.reset_zoom(self)
        views.show_chart(plots.plot_spectra(self, grid.to_ras(centre)))
        self.hide_other_lesions()
        self.activate_browser()
