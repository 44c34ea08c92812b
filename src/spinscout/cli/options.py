"""Command options generated from a settings class, so that each default and help text is written once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Any

import typer

from spinscout.settings import Settings, get_choices, is_repeatable_setting


def add_settings_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command, replacing its `settings` parameter by one option per field of the annotated class."""
    explicit_parameters = dict(inspect.signature(command).parameters)
    settings_class: type[Settings] = explicit_parameters.pop("settings").annotation

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        explicit_values = {name: values.pop(name) for name in explicit_parameters}
        settings = settings_class(**{name: value for name, value in values.items() if value is not None})
        command(**explicit_values, settings=settings)

    parameters = [*explicit_parameters.values(), *map(_build_option_parameter, fields(settings_class))]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def expand_multivalue_options(arguments: list[str], options: tuple[str, ...]) -> list[str]:
    """Rewrite `--truth a b` as `--truth a --truth b` for each of `options`, so that a shell pattern can follow it."""
    expanded: list[str] = []
    for argument in arguments:
        if not argument.startswith("-") and len(expanded) > 1 and expanded[-2] in options:
            expanded.append(expanded[-2])
        expanded.append(argument)
    return expanded


def _build_option_parameter(setting: Field[Any]) -> inspect.Parameter:
    help_text = setting.metadata["help"]
    if setting.type is bool:
        metavar = None
    elif choices := get_choices(setting):
        metavar = "NAME"
        help_text += f" One of {', '.join(choices)}."
    else:
        metavar = setting.metadata["metavar"] or "N"
    option = typer.Option(
        None if is_repeatable_setting(setting) else setting.default,
        help=help_text,
        metavar=metavar,
        case_sensitive=False,
        rich_help_panel=setting.metadata["section"],
        show_default=bool(setting.default not in (None, ())),
    )
    annotation = list[str] | None if is_repeatable_setting(setting) else setting.type
    return inspect.Parameter(setting.name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=annotation)
