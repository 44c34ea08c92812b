"""Progress events, and the callback through which long computations emit them."""

from collections.abc import Callable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class ProgressEvent:
    """The state of a running computation.

    Attributes:
        fraction: The completed fraction, from 0 to 1.
        step: The name of the current step.
        loss: The current loss, if the step trains a network.
    """

    fraction: float
    step: str
    loss: float | None = None

    @property
    def text(self) -> str:
        """The step and its loss, for display."""
        return self.step if self.loss is None else f"{self.step}, loss {self.loss:.3g}"


ProgressCallback = Callable[[ProgressEvent], None]


def ignore_progress(event: ProgressEvent) -> None:
    """Discard a progress event."""


def scale_progress(progress: ProgressCallback, start: float, end: float, prefix: str = "") -> ProgressCallback:
    """Return the callback for a step that spans the fractions `start` to `end` of a longer computation."""
    return lambda event: progress(
        replace(event, fraction=start + event.fraction * (end - start), step=prefix + event.step)
    )
