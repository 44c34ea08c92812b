import os
import subprocess
import sys

import pytest

from spinscout.compute import kernels

PROGRAM = """
from spinscout.compute.kernels import compile_kernel

@compile_kernel
def double(x):
    return 2 * x

print(double(21), len(double.stats.cache_hits))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache directory is found in another way")
@pytest.mark.parametrize(
    ("cache_home", "expected_outputs"), [("cache", ["42 0", "42 1"]), ("__pycache__/cache", ["42 0"])]
)
def test_a_read_only_install_caches_in_the_users_directory_or_not_at_all(tmp_path, cache_home, expected_outputs):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "__pycache__").touch()  # a file in the directory's path blocks even root
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / cache_home), "NUMBA_CACHE_DIR": ""}
    for expected in expected_outputs:
        output = subprocess.check_output([sys.executable, tmp_path / "program.py"], env=environment, text=True)
        assert output.strip() == expected


def test_mapping_keeps_the_order_when_nested_and_propagates_errors(monkeypatch):
    monkeypatch.setattr(kernels, "THREAD_COUNT", 3)
    sums = kernels.map_in_threads(lambda count: sum(kernels.map_in_threads(abs, range(count))), range(10))
    assert list(sums) == [sum(range(count)) for count in range(10)]
    with pytest.raises(ZeroDivisionError):
        list(kernels.map_in_threads(lambda value: 1 / value, [2, 1, 0]))
