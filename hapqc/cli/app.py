"""Builds the application from the command modules, and maps results and errors to output and exit status."""

import atexit
import dataclasses
import gc
import importlib
import inspect
import json
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any, get_args

import numpy as np
import typer

import hapqc
from hapqc.cli import commands
from hapqc.cli.command import Command, Outcome, call_command, flatten_parameters, get_option_types
from hapqc.cli.config import Config, read_config
from hapqc.cli.progress import show_progress
from hapqc.gates import Check
from hapqc.report.terminal import escape_control_characters
from hapqc.support.errors import CheckError, HapqcError, InputError
from hapqc.support.files import write_file
from hapqc.support.input_guard import guard_inputs, register_output
from hapqc.support.torchrun import is_first_rank

_EXTRAS_BY_PACKAGE = {
    "torch": "train",
    "optuna": "search",
    "matplotlib": "plot",
    "psycopg": "postgresql",
    **dict.fromkeys(("litex", "litex_boards", "migen", "serial"), "board"),
}
# typer would show a flag as if it took a value, and an option that may be repeated as a Python list.
_METAVARS: dict[Any, str] = {
    bool: "",
    bool | None: "",
    list[Path] | None: "<path>...",
    list[str] | None: "<str>...",
}
_DISTRIBUTED_COMMANDS = ("train", "prune", "search")  # under torchrun, only rank 0 reports their result
_COMMAND_ORDER = (
    "compile",
    "run",
    "eval",
    "cosim",
    "synth",
    "deploy",
    "events",
    "detect",
    "train",
    "prune",
    "search",
    "opt",
)


@guard_inputs()
def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the final collection would scan every library's objects, for a second with torch
        atexit.register(gc.freeze)
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model's names may not be encodable
    try:
        return (
            _build_app(arguments[:1])(arguments or ["--help"], prog_name="hapqc", standalone_mode=False) or 0
        )
    except Exception as error:
        return _print_error(error, "--json" in arguments)


def find_commands(requested_names: Sequence[str] = ()) -> dict[str, Command]:
    """Import the commands in `requested_names`, or all if none of them exists. Imports are slow."""
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    names = [name for name in names if name in requested_names] or names
    ordered = [name for name in _COMMAND_ORDER if name in names] + [
        name for name in names if name not in _COMMAND_ORDER
    ]
    return {name: importlib.import_module(f"{commands.__name__}.{name}").run_command for name in ordered}


def get_config_keys(commands_by_name: Mapping[str, Command]) -> dict[str, dict[str, Any]]:
    return {
        name: get_option_types(command) | {"json": bool, "junit": Path}
        for name, command in commands_by_name.items()
    }


def _build_app(requested_names: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(help=hapqc.__doc__)(_declare_global_options)
    for name, command in find_commands(requested_names).items():
        app.command(name, help=inspect.getdoc(command))(_build_callback(name, command))
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"hapqc {version('hapqc')}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", metavar="", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _build_callback(name: str, command: Command) -> Callable[..., int]:
    """Return the function that typer calls: `command`, with the options that all commands have."""
    settings = Config()

    def load_config(context: typer.Context, path: Path | None) -> Path | None:
        nonlocal settings
        if path:
            settings = read_config(path, name, get_config_keys(find_commands()))
            context.default_map = dict(settings.options)
        return path

    def invoke_command(
        *,
        json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
        junit: Annotated[Path | None, typer.Option(help="Write the checks as JUnit XML.")] = None,
        config: Annotated[
            Path | None, typer.Option(help="Options from a TOML file.", callback=load_config, is_eager=True)
        ] = None,
        **options: Any,
    ) -> int:
        if junit and junit.suffix != ".xml":
            raise InputError(f"--junit must be a .xml file, got {junit}")
        if junit:
            register_output(junit)
        try:
            # Output of a plugin or a library must not corrupt the JSON or the IR on stdout.
            with show_progress(), redirect_stdout(sys.stderr):
                outcome = call_command(command, options, settings.layers, settings.gates)
        except Exception as error:
            _write_junit(junit, name, [Check(name, False, str(_to_hapqc_error(error)))])
            return _print_error(error, json)
        if name in _DISTRIBUTED_COMMANDS and not is_first_rank():
            return 0
        _write_junit(junit, name, outcome.checks or [Check(name, True, "finished")])
        return _print_outcome(outcome, json)

    shared = list(inspect.signature(invoke_command).parameters.values())[:-1]
    parameters = [*flatten_parameters(command), *shared]
    for annotation, option in (get_args(parameter.annotation) for parameter in parameters):
        option.metavar = _METAVARS.get(annotation, option.metavar)
    invoke_command.__dict__["__signature__"] = inspect.Signature(parameters)
    return invoke_command


def _write_junit(path: Path | None, name: str, checks: Sequence[Check]) -> None:
    if path:
        from hapqc.report.junit import format_junit_xml

        write_file(path, format_junit_xml(name, checks))


def _print_outcome(outcome: Outcome, as_json: bool) -> int:
    if as_json:
        extras = {"notes": outcome.notes, "checks": outcome.checks}
        _print_json({**outcome.data, **{key: value for key, value in extras.items() if value}})
    else:
        lines = [f"note: {note}" for note in outcome.notes]
        lines += [f"ok: {check.message}" for check in outcome.checks if check.passed]
        lines += [f"not checked: {check.message}" for check in outcome.checks if check.passed is None]
        text = outcome.text if outcome.terminal is None or not sys.stdout.isatty() else outcome.terminal
        print("\n".join([text, *map(escape_control_characters, lines)]).strip("\n"), flush=True)
    failed = [check for check in outcome.checks if check.passed is False]
    for check in failed:
        print(f"failed: {escape_control_characters(check.message)}", file=sys.stderr)
    return CheckError.exit_status if failed else 0


def _print_error(error: Exception, as_json: bool) -> int:
    if os.environ.get("HAPQC_DEBUG"):
        traceback.print_exception(error)
    failure = _to_hapqc_error(error)
    print(f"error: {escape_control_characters(str(failure))}", file=sys.stderr)
    if as_json:
        _print_json(
            {"error": failure.summary, "problems": [problem._asdict() for problem in failure.problems]}
        )
    return failure.exit_status


def _print_json(data: Mapping[str, Any]) -> None:
    print(json.dumps(data, indent=2, default=_to_json_value), flush=True)


def _to_json_value(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return vars(value)
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def _to_hapqc_error(error: Exception) -> HapqcError:
    if isinstance(error, HapqcError):
        return error
    if usage_message := getattr(error, "format_message", None):
        command = getattr(getattr(error, "ctx", None), "command_path", "hapqc")
        return InputError(f"{usage_message()}\nSee `{command} --help`.")
    if isinstance(error, ModuleNotFoundError) and (extra := _EXTRAS_BY_PACKAGE.get(error.name or "")):
        return HapqcError(f'this needs {error.name}; run `pip install ".[{extra}]"` in the source directory')
    if isinstance(error, MemoryError):
        return InputError("there is not enough memory for this model and data")
    if isinstance(error, OSError):
        return InputError(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    return HapqcError(
        f"internal error: {error!r}\nThis is a bug in hapqc; HAPQC_DEBUG=1 prints the traceback."
    )
