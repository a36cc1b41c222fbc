"""Options, documentation and errors of a Cobaya component, from its kind."""

import json
import logging
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, ClassVar

from cobaya.log import LoggedError

from cobaya_bisq.errors import BisqError
from cobaya_bisq.plugin.emulator import emulated_blocks
from cobaya_bisq.plugin.preparation import spec_of_input
from cobaya_bisq.spec import Spec
from cobaya_bisq.spec.kinds import Kind
from cobaya_bisq.spec.params import is_input

BOOKKEEPING = """\
# an error stops the run, so that none can pass for zero likelihood
stop_at_error: true
# filled in for you, to tie a chain to its files
checksums:
"""

# Options that 0.2.0 lacked. Cobaya would not resume its chains if their defaults were filled in.
_NEWER = {
    *("smooth_error", "systematic", "common_systematic", "bin_amplitudes", "cross"),
    *("free_amplitude", "rebin_weights", "independent", "mu_edges", "mu_range"),
    *("theta_range", "theta_edges", "theta_units", "n_z", "z_bins", "separate_bins"),
}


@contextmanager
def logged(log: logging.Logger) -> Iterator[None]:
    """Turn bad input into the error that Cobaya prints without a traceback."""
    try:
        yield
    except BisqError as error:
        raise LoggedError(log, "%s", error) from None


class Component:
    """A mixin. Each option stands once, in an `Options` class, which gives Cobaya its YAML."""

    _kind: ClassVar[Kind]
    _bookkeeping: ClassVar[str]
    # Cobaya prints those of each component, so only the theory holds the entries.
    _citations: ClassVar[str] = "% The entries are those of: cobaya-bib cobaya_bisq.BasisTheory"
    get_text_file_content: Any

    @classmethod
    def get_associated_file_content(cls, ext: str, file_root: str | None = None) -> str | None:
        if ext == ".bibtex":
            return cls._citations
        if ext != ".yaml" or "_kind" not in vars(cls):
            return cls.get_text_file_content((file_root or cls.__name__) + ext)
        lines, defaults = [], cls._kind.defaults
        for name, field in cls._kind.fields.items():
            lines += [f"# {line}" for line in textwrap.wrap(f"{field.description}", 86)]
            lines.append(f"{name}: {json.dumps(defaults[name])}")
        return "\n".join([*lines, cls._bookkeeping])

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Any = None
    ) -> dict[str, Any]:
        """Hand Cobaya the completed block and its parameters, before `--force` deletes a chain."""
        if (present := spec_of_input()) is None:
            return defaults
        spec, name = present
        input_options.clear()
        input_options |= spec.completed.blocks(cls._kind.role)[name]
        for key in {*_NEWER, *["samples"] * (cls._kind.role == "clustering")} - {*input_options}:
            defaults.pop(key, None)
        params = _emulator_params(spec, name) | (
            spec.declared[name].params if name in spec.declared else {}
        )
        params |= input_options.pop("params", None) or {}
        return defaults | cls._stored_with(spec, name) | ({"params": params} if params else {})

    @classmethod
    def _stored_with(cls, spec: Spec, name: str) -> dict[str, Any]:
        """What else a chain notes in this block."""
        return {}

    def get_version(self) -> str:
        return version("cobaya_bisq")


def _emulator_params(spec: Spec, name: str) -> dict[str, Any]:
    """Cobaya lets only one component give the derived ones."""
    if name not in (emulated := emulated_blocks(spec)):
        return {}
    params = spec.emulated.items()
    return {n: dict(info) for n, info in params if name == emulated[0] or is_input(info)}
