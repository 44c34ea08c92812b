"""Checks of detection options that contradict each other. This module does not import torch."""

from spinscout.errors import InputError
from spinscout.settings import DetectorName, Preset


def check_training_options(detector: DetectorName, preset: Preset, epochs: int | None) -> None:
    """Reject a combination of options that cannot train a model."""
    if preset == "paper" and detector != "mamba":
        raise InputError("the paper's detector is Mamba-AE", "Omit --preset or --detector", "--preset paper")
    if epochs == 0:
        raise InputError("the detector would not be trained", "Give 1 or more", "--epochs 0")


def check_healthy_reference(model: object, healthy: object) -> None:
    """Reject a model together with a healthy region."""
    if model is not None and healthy is not None:
        raise InputError("both define the healthy reference", "Use one of them", "--model and --healthy")
