#!/usr/bin/env python-real

import sys
from pathlib import Path

if __name__ == "__main__":
    # Where the package lies in a checkout, and in a built extension.
    sys.path[:0] = [str(Path(__file__).resolve().parents[1] / folder) for folder in ("src", "qt-scripted-modules")]
    from spinscout.cli import modules

    sys.exit(modules.run(modules.PROCESS, sys.argv[1:]))
