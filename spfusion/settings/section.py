"""What every group of settings shares: strict keys, user-typed paths and one-line errors."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from spfusion.errors import SpfusionError


def _locate(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str | Path):
        return value
    path = Path(str(value).replace("\\", "/")).expanduser()
    return info.context["folder"] / path if info.context else path


#: A path as typed, with either slash. In a file, it is relative to that file's folder.
UserPath = Annotated[Path, BeforeValidator(_locate)]


def _split(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


#: Lets a list be typed as `a,b`, which a shell passes on more easily than `[a, b]`.
COMMAS = BeforeValidator(_split)


class Section(BaseModel):
    """A frozen group of settings in which an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if values is None:  # In YAML, a heading with nothing under it.
            return {}
        known = list(cls.model_fields)
        for key in values if isinstance(values, Mapping) else ():
            if key not in known:
                nearest = get_close_matches(str(key), known, n=1, cutoff=0)[0]
                raise ValueError(f"unknown key '{key}'; did you mean '{nearest}'?")
        return values

    @classmethod
    def parse(cls, values: Any, origin: str, folder: Path | None = None) -> Self:
        """Validate what a user typed; errors name `origin`, and paths start from `folder`."""
        try:
            return cls.model_validate(values, context=folder and {"folder": folder})
        except ValidationError as error:
            raise SpfusionError(f"{origin}: {_describe(error)}") from None


def _describe(error: ValidationError) -> str:
    first = error.errors()[0]
    key = ".".join(str(part) for part in first["loc"] if "[" not in str(part))
    message = first["msg"].removeprefix("Value error, ")
    if first["type"] not in ("value_error", "missing"):
        message += f", not {first['input']!r:.80}"
    return f"{key}: {message}" if key else message
