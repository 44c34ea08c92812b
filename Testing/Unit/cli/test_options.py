"""Help and usage errors, as the command prints them."""

import pytest

from spinscout.cli.main import run


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [([], "--version"), (["cest"], "--no-motion"), (["train"], "mahalanobis"), (["info"], "--json")],
)
def test_help_shows_no_python_type(capsys, arguments, expected_text):
    assert run([*arguments, "--help"]) == 0
    text = capsys.readouterr().out
    assert expected_text in text
    assert "<" not in text


def test_choices_are_case_insensitive(capsys, tmp_path):
    assert run(["info", str(tmp_path / "absent"), "--offset-unit", "Hz"]) == 2
    assert "absent: there is no such file" in capsys.readouterr().err


def test_usage_error_refers_to_subcommand_help(capsys):
    assert run(["simulate", "cest"]) == 2
    assert capsys.readouterr().err.endswith(". See `spinscout simulate cest --help`.\n")
