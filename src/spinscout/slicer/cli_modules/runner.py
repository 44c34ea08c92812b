"""Running one of Slicer's CLI modules. Standard library only, because the job may use an external Python."""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from spinscout.errors import InputError
from spinscout.jobs.process import JOB_DIRECTORY_PREFIX, JobError, JobProcess, JobRequest
from spinscout.jobs.runtime import EXIT_BAD_INPUT, EXIT_FAILURE, escape_unencodable_output
from spinscout.jobs.supervisor import POLL_INTERVAL_S
from spinscout.settings import get_help_text, parse_settings, split_list
from spinscout.slicer.cli_modules.cli_parameters import JOB_INPUTS, JOB_OUTPUT, CliModule, DataParameter


def run_module(module: CliModule, arguments: Sequence[str]) -> int:
    """Run a module's command line, and return its exit status.

    A batch with failed rows exits with 0, because Slicer would otherwise discard its table.
    """
    escape_unencodable_output()
    try:
        request = build_request(module, arguments)
        job = JobProcess(Path(tempfile.mkdtemp(prefix=JOB_DIRECTORY_PREFIX)), request)
        try:
            print("\n".join(module.format_summary(_wait_for_summary(job))))
        finally:
            job.close()
            job.join()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except JobError as error:
        print(f"Error: {error}\n{error.details}".rstrip(), file=sys.stderr)
        return EXIT_FAILURE
    return 0


def build_request(module: CliModule, arguments: Sequence[str]) -> JobRequest:
    """Convert a module's command line into a job request.

    Raises:
        InputError: The input or the output is missing or given twice, or a setting is invalid.
    """
    values = _parse_arguments(module, arguments)
    input_parameters = [parameter for parameter in module.data_parameters if parameter.target == JOB_INPUTS]
    if module.requires_output_path:
        output_parameters = [parameter for parameter in module.data_parameters if parameter.target == JOB_OUTPUT]
    else:
        output_parameters = [parameter for parameter in module.data_parameters if parameter.channel == "output"]
    _require_any(input_parameters, values, module.name)
    _require_any(output_parameters, values, module.name)

    setting_texts = {setting.name: values[setting.name] for setting in module.setting_fields}
    exports: dict[str, str] = {}
    for parameter in module.data_parameters:
        if not values[parameter.name]:
            continue
        texts = setting_texts if parameter.channel == "input" else exports
        if texts.get(parameter.target):
            raise InputError("it is given both as a node and as a path", "Use one of them", f"--{parameter.name}")
        texts[parameter.target] = values[parameter.name]
    inputs = list(split_list(setting_texts.pop(JOB_INPUTS)))
    output = exports.pop(JOB_OUTPUT, None)
    if module.has_single_input and len(inputs) != 1:
        raise InputError(f"{len(inputs)} inputs are given", "Give one", module.name)
    node_names = {
        values[parameter.name]: parameter.name
        for parameter in input_parameters
        if parameter.tag == "image" and values[parameter.name]
    }
    settings = parse_settings(module.settings_class, setting_texts)
    return JobRequest(module.job, inputs, output, asdict(settings), exports, node_names)


def _parse_arguments(module: CliModule, arguments: Sequence[str]) -> dict[str, str]:
    parser = argparse.ArgumentParser(module.name, description=module.description, allow_abbrev=False)
    help_texts = {parameter.name: parameter.description for parameter in module.data_parameters}
    help_texts |= {setting.name: get_help_text(setting) for setting in module.setting_fields}
    for name, help_text in help_texts.items():
        parser.add_argument(f"--{name}", default="", help=help_text.replace("%", "%%"))
    return vars(parser.parse_args(arguments))


def _require_any(parameters: Sequence[DataParameter], values: dict[str, str], module_name: str) -> None:
    if not any(values[parameter.name] for parameter in parameters):
        options = " or ".join(f"--{parameter.name}" for parameter in parameters)
        raise InputError(f"no {parameters[0].channel} is given", f"Give {options}", module_name)


def _wait_for_summary(job: JobProcess) -> dict[str, Any]:
    """Print the job's progress in Slicer's XML protocol until it ends, and return its summary."""
    printed_state = None
    while not job.poll():
        state = job.fraction, job.step
        if state != printed_state:
            printed_state = state
            print(f"<filter-comment>{escape(job.step)}</filter-comment>")
            print(f"<filter-progress>{job.fraction:.3f}</filter-progress>", flush=True)
        time.sleep(POLL_INTERVAL_S)
    return job.get_summary()
