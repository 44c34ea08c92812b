import pytest

from spinscout.errors import InputError
from spinscout.io.images.bval import read_b_values


@pytest.mark.parametrize(
    "text", ["0 500.5 1000\n", "\ufeff0\r\n500,5\r\n1000\r\n", "0,500.5,1000", '"0";"500,5";"1e3";', "0\t500.5\t1000"]
)
def test_b_values_are_independent_of_delimiter_and_locale(tmp_path, text):
    (tmp_path / "a.bval").write_bytes(text.encode())
    assert read_b_values(tmp_path / "a.bval", 3).tolist() == [0, 500.5, 1000]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("0 500", "3 b-values"), ("0 -5 1000", "3 b-values"), ("0 500 1.000", "thousands"), ("0 0 1,000", "thousands")],
)
def test_invalid_b_values_are_rejected(tmp_path, text, cause):
    (tmp_path / "a.bval").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_b_values(tmp_path / "a.bval", 3)
