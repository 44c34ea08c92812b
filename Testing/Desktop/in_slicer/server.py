"""Slicer's start-up script: calls each function that the tests request, in an empty scene."""

import importlib
import json
import os
import sys
import traceback
from pathlib import Path

import qt
import slicer

DIRECTORY = Path(os.environ["SPINSCOUT_DESKTOP_DIRECTORY"])
POLL_INTERVAL_MS = 200
ERROR_LEVELS = ("Error", "Critical")
LEVEL_COLUMN = 2
# Slicer logs the second for any scene with an oblique slice view, also without the extension.
IGNORED_MESSAGES = ("", "GetSliceOrientationPreset: invalid orientation preset name: Reformat")


def call_function(module, function):
    """Return the function's value, and its exception and the errors that Slicer logged meanwhile."""
    log = slicer.app.errorLogModel()
    log.logEntryGrouping = False
    first_entry = log.logEntryCount()
    value = None
    errors = []
    try:
        value = getattr(importlib.import_module(module), function)()
    except Exception:
        errors.append(traceback.format_exc())
    if module.startswith("check_"):
        slicer.mrmlScene.Clear(False)
    slicer.app.processEvents()
    for row in range(first_entry, log.logEntryCount()):
        message = log.logEntryDescription(row).strip()
        if log.data(log.index(row, LEVEL_COLUMN)) in ERROR_LEVELS and message not in IGNORED_MESSAGES:
            errors.append(f"Slicer logged: {message}")
    return {"value": value, "errors": errors}


def poll_requests():
    request_path = DIRECTORY / "request.json"
    if request_path.exists():
        request = json.loads(request_path.read_text())
        request_path.unlink()
        (DIRECTORY / "response.tmp").write_text(json.dumps(call_function(*request)))
        (DIRECTORY / "response.tmp").rename(DIRECTORY / "response.json")
    qt.QTimer.singleShot(POLL_INTERVAL_MS, poll_requests)


sys.path.insert(0, str(Path(__file__).parent))
slicer.util.mainWindow().resize(1366, 768)
qt.QTimer.singleShot(POLL_INTERVAL_MS, poll_requests)
