"""A command group that imports only the command that is run, and shows errors without a traceback."""

from collections.abc import Mapping
from importlib import import_module
from keyword import iskeyword
from typing import Any, override

import click

from mothtrap.errors import MothtrapError


class LazyCommandGroup(click.Group):
    """Each name in `summaries` is a module of `package` that defines `command`."""

    def __init__(self, package: str, summaries: Mapping[str, str], description: str) -> None:
        super().__init__(help=description, context_settings={"help_option_names": ["-h", "--help"]})
        self._package = package
        self._summaries = summaries
        click.version_option(package_name="mothtrap")(self)

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._summaries)

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(self._summaries.items()))

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._summaries:
            return None
        module_name = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name.replace("-", "_")
        command: click.Command = import_module(f"{self._package}.{module_name}").command
        return command

    @override
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits silently on it
        except (MothtrapError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            raise click.ClickException(
                f"{error.name} is not installed. Install mothtrap with the extra that has it: `lab` for the desktop "
                "tools, `train` to train or quantise, `import` to import or distil, `cluster` for Dask, or `bench`."
            ) from error
