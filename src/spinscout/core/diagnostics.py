"""What a computation reports about its input beside its result."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["info", "warning"]


@dataclass(frozen=True)
class Diagnostic:
    """One finding of a computation. Input that cannot be processed raises `InputError` instead.

    Attributes:
        code: A stable identifier for programs, such as `b0-not-corrected`.
        severity: `info` for a choice or correction that was made, `warning` where a result is limited or missing.
        message: Complete sentences for the user.
    """

    code: str
    severity: Severity
    message: str
