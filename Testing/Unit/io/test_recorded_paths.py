from pathlib import Path

from spinscout.io.results.paths import InputRoot


def test_paths_are_relative_to_the_common_parent_of_the_inputs(tmp_path):
    root = InputRoot.from_inputs([tmp_path / "name/a/rat1", tmp_path / "name/b/../rat2"])
    assert root.format_path(tmp_path / "name/a/rat1/5") == "a/rat1/5"
    assert root.format_path(tmp_path / "other name/mask.nii") == "mask.nii"
    assert root.format_keys({tmp_path / "x/m.nii": 1, tmp_path / "y/m.nii": 2}) == {"m.nii": 1, "m.nii (2)": 2}


def test_inputs_without_a_common_directory_are_recorded_by_name(tmp_path):
    root = InputRoot.from_inputs([Path.home() / "rat1", Path(tmp_path.anchor) / "drive/name/rat2"])
    assert [root.format_path(path) for path in root.known_paths] == ["rat1", "rat2"]


def test_messages_are_redacted_in_relative_and_absolute_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = InputRoot.from_inputs([Path("name/rat1")], [tmp_path / "masks/m.nii"])
    message = f"{Path('name/rat1')}: {tmp_path / 'masks/m.nii'} and {tmp_path / 'name/rat1'}; see filename/x"
    assert root.redact(message) == "rat1: m.nii and rat1; see filename/x"
