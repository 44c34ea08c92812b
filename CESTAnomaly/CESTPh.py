#!/usr/bin/env python-real
"""The launcher of the CLI module CESTPh."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # The package's parent in a checkout, in a built extension, and in a multi-configuration build tree.
    directories = ("src", "qt-scripted-modules", "../qt-scripted-modules")
    sys.path[:0] = [str(Path(__file__).resolve().parents[1] / directory) for directory in directories]
    from spinscout.slicer.cli_modules import cli_parameters, runner

    sys.exit(runner.run_module(cli_parameters.PH, sys.argv[1:]))
