"""The blocks of a Cobaya input: which are ours, and the model or the data that each describes."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from cobaya.tools import resolve_packages_path

from cobaya_bisq.basis import SHIPPED, Basis
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import sha256, verified
from cobaya_bisq.inference.model import BaoModel
from cobaya_bisq.inference.options import ModelOptions
from cobaya_bisq.inputs.distances import DISTANCES
from cobaya_bisq.inputs.source import OBSERVABLES, Source, absolute_paths, options_of
from cobaya_bisq.options import refuse_unknown

THEORY = "cobaya_bisq.BasisTheory"
SAMPLER = "cobaya_bisq.ImportanceSampler"
# Keys of a component's block that are Cobaya's, or that it fills in.
COBAYA_KEYS = (
    *("class", "external", "python_path", "package_install", "aliases", "renames", "provides"),
    *("requires", "params", "prior", "input_params", "output_params", "speed", "stop_at_error"),
    *("version", "type", "checksums", "record", "mode_format"),
)


def source_of(name: str, block: MutableMapping[str, Any], info: Mapping[str, Any]) -> Source:
    """That of a likelihood's block. Its paths become absolute, for the sake of a stored chain."""
    kind = class_of(name, block)
    refuse_unknown(block.keys() - COBAYA_KEYS, options_of(kind))
    block.update(absolute_paths(block))
    return Source(
        kind, {**block, "packages_path": info.get("packages_path") or resolve_packages_path()}
    )


def foreign_components(info: Mapping[str, Any]) -> Iterator[str]:
    for kind, ours in (("theory", [THEORY]), ("likelihood", [*OBSERVABLES, DISTANCES])):
        if not isinstance(blocks := info.get(kind) or {}, Mapping):
            raise BisqError(f"`{kind}` must be a mapping, such as {{{ours[0]}: {{...}}}}.")
        yield from (name for name, own in blocks.items() if class_of(name, own) not in ours)


def importance_block(sampler: Mapping[str, Any]) -> dict[str, Any] | None:
    """The options in a `sampler` block, if it is our sampler's."""
    return next(
        (as_block(own) for name, own in sampler.items() if class_of(name, own) == SAMPLER), None
    )


def class_of(name: str, given: Any) -> str:
    block = as_block(given)
    target = block.get("external") or block.get("class") or name
    if isinstance(target, type):
        target = f"{target.__module__}.{target.__name__}"
    path = str(target).split(".")
    return f"{path[0]}.{path[-1]}"


def as_block(given: Any) -> dict[str, Any]:
    return dict(given or {}) if isinstance(given or {}, Mapping) else {"external": given}


def checked_model(block: Mapping[str, Any]) -> BaoModel:
    refuse_unknown(block.keys() - COBAYA_KEYS, ModelOptions.model_fields)
    return model_of(block)


def model_of(block: Mapping[str, Any]) -> BaoModel:
    """That of a theory's block. A stored chain finds a shipped basis by its checksum."""
    options, stored = ModelOptions.pick(block), block.get("checksums")
    if stored and "record" in block and "anisotropic_shift" not in block:  # a chain of 0.1.0
        options = options.model_copy(update={"anisotropic_shift": False})
    if stored and Basis.locate(options.basis).parent == SHIPPED:
        same = (path.stem for path in SHIPPED.glob("*.npz") if sha256(path) == stored[0])
        options = options.model_copy(update={"basis": next(same, options.basis)})
    model = BaoModel(options)
    verified(model.files, stored)
    return model
