import numpy as np
import platformdirs

from spinscout.asl.registration import tissue_cache
from spinscout.core.image import Image


def test_cache_is_reused_and_rebuilt_if_corrupted(tmp_path, monkeypatch):
    calls = []
    expected = Image(np.random.default_rng(0).random((4, 4, 4, 3), np.float32), np.eye(4))
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.setattr(tissue_cache, "_compute_tissue_fractions", lambda size: calls.append(size) or expected)
    loaded = [tissue_cache.load_tissue_fractions(4) for _ in range(2)]
    assert len(calls) == 1
    (path,) = (tmp_path / "cache").iterdir()
    content = bytearray(path.read_bytes())
    content[400] ^= 1
    path.write_bytes(content)
    loaded.append(tissue_cache.load_tissue_fractions(4))
    assert len(calls) == 2
    for image in loaded:
        np.testing.assert_array_equal(image.data, expected.data)
