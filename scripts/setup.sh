#!/bin/sh
# Installs SpinScout from this checkout into .venv. An argument names extras, such as "test". See bootstrap.py.
set -eu
scripts=$(cd "$(dirname "$0")" && pwd)
# Outside the checkout, a pyenv shim does not read .python-version, whose Python may not be installed yet.
cd /
if python3 -c "" 2>/dev/null; then
    exec python3 "$scripts/bootstrap.py" "$@"
elif command -v uv >/dev/null; then
    exec uv run --no-project "$scripts/bootstrap.py" "$@"
fi
echo "Install Python 3 or uv (https://docs.astral.sh/uv/) and run this again." >&2
exit 1
