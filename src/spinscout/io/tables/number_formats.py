"""Spreadsheet number formats, which can be all that distinguishes two identifiers, such as R007 and M007."""

import re

import numpy as np

_SIGNIFICANT_DIGIT_COUNT = 15  # the precision of a spreadsheet
# A quoted or escaped literal, a colour or locale, an alignment directive, or any one character
_TOKEN = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]|[_*].|general|e[+-]|.', re.IGNORECASE)
_UNSUPPORTED_TOKEN = re.compile(r"e[+-]|/|\[[<>=].*", re.IGNORECASE)  # exponents, fractions and conditions
_DIGIT_PLACEHOLDERS = ("0", "#", "?")
_VALUE_PLACEHOLDERS = ("general", "@")


def format_plain_number(value: float) -> str:
    """Format a number without an exponent or trailing zeros."""
    if isinstance(value, int):
        return str(value)
    return np.format_float_positional(value, _SIGNIFICANT_DIGIT_COUNT, fractional=False, trim="-")


def apply_number_format(value: float | str, number_format: str) -> str:
    """Add a format's literal text and padding zeros to a value.

    Unlike a spreadsheet, this neither rounds nor groups thousands, so that distinct values remain distinct.
    """
    sections = _split_sections(number_format)
    if isinstance(value, str):
        return _substitute_value(sections[-1], value) if "@" in sections[-1] else value
    tokens = sections[0]
    if any(map(_UNSUPPORTED_TOKEN.fullmatch, tokens)):
        return format_plain_number(value)
    if any(token.lower() in _VALUE_PLACEHOLDERS for token in tokens):
        return _substitute_value(tokens, format_plain_number(value))
    if not any(token in _DIGIT_PLACEHOLDERS for token in tokens):
        return format_plain_number(value)
    magnitude = abs(value) * (100 if "%" in tokens else 1)
    return "-" * (value < 0) + _substitute_digits(tokens, format_plain_number(magnitude))


def _split_sections(number_format: str) -> list[list[str]]:
    """Return the tokens of the sections for positive numbers, negative numbers, zero and text."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _get_literal(token: str) -> str:
    if token.startswith(("[", "_", "*")) or token in (",", *_DIGIT_PLACEHOLDERS):
        return ""
    return token[1:] if token.startswith("\\") else token.strip('"')


def _substitute_value(tokens: list[str], text: str) -> str:
    return "".join(text if token.lower() in _VALUE_PLACEHOLDERS else _get_literal(token) for token in tokens)


def _substitute_digits(tokens: list[str], number: str) -> str:
    integer_digits, _, decimals = number.partition(".")
    indices = [index for index, token in enumerate(tokens) if token in _DIGIT_PLACEHOLDERS]
    point_index = tokens.index(".") if "." in tokens[: indices[-1]] else indices[-1] + 1
    integer_indices = [index for index in indices if index < point_index] or [point_index]
    integer_digits = integer_digits.zfill(tokens[:point_index].count("0"))
    decimals = decimals.ljust(tokens[point_index:].count("0"), "0")

    parts = list(map(_get_literal, tokens))
    if point_index < indices[-1]:
        parts[point_index] = ""
    for index in reversed(integer_indices[1:]):  # literals can separate the digits, as in 00-000
        parts[index] = integer_digits[-1:]
        integer_digits = integer_digits[:-1]
    parts[integer_indices[0]] = integer_digits
    if decimals:
        parts[integer_indices[-1]] += f".{decimals}"
    return "".join(parts)
