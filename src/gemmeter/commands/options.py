"""Turning a function and its declared options into a Click command."""

import functools
from collections.abc import Callable
from typing import Any

import click

from gemmeter.parsing.options import Option, Options
from gemmeter.records.errors import InputError
from gemmeter.records.home import power_notes

Function = Callable[..., int | None]

# The program's entry looks for this flag itself, so that it also covers a fault while parsing.
debug_flag = click.option(
    "--debug", is_flag=True, expose_value=False, help="Show the traceback of any error."
)
JSON = Option[bool]("--json", "Print JSON in place of a table.")


def command(
    options: type[Options] = Options, settings: dict[str, Any] | None = None, **own: Option[Any]
) -> Callable[[Function], click.Command]:
    """Make a command of a function, whose docstring is its help and whose result is its status.

    The function gets the options that the user gave, as keywords that are not parsed yet. They are
    those of `options`, and its `own`, which no Python call shares. `settings` are Click's.
    """
    for name, option in own.items():
        option.__set_name__(Options, name)
    declared = {name: option for name, option in (options.declared | own).items() if option.usage}

    def decorate(function: Function) -> click.Command:
        @functools.wraps(function)
        def call(**values: Any) -> int | None:
            given = {name: value for name, value in values.items() if value not in (None, ())}
            if not given.get("restore"):
                _warn_of_power_state()
            return function(**given)

        parameters = [_parameter(name, option) for name, option in declared.items()]
        return debug_flag(click.command(params=parameters, context_settings=settings)(call))

    return decorate


def _parameter(name: str, option: Option[Any]) -> click.Parameter:
    if not option.is_named:
        count = -1 if option.repeatable else 1
        is_required = not option.usage.startswith("[")
        return click.Argument([name], metavar=option.usage, nargs=count, required=is_required)
    if option.is_switch:
        names = [option.usage, *filter(None, [option.alias]), name]
        return click.Option(names, is_flag=True, default=None, help=option.help)

    def only_value(_context: object, _parameter: object, values: tuple[str, ...]) -> str | None:
        # Click would silently keep the last value of an option that is given twice.
        if len(values) > 1:
            how = ", with commas between its values" if "," in option.metavar else ""
            raise InputError(f"{option.flag} was given {len(values)} times: give it once{how}")
        return values[0] if values else None

    default = "" if option.default in (None, (), {}) else f" Default: {option.default}."
    return click.Option(
        [option.flag, *filter(None, [option.alias]), name],
        metavar=option.metavar,
        help=option.help + default + " Repeatable." * option.repeatable,
        required=not option.kw_only and option.default is None,
        multiple=True,
        callback=None if option.repeatable else only_value,
    )


def _warn_of_power_state() -> None:
    if not any(power_notes().glob("*.json")):  # Most commands can do without these imports.
        return
    from gemmeter.commands.power.first_state import unrestored
    from gemmeter.render.console import say

    if warning := unrestored():
        say(warning, "yellow")
