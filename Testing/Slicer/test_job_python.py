"""A panel's job runs in a separate environment whose Python version differs from Slicer's."""

import subprocess
import sys
from contextlib import suppress

import nibabel
import numpy as np
import psutil
from slicer_host.actions import CHECKOUT, find_process_ids, wait_for_job, wait_until

from spinscout.slicer import nodes

JOB_PYTHON = CHECKOUT / ".venv" / "bin" / "python"


def test_job_runs_in_the_checkouts_environment(denoise_panel, tmp_path):
    assert JOB_PYTHON.is_file(), f"{JOB_PYTHON} does not exist; run scripts/setup.sh"
    noisy = np.random.default_rng(0).normal(1, 0.02, (16, 16, 1, 21)).astype(np.float32)
    nibabel.save(nibabel.Nifti1Image(noisy, np.eye(4)), tmp_path / "series.nii.gz")
    ui = denoise_panel.ui
    ui.pythonPath.setCurrentPath(str(JOB_PYTHON))
    ui.seriesPath.setText(str(tmp_path / "series.nii.gz"))
    denoise_panel.form["method"] = "svd"
    ui.runButton.click()

    job = denoise_panel.logic.job
    worker_executables = []

    def find_worker():
        for process_id in find_process_ids(job.process.directory):
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(process_id)
                if process.cmdline()[:1] == [str(JOB_PYTHON)]:
                    worker_executables.append(process.exe())
        return worker_executables

    wait_until(lambda: find_worker() or not job.is_running)
    assert wait_for_job(denoise_panel) == "Done."
    assert nodes.extract_image(denoise_panel.logic.result["denoised"]).data.std() < noisy.std()
    assert worker_executables, f"no job process was started with {JOB_PYTHON}"
    version = subprocess.check_output([worker_executables[0], "--version"], text=True)
    expected_version = (CHECKOUT / ".python-version").read_text().strip()
    assert version.startswith(f"Python {expected_version}.")
    assert not sys.version.startswith(expected_version)
