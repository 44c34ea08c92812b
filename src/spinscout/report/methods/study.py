"""The methods of a study, from its summary and those of its exams."""

from collections.abc import Iterable, Iterator, Sequence

from spinscout import __version__
from spinscout.anatomy.longitudinal import MIN_MASK_DICE
from spinscout.core import exam_result, results
from spinscout.core.exam_result import LesionSource
from spinscout.report.methods.detection import describe_detection
from spinscout.report.methods.exam import (
    PARAGRAPH_WRITERS,
    Summary,
    describe_conditions,
    describe_regions,
)
from spinscout.report.methods.text import Methods, format_count, merge_sentences, number_citations
from spinscout.report.study.comparisons import MIN_ANIMAL_COUNT, Kind
from spinscout.report.study.content import StudyContent

_SCORING_SENTENCES = {
    "held-out": "Every exam of a training animal was scored by the fold that had not seen that animal.",
    "same animal": "The model had seen another exam of some of the animals that it scored.",
    "in-sample": "Exams that the model may have been trained on were excluded from the lesion statistics.",
}
_COMPARISONS = {
    Kind.REGIONS: "each lesion region with its contralateral region",
    Kind.GROUPS: "every two groups at their common time points (or, for a group with only one, at all of the other's)",
    Kind.TIMEPOINTS: "each time point with the group's first and with the previous one",
    Kind.INTERACTION: "every two groups in the animals' changes since their first common time point",
}
_SUMMARY_SENTENCE = (
    "The animal was the unit of analysis: its exams at one time point were averaged, and groups are given as means "
    "with 95% t intervals. Exams with a doubtful quality value were included."
)


def describe_mixed_conditions(exams: Iterable[Summary]) -> list[str]:
    """Return a note if the exams differ in field or saturation time, which groups.csv does not separate."""
    conditions = dict.fromkeys(filter(None, map(describe_conditions, exams)))
    if len(conditions) < 2:
        return []
    alternatives = " or at ".join(conditions)
    return [f"Contrasts at one power are averaged together, but the exams were acquired at {alternatives}."]


def _describe_sample(summary: Summary, exams: Sequence[Summary], rows: list[Summary]) -> str:
    animal_count = len({row[results.SUBJECT] for row in rows})
    exam_noun = "simulated CEST exam" if all(exam["simulated"] for exam in exams) else "CEST exam"
    failed_count = summary["failed"]
    verb = "is" if failed_count == 1 else "are"
    failures = f"; {failed_count} more failed and {verb} excluded" if failed_count else ""
    return (
        f"SpinScout {__version__} processed {format_count(len(exams), exam_noun)} "
        f"of {format_count(animal_count, 'animal')}, with the seed {summary['settings']['seed']}{failures}."
    )


def _describe_training(summary: Summary, rows: list[Summary]) -> Iterator[str]:
    if training := summary["training"]:
        epoch_count = training["settings"]["epochs"]
        epochs = f" for {format_count(epoch_count, 'epoch')}" if epoch_count else ""
        animals = format_count(len(training["exams"]), "healthy animal")
        yield f"The model was trained{epochs} on {training['voxels']:,} voxels of {animals}, with one exam of each."
    scorings = {row["scoring"] for row in rows}
    yield from (sentence for scoring, sentence in _SCORING_SENTENCES.items() if scoring in scorings)
    if any(row["accuracy"] is not None for row in rows):
        yield (
            "Each exam's score was compared with its true lesion mask voxel by voxel, with Dice at that fixed "
            "threshold and before any manual correction."
        )


def _describe_study_regions(content: StudyContent) -> Iterator[str]:
    if any(measure.region == exam_result.TRUTH for measure in content.cohort.measures):
        yield "The supplied true lesion masks and their contralateral regions were measured too."
    if not content.timecourse:
        return
    choice = content.summary["settings"]["track"]
    yield (
        f"Each animal's lesion at {choice or 'its last time point with a lesion image'} was tracked through its other "
        "exams. These were registered rigidly to that exam, by aligning the masks' centroids and then maximising the "
        "mutual information [mattes] of their least saturated images; with under eight slices this was in plane, and "
        "the slices were assumed to match. An exam was excluded if the masks' Dice coefficient stayed under "
        f"{MIN_MASK_DICE}. The region was interpolated linearly, thresholded at 0.5 and reflected in each exam."
    )
    yield "Growth was the change of the lesion's volume since the previous time point."


def _describe_statistics(content: StudyContent) -> Iterator[str]:
    yield _SUMMARY_SENTENCE
    tested = [row for row in content.comparisons if row.is_tested]
    if not tested:
        yield "No hypothesis was tested."
        return
    kinds = {row.comparison for row in tested}
    yield f"The comparisons were of {'; of '.join(text for kind, text in _COMPARISONS.items() if kind in kinds)}."
    yield (
        "Two-sided t tests (statsmodels [statsmodels]) were paired for the same animals and Welch's [welch] for "
        "different ones; where only some animals were on both sides, the larger of those two sets was used. A test "
        f"needed {MIN_ANIMAL_COUNT} animals on each side."
    )
    yield (
        "Differences have unadjusted 95% intervals. The effect size is Hedges' g [hedges], from the pooled SD or from "
        "the SD of the paired differences."
    )
    yield (
        f"The {len(tested)} p values were adjusted by Holm's method [holm], over all tests and within each measure "
        "and power, and for the false discovery rate [fdr] over all tests; for this, Welch's degrees of freedom "
        "were limited to those of two groups of the smaller size."
    )
    sources = {exam.row["lesion_source"] for exam in content.exams}
    if sources & {LesionSource.DETECTED, LesionSource.EDITED}:
        yield (
            "To avoid circularity [circularity], a detected lesion was not tested against its contralateral region in "
            "the CEST maps of the same exam, nor a corrected one in any of its maps"
            + ("; those values of a tracked lesion entered no test." if content.timecourse else ".")
        )
    if LesionSource.SUPPLIED in sources or any(row.region == exam_result.TRUTH for row in tested):
        yield "Supplied masks were taken to be independent of the tested maps."


def compose_study_methods(content: StudyContent) -> Methods:
    """Return the methods of a study."""
    summary = content.summary
    exams = [exam.summary for exam in content.exams]
    if not exams:
        return Methods([], [])
    rows = [row for row in summary["rows"] if row[results.STATUS] == results.OK]
    paragraphs = {describe: merge_sentences([list(describe(exam)) for exam in exams]) for describe in PARAGRAPH_WRITERS}
    paragraphs[PARAGRAPH_WRITERS[0]].insert(0, _describe_sample(summary, exams, rows))
    paragraphs[describe_detection] += _describe_training(summary, rows)
    paragraphs[describe_regions] += _describe_study_regions(content)
    return number_citations([*paragraphs.values(), _describe_statistics(content)])
