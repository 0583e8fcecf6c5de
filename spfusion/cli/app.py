"""The ``spfusion`` command. Each subcommand loads its libraries only when it is called."""

import sys
from collections.abc import Sequence

from cyclopts import App, Parameter

from spfusion.cli.console import errors
from spfusion.errors import SpfusionError, one_line

_COMMANDS = (
    "demo",
    "run",
    "inspect",
    "status",
    "serve",
    "simulate",
    "train",
    "bands",
    "learn",
    "score",
)

app = App(
    name="spfusion",
    help="Fuse polarizer frames and narrow bands into an image and a class map.",
    default_parameter=Parameter(negative=()),
)
for _place, _name in enumerate(_COMMANDS):
    app.command(f"spfusion.cli.{_name}:{_name}", name=_name, sort_key=_place)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with a one-line message if the user or the disk is at fault."""
    try:
        app(arguments)
    except (SpfusionError, OSError) as error:
        errors.print(one_line(error), style="red")
        sys.exit(1)
