"""The result of `spinscout study` in the scene."""

from spinscout.core import results, text
from spinscout.errors import InputError
from spinscout.slicer.cest.result import CestResult
from spinscout.slicer.scene import schema
from spinscout.slicer.scene.batch import BatchResult, Row


class StudyResult(BatchResult):
    """The rows of a study's results.csv."""

    kind = schema.STUDY_RESULT_KIND
    job = "study"

    def exam(self, row: Row) -> CestResult:
        """Load the result of `row`. An up-to-date result that is already in the scene is reused, with its edits."""
        name = text.format_exam_label(row)
        if not row[results.DIRECTORY_COLUMN]:
            raise InputError(
                f"processing failed ({row[results.ERROR].rstrip('.')})", "Fix the cause and rerun the study", name
            )
        directory = self.directory / row[results.DIRECTORY_COLUMN]
        loaded_results = [
            candidate
            for candidate in CestResult.find_all()
            if candidate.node.GetParameter(schema.SOURCE_DIRECTORY) == str(directory)
        ]
        if self.is_on_disk:
            current_summary = results.read_summary(directory)
            loaded_results = [
                candidate for candidate in loaded_results if candidate.summary["sha256"] == current_summary["sha256"]
            ]
        if loaded_results:
            return loaded_results[-1]
        result = CestResult.read(self.get_path(row[results.DIRECTORY_COLUMN]), name=name)
        result.node.SetParameter(schema.SOURCE_DIRECTORY, str(directory))
        return result
