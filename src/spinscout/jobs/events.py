"""The events of a job, and their serialisation as JSON lines in the job directory. Standard library only."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO, get_args

from spinscout.core.progress import ProgressEvent

EVENTS_FILE = "events.jsonl"


@dataclass(frozen=True)
class DeviceEvent:
    """The worker selected the device and back end that `description` names."""

    description: str


@dataclass(frozen=True)
class StagingEvent:
    """The worker is about to create the staging directory `path`, which the supervisor removes when the job ends."""

    path: str


@dataclass(frozen=True)
class ResultEvent:
    """The job succeeded, and returned the JSON object `summary`."""

    summary: dict[str, Any]


@dataclass(frozen=True)
class InputErrorEvent:
    """The job raised an `InputError` with these arguments."""

    cause: str
    remedy: str
    source: str | None


@dataclass(frozen=True)
class FailureEvent:
    """The job failed for a reason other than its input."""

    message: str


@dataclass(frozen=True)
class ExitEvent:
    """The worker exited with `status`, and its staging directories were removed. This is the last event."""

    status: int


JobEvent = ProgressEvent | DeviceEvent | StagingEvent | ResultEvent | InputErrorEvent | FailureEvent | ExitEvent

_EVENT_CLASSES = {event_class.__name__: event_class for event_class in get_args(JobEvent)}


def send_event(job_directory: Path, event: JobEvent) -> None:
    """Append an event to the job's event file."""
    line = json.dumps({"type": type(event).__name__, "fields": asdict(event)})
    with (job_directory / EVENTS_FILE).open("ab") as file:
        file.write(line.encode() + b"\n")


def read_events(file: BinaryIO, *, offset: int = 0) -> tuple[list[JobEvent], int]:
    """Read the complete events in an event file, ignoring a last line that is still being written.

    Args:
        file: The open event file.
        offset: The byte offset of the first event to read.

    Returns:
        The events, and the byte offset of the next one.
    """
    file.seek(offset)
    *lines, incomplete_line = file.read().split(b"\n")
    events = [_EVENT_CLASSES[record["type"]](**record["fields"]) for record in map(json.loads, lines)]
    return events, file.tell() - len(incomplete_line)
