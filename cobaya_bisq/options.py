"""Options that users type, with errors that name the option and what it accepts."""

from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)

from cobaya_bisq.errors import BisqError

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Text = Annotated[str, BeforeValidator(str)]  # which may be given as a path
OneOrMore = BeforeValidator(
    lambda value: [value] if isinstance(value, int | float | str) else value
)


def _each_entry(value: Any, validate: Callable[[Any], Any]) -> Any:
    if not (isinstance(value, Mapping) and value):
        return validate(value)
    # JSON has no numbers for keys.
    keys = [int(key) if str(key).isdecimal() else key for key in value]
    return {k: _each_entry(item, validate) for k, item in zip(keys, value.values(), strict=True)}


# For an option that may also be a mapping by sample, observable or multipole, or mappings in turn.
Keyed = WrapValidator(_each_entry)


def entry(value: Any, name: str, *keys: str | int, is_keyed: Callable[[Any], bool] = bool) -> Any:
    """What the `Keyed` option `name` gives for these keys. `is_keyed` picks out such mappings."""
    while isinstance(value, Mapping) and is_keyed(value):
        if not (matches := [key for key in keys if key in value]):
            asked = " or ".join(str(key) for key in keys if key != "")
            raise BisqError(f"`{name}` has no entry for {asked}. Add one; it may be null.")
        value, keys = value[matches[0]], tuple(key for key in keys if key != matches[0])
    return value


def option(default: Any, description: str) -> Any:
    return Field(default, description=description)


def refuse_unknown(names: Iterable[str], valid: Collection[str]) -> None:
    for name in [name for name in names if name not in valid]:
        guess = "".join(f" Did you mean `{c}`?" for c in get_close_matches(str(name), valid, 1))
        raise BisqError(f"`{name}` is not an option.{guess} The options are: {', '.join(valid)}.")


class Options(BaseModel):
    """A frozen set of options, be they of a component or of a training recipe."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _name_the_nearest_option(cls, given: Any) -> Any:
        refuse_unknown(given if isinstance(given, Mapping) else (), cls.model_fields)
        return given

    def typed(self, **selection: Any) -> dict[str, Any]:
        """Its values as a mapping. pydantic would warn of a `Keyed` one."""
        return self.model_dump(warnings=False, **selection)

    @classmethod
    def pick(cls, options: Mapping[str, Any]) -> Self:
        """Parse those of `options` that belong to this class."""
        return cls.parse({name: options[name] for name in cls.model_fields if name in options})

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        """Validate what a user typed. None stands for the default."""
        refuse_unknown(options, cls.model_fields)
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            location = error.errors()[0]["loc"][:1]
            # An option that takes several kinds of value fails once for each kind.
            causes = "; or ".join(
                dict.fromkeys(
                    fault["msg"].removeprefix("Value error, ").rstrip(".")
                    for fault in error.errors()
                    if fault["loc"][:1] == location
                )
            )
            if not location:
                raise BisqError(f"{causes}.") from None
            name = str(location[0])
            raise BisqError(
                f"`{name}: {options.get(name)}` is not valid: {causes}. "
                f"It gives: {cls.model_fields[name].description}."
            ) from None
