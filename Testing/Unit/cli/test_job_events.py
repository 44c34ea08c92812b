"""The serialisation of job events at the process border."""

from spinscout.core.progress import ProgressEvent
from spinscout.jobs import events


def test_events_round_trip_and_incomplete_line_is_deferred(tmp_path):
    sent_events = [
        ProgressEvent(0.5, "Training", 0.25),
        events.DeviceEvent("cpu"),
        events.StagingEvent("répertoire\n"),
        events.ResultEvent({"rows": [{"lesion_mm3": None}]}),
        events.InputErrorEvent("cause", "Remedy", None),
        events.FailureEvent("It failed."),
        events.ExitEvent(-9),
    ]
    for event in sent_events:
        events.send_event(tmp_path, event)
    path = tmp_path / events.EVENTS_FILE
    content = path.read_bytes()
    path.write_bytes(content[:-5])
    with path.open("rb") as file:
        received_events, offset = events.read_events(file)
    assert received_events == sent_events[:-1]

    path.write_bytes(content)
    with path.open("rb") as file:
        assert events.read_events(file, offset=offset) == (sent_events[-1:], len(content))
