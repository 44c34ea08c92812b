"""Training a lesion model on healthy exams of one protocol."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from spinscout.anomaly.model import PAPER_DETECTOR, Detector, select_usable_voxels
from spinscout.anomaly.protocol import Protocol, Sample
from spinscout.anomaly.training import train_detector
from spinscout.cest.alignment import MaskKind
from spinscout.cest.exam import Exam
from spinscout.cest.pipeline import Spectra, correct_spectra
from spinscout.compute.device import select_device
from spinscout.core.diagnostics import Diagnostic
from spinscout.core.progress import ProgressCallback, ignore_progress
from spinscout.errors import InputError, attach_error_source
from spinscout.lesions.model import LesionModel
from spinscout.lesions.options import check_training_options
from spinscout.settings import Denoising, DetectorName, Device, Preset, TrainSettings


@dataclass(frozen=True)
class TrainingSet:
    """Healthy exams of one protocol, reduced to what a detector needs.

    Attributes:
        names: The name of each exam.
        samples: The spectra of each exam on the protocol's frames.
        protocol: The frames that the exams share; None while the set is empty.
        denoising: The denoising method of all exams.
        motion: Whether the first exam was corrected for motion.
        mask_kind: The origin of the first exam's mask.
        in_plane_spacing_mm: The first known voxel size.
    """

    names: tuple[str, ...] = ()
    samples: tuple[Sample, ...] = ()
    protocol: Protocol | None = None
    denoising: Denoising = "none"
    motion: bool = True
    mask_kind: MaskKind = MaskKind.USER
    in_plane_spacing_mm: float | None = None

    def with_exam(self, name: str, spectra: Spectra) -> Self:
        """Return the set with one more exam.

        Raises:
            InputError: If the exam's protocol, denoising or kind of mask differs from that of the set.
        """
        aligned = spectra.aligned
        correction = spectra.b0_correction
        base = self
        if not self.names:
            base = replace(self, denoising=spectra.denoise, motion=aligned.motion, mask_kind=aligned.mask_kind)
        with attach_error_source(aligned.metadata.source or name):
            if (aligned.mask_kind is MaskKind.TISSUE) != (base.mask_kind is MaskKind.TISSUE):
                raise InputError(
                    f"its mask is {aligned.mask_kind}, but that of {self.names[0]} is {self.mask_kind}",
                    "Give each exam a --mask, or use --mask tissue for all",
                )
            if spectra.denoise != base.denoising:
                cause = f"its denoising is {spectra.denoise}, but that of {self.names[0]} is {self.denoising}"
                raise InputError(cause, "Correct all training exams with the same method")
            protocol = self.protocol or Protocol.of(correction.spectra)
            sample = protocol.sample(correction.spectra, correction.measured, "the other training exams")
            return replace(
                base,
                names=(*self.names, name),
                samples=(*self.samples, select_usable_voxels(sample)),
                protocol=protocol.completed(correction.spectra),
                in_plane_spacing_mm=self.in_plane_spacing_mm or aligned.in_plane_spacing_mm,
            )


def train_model(
    controls: Iterable[Exam | Spectra],
    *,
    detector: DetectorName = "mamba",
    preset: Preset = "default",
    epochs: int | None = None,
    denoise: Denoising = "iris",
    motion: bool = True,
    device: Device = "auto",
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> LesionModel:
    """Train a detector on healthy exams, and calibrate its threshold on held-out ones.

    Args:
        controls: Healthy exams of one protocol, or their corrected spectra. A generator keeps one exam in memory.
        detector: The kind of detector.
        preset: "paper" is Mamba-AE as published.
        epochs: Passes over the voxels; None for the preset's number.
        denoise: The denoising method for the controls that are not corrected yet.
        motion: Whether to correct their motion.
        device: Where the networks run.
        seed: The same seed gives the same model on the same machine.
        progress: Receives the progress events of training.

    Returns:
        The model. Its `diagnostics` name a control that appears to have a lesion.

    Examples:
        >>> import spinscout as ss
        >>> from spinscout.settings import SimulateSettings
        >>> from spinscout.workflows.simulate import simulate_cest
        >>> _ = simulate_cest("rats", SimulateSettings(healthy=2, stroke_2h=0, stroke_6h=0, stroke_24h=0))
        >>> controls = [ss.read_exam(f"rats/healthy-0{number}", t2w="none", dwi="none") for number in (1, 2)]
        >>> model = ss.train_model(controls, detector="mahalanobis", denoise="none")
        >>> model.save("model.safetensors")
    """
    TrainSettings(detector=detector, preset=preset, epochs=epochs, device=device, seed=seed)  # validates each option
    check_training_options(detector, preset, epochs)
    training_set = TrainingSet()
    diagnostics: list[Diagnostic] = []
    for number, control in enumerate([controls] if isinstance(controls, Exam | Spectra) else controls, 1):
        if isinstance(control, Exam):
            control = correct_spectra(control, denoise=denoise, motion=motion, device=device, seed=seed)
        if not isinstance(control, Spectra):
            cause = f"item {number} is a {type(control).__name__}, not an Exam"
            raise InputError(cause, "Read each control with read_exam", "controls")
        name = control.aligned.metadata.name or f"control {number}"
        training_set = training_set.with_exam(name, control)
        diagnostics += [replace(item, message=f"{name}: {item.message}") for item in control.diagnostics]
    model = fit_training_set(
        training_set, detector=detector, preset=preset, epochs=epochs, device=device, seed=seed, progress=progress
    )
    return replace(model, diagnostics=(*diagnostics, *model.diagnostics))


def fit_training_set(
    training_set: TrainingSet,
    *,
    detector: DetectorName,
    preset: Preset,
    epochs: int | None,
    device: Device,
    seed: int,
    progress: ProgressCallback = ignore_progress,
) -> LesionModel:
    """Train and calibrate a model on exams that are already collected. The options are those of `train_model`."""
    if training_set.protocol is None:
        raise InputError("no control exam is given", "Give one or more healthy exams", "controls")
    torch_device = select_device(device)
    kind = PAPER_DETECTOR if preset == "paper" else detector
    trained = train_detector(training_set.samples, training_set.protocol, kind, epochs, torch_device, seed, progress)
    record = {
        "exams": list(training_set.names),
        "voxels": sum(len(sample.values) for sample in training_set.samples),
        "device": torch_device.type,
        "settings": {"seed": seed, "motion": training_set.motion, "epochs": epochs},
    }
    return LesionModel(
        trained,
        training_set.denoising,
        training_set.mask_kind,
        record,
        training_set.in_plane_spacing_mm,
        diagnostics=() if preset == "paper" else _diagnose_training(trained, training_set.names),
    )


def summarise_training(model: LesionModel) -> dict[str, object]:
    """Return the JSON object with which the `train` and `study` jobs report a new model."""
    notes = [diagnostic.message for diagnostic in model.diagnostics]
    return {**model.training_record, "detector": model.detector.detector, "mask": model.mask_kind.value, "notes": notes}


def _diagnose_training(detector: Detector, names: tuple[str, ...]) -> tuple[Diagnostic, ...]:
    message = "{} has a region above the threshold: check that this animal is healthy."
    diagnostics = [
        Diagnostic("control-lesioned", "warning", message.format(name))
        for name, statistic in zip(names, detector.held_out, strict=False)
        if statistic > detector.threshold
    ]
    if not detector.known_lesions:
        message = "The test for faint strokes is disabled: it needs three or more exams that were not smoothed."
        diagnostics.append(Diagnostic("stroke-prior-disabled", "warning", message))
    return tuple(diagnostics)
