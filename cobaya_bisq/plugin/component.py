"""Options, documentation and errors of a Cobaya component, from its `Options` classes."""

import json
import logging
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, ClassVar

from cobaya.log import LoggedError

from cobaya_bisq.errors import BisqError
from cobaya_bisq.inputs.components import COBAYA_KEYS
from cobaya_bisq.options import Options, refuse_unknown

STOP_AT_ERROR = (
    "# an error stops the run, so that none can pass for zero likelihood\nstop_at_error: true\n"
)


@contextmanager
def logged(log: logging.Logger) -> Iterator[None]:
    """Turn bad input into the error that Cobaya prints without a traceback."""
    try:
        yield
    except BisqError as error:
        raise LoggedError(log, "%s", error) from None


class Component:
    """A mixin. Each option stands once, in an `Options` class, which gives Cobaya its YAML."""

    _options: ClassVar[tuple[type[Options], ...]]
    _bookkeeping: ClassVar[str]
    # Options that this component lacks, and defaults of its own.
    _without: ClassVar[tuple[str, ...]] = ()
    _own_defaults: ClassVar[Mapping[str, Any]] = {}
    # Cobaya prints those of each component, so only the theory holds the entries.
    _citations: ClassVar[str] = "% The entries are those of: cobaya-bib cobaya_bisq.BasisTheory"
    get_text_file_content: Any

    @classmethod
    def get_associated_file_content(cls, ext: str, file_root: str | None = None) -> str | None:
        if ext == ".bibtex":
            return cls._citations
        if ext != ".yaml" or "_options" not in vars(cls):
            return cls.get_text_file_content((file_root or cls.__name__) + ext)
        lines = []
        fields = {name: field for own in cls._options for name, field in own.model_fields.items()}
        for name, field in fields.items():
            if name not in cls._without:
                lines += textwrap.wrap(
                    f"{field.description}", 88, initial_indent="# ", subsequent_indent="# "
                )
                lines.append(f"{name}: {json.dumps(cls._own_defaults.get(name, field.default))}")
        return "\n".join([*lines, cls._bookkeeping])

    @classmethod
    def _typed(cls, defaults: Mapping[str, Any], typed: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults with what the user typed on top."""
        refuse_unknown(set(typed) - set(COBAYA_KEYS), defaults)
        return {**defaults, **typed}

    @staticmethod
    def _known_to(typed: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
        """Without the options that a stored chain predates, or Cobaya would not resume it."""
        is_stored = bool(typed.get("checksums"))
        return {
            n: own for n, own in defaults.items() if n in typed or n in COBAYA_KEYS or not is_stored
        }

    def get_version(self) -> str:
        return version("cobaya_bisq")
