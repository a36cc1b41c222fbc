"""What our components do once for a whole Cobaya input, whichever of them comes first in it."""

from collections.abc import Iterator, Mapping
from typing import Any

from cobaya.model import Model

from cobaya_bisq.errors import BisqError
from cobaya_bisq.inputs.completion import complete, spare_mcmc_the_features
from cobaya_bisq.inputs.components import foreign_components
from cobaya_bisq.inputs.params import declared_cosmology
from cobaya_bisq.plugin import caller
from cobaya_bisq.plugin.safeguards import check_before_deleting


def prepare(block: Any) -> None:
    """Complete the input and check it, before `--force` deletes a chain."""
    info = caller.whole_input()
    if info and next(_own_blocks(info), None) is block:
        complete(info)
        spare_mcmc_the_features(info)
        check_before_deleting(info)


def cosmology_params(block: Any) -> dict[str, Any]:
    """The emulator's parameters. Cobaya lets only one component give the derived ones."""
    blocks = _own_blocks(caller.whole_input() or {})
    emulated = (
        own for own in blocks if isinstance(own, dict) and own.get("spectrum") == "emulator"
    )
    return declared_cosmology(with_horizons=next(emulated, None) is block)


def refuse_two_cosmologies(model: Model) -> None:
    for name, theory in model.theory.items():
        if hasattr(theory, "get_angular_diameter_distance"):
            raise BisqError(
                f"The emulator and {name} would each have a cosmology of their own. Set "
                f"`spectrum: boltzmann`, or leave {name} out."
            )


def _own_blocks(info: Mapping[str, Any]) -> Iterator[Any]:
    foreign = set(foreign_components(info))
    for kind in ("theory", "likelihood"):
        yield from (own for name, own in (info.get(kind) or {}).items() if name not in foreign)
