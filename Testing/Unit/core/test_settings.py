"""Normalisation of the values that Python callers give as settings."""

from pathlib import Path

from spinscout.settings import AslSettings, CestSettings, TrainSettings


def test_paths_integers_and_lists_are_normalised_to_text():
    assert AslSettings(context=Path("a.tsv"), seed=3) == AslSettings(context="a.tsv", seed=3)
    assert CestSettings(scans=5, pools=4) == CestSettings(scans="5", pools="4")
    assert TrainSettings(mask="m.nii").mask == TrainSettings(mask=[Path("m.nii")]).mask == ("m.nii",)
