#!/usr/bin/env python-real

import sys
from pathlib import Path

if __name__ == "__main__":
    # Where the package lies in a checkout, in a built extension, and in a build tree with a folder per configuration.
    folders = ("src", "qt-scripted-modules", "../qt-scripted-modules")
    sys.path[:0] = [str(Path(__file__).resolve().parents[1] / folder) for folder in folders]
    from spinscout.slicer.cli_modules import cli_parameters, runner

    sys.exit(runner.run(cli_parameters.DENOISE, sys.argv[1:]))
