"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Config = Annotated[
    Path | None, Parameter(help="A catalog definition (YAML), whose settings are used.")
]
Assignments = Annotated[
    tuple[str, ...],
    Parameter(name="--set", negative=(), help="A setting as KEY=VALUE. Repeat it for more."),
]
