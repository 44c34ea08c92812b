"""Sentences and numbered citations. A key of REFERENCES in square brackets is a citation."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from spinscout.report.methods.references import REFERENCES


@dataclass(frozen=True)
class Methods:
    """The `paragraphs` of a methods section, and the `references` that their numbers cite."""

    paragraphs: list[str]
    references: list[str]


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or the regular plural of `noun`."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def join_words(items: Iterable[str], *, conjunction: str = "and") -> str:
    """Join one or more items as in a sentence."""
    *leading, last = items
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def merge_sentences(sentences_by_exam: list[list[str]]) -> list[str]:
    """Return each distinct sentence once and in order, with its number of exams unless it applies to all."""
    counts = Counter(sentence for sentences in sentences_by_exam for sentence in set(sentences))
    positions: dict[str, int] = {}
    for sentences in sentences_by_exam:
        for position, sentence in enumerate(sentences):
            positions.setdefault(sentence, position)
    total = len(sentences_by_exam)
    return [
        sentence
        if counts[sentence] == total
        else f"{sentence.removesuffix('.')} ({counts[sentence]} of {total} exams)."
        for sentence in sorted(positions, key=positions.__getitem__)
    ]


def number_citations(paragraphs: Iterable[Iterable[str]]) -> Methods:
    """Join the sentences of each non-empty paragraph, and number the citations in order of first use."""
    numbers: dict[str, int] = {}

    def replace_key(match: re.Match[str]) -> str:
        return f"[{numbers.setdefault(match[1], len(numbers) + 1)}]" if match[1] in REFERENCES else match[0]

    texts = [re.sub(r"\[([\w-]+)\]", replace_key, " ".join(sentences)) for sentences in paragraphs]
    return Methods(list(filter(None, texts)), [REFERENCES[key] for key in numbers])
