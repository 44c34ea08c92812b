"""The error that bad input raises."""

from collections.abc import Iterator
from contextlib import contextmanager

_MAX_DETAIL_LENGTH = 200  # characters of a library's message, which can quote a whole file


class InputError(Exception):
    """Invalid input. Its text is one line of the form `SOURCE: cause. Remedy.`.

    Attributes:
        cause: What is wrong, without a final full stop.
        remedy: What the user can do about it, without a final full stop.
        source: The file or option at fault, or None if unknown.
    """

    def __init__(self, cause: str, remedy: str, source: object = None) -> None:
        super().__init__(cause, remedy, None if source is None else str(source))
        self.cause, self.remedy, self.source = self.args

    def __str__(self) -> str:
        prefix = f"{self.source}: " if self.source else ""
        return " ".join(f"{prefix}{self.cause}. {self.remedy}.".splitlines())


class OutputError(InputError):
    """An output cannot be written, as on a full disk. It ends a whole batch, because no item is at fault."""


@contextmanager
def attach_error_source(source: object) -> Iterator[None]:
    """Set `source` on any InputError that has none, such as one from code that receives only arrays."""
    try:
        yield
    except InputError as error:
        if error.source:
            raise
        raise type(error)(error.cause, error.remedy, source) from error


@contextmanager
def convert_read_errors(source: object, kind: str) -> Iterator[None]:
    """Convert any exception that a parsing library raises for a corrupted file to an InputError.

    Args:
        source: The file that is being read.
        kind: The expected format, with its article, such as "a SpinScout summary".
    """
    with attach_error_source(source):
        try:
            yield
        except InputError:
            raise
        except FileNotFoundError as error:
            raise InputError("there is no such file", "Check the path") from error
        except MemoryError as error:
            raise InputError(
                "the file does not fit in memory", "Crop the data, or use a machine with more memory"
            ) from error
        except Exception as error:
            detail = (str(error).strip().splitlines() or [type(error).__name__])[0][:_MAX_DETAIL_LENGTH]
            raise InputError(f"the file can't be read as {kind} ({detail})", "Copy or export it again") from error
