"""A Cobaya input as a user typed it, and the same input with other options."""

import os
from collections.abc import Collection, Iterator, Mapping
from copy import copy
from pathlib import Path
from typing import Any

from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import Measurement
from cobaya_bisq.model.options import TracerOptions
from cobaya_bisq.observables import OBSERVABLES, USUAL
from cobaya_bisq.options import refuse_unknown
from cobaya_bisq.spec.kinds import (
    JOINT,
    SAMPLER,
    THEORY,
    Identity,
    identify,
    kind_of_observable,
    kinds,
)

Block = dict[str, Any]
Input = Mapping[str, Any] | str | os.PathLike[str]
SECTIONS = ("theory", "likelihood", "sampler")


class Typed:
    """A copy of an input, in which each block is a dictionary that holds its class's defaults.

    What a sample says of its model is in the theory, and what it says of its data in a likelihood.
    """

    def __init__(self, info: Mapping[str, Any]) -> None:
        self.info = {key: info[key] for key in ("output", "packages_path") if info.get(key)}
        of_blocks: dict[str, Block] = {"params": {}, "prior": {}}
        self.identities: dict[str, Identity] = {}
        for section in SECTIONS:
            self.info[section] = {}
            for name, given in _section(info, section).items():
                block = (
                    dict(given or {}) if isinstance(given or {}, Mapping) else {"external": given}
                )
                if name in self.identities:
                    raise BisqError(f"Two components have the name {name}. Rename one.")
                identity = self.identities[name] = identify(section, name, block)
                self.info[section][name] = (
                    {**identity.defaults, **block} if identity.kind else block
                )
                for key, entries in of_blocks.items():
                    entries |= {**identity.defaults, **block}.get(key) or {}
        # A chain has stored them all at the top, with other codes' defaults as they were then.
        for key, entries in of_blocks.items():
            self.info[key] = {**({} if self.is_stored else entries), **_section(info, key)}
        self._refuse_contradictions()
        self._sort_samples()

    def blocks(self, role: str) -> dict[str, Block]:
        """Ours that have this role, by name."""
        every = (item for section in SECTIONS for item in self.info[section].items())
        return {n: b for n, b in every if (kind := self.identities[n].kind) and kind.role == role}

    def foreign(self, *sections: str) -> list[str]:
        return [name for s in sections for name in self.info[s] if not self.identities[name].kind]

    @property
    def is_stored(self) -> bool:
        """Whether it is a chain's own record of its input."""
        roles = ("theory", "clustering", "cosmology")
        return any(block.get("checksums") for role in roles for block in self.blocks(role).values())

    def copy(self) -> "Typed":
        new = copy(self)
        new.identities, new.info = dict(self.identities), dict(self.info)
        for section in SECTIONS:
            new.info[section] = {name: dict(block) for name, block in self.info[section].items()}
        new._sort_samples()
        return new

    def drop(self, params: Collection[str], priors: Collection[str] = ()) -> None:
        for key, names in (("params", params), ("prior", priors)):
            self.info[key] = {n: info for n, info in self.info[key].items() if n not in names}

    def changed(self, changes: Mapping[str, Any]) -> "Typed":
        """With these options in every theory, every likelihood of clustering and every sample.

        Under `theory` or `likelihood` they go by the name of a block, and change that block alone.
        """
        of_sampler = SAMPLER.fields.keys() & changes.keys()
        of_theory, of_data = THEORY.fields.keys() - of_sampler, _of_data() - {"samples"}
        valid = [*THEORY.fields, *sorted(of_data), *SAMPLER.fields, "params", "prior"]
        refuse_unknown(
            changes.keys() - {"theory", "likelihood"}, dict.fromkeys([*valid, "packages_path"])
        )
        new = self.copy()
        for role, names in (("theory", of_theory), ("clustering", of_data)):
            for block in new.blocks(role).values():
                # Beside `samples`, a prefix can only be that of the theory's shared shape.
                is_survey = role == "clustering" and (block.get("samples") or "samples" in changes)
                keys = names - {"prefix"} if is_survey else names
                _update(block, {key: value for key, value in changes.items() if key in keys})
        for section in ("theory", "likelihood"):
            for name, change in _section(changes, section).items():
                if name not in (blocks := new.info[section]):
                    raise BisqError(f"There is no {section} {name}, only: {', '.join(blocks)}.")
                _update(blocks[name], change or {})
        if of_sampler and not new.blocks("sampler"):
            new.info["sampler"], new.identities[SAMPLER.path] = (
                {SAMPLER.path: {}},
                Identity(SAMPLER),
            )
        for block in new.blocks("sampler").values():
            block |= {key: changes[key] for key in of_sampler}
        for key in ("params", "prior"):
            new.info[key] = {**new.info[key], **_section(changes, key)}
        if changes.get("packages_path") is not None:
            new.info["packages_path"] = str(Path(changes["packages_path"]).absolute())
        new._sort_samples()
        return new

    def _refuse_contradictions(self) -> None:
        said: dict[tuple[str, str], Any] = {}
        for block in [*self.blocks("theory").values(), *self.blocks("clustering").values()]:
            for name, sample in samples_of(block):
                for key, value in sample.items():
                    first = said.setdefault((name, key), value)
                    if first is not value and repr(first) != repr(value):
                        raise BisqError(f"Two blocks give the sample {name} its `{key}`. Keep one.")

    def _sort_samples(self) -> None:
        theories, likelihoods = self.blocks("theory").values(), self.blocks("clustering").values()
        of_model, of_data = [*TracerOptions.model_fields], _of_data() - {"prefix", "samples"}
        for block in [block for block in [*theories, *likelihoods] if block.get("samples")]:
            # Copies, since a YAML anchor may give several samples one block.
            block["samples"] = {name: dict(sample) for name, sample in samples_of(block)}
            for sample in block["samples"].values():
                refuse_unknown(sample, of_model + sorted(of_data))
        for block in likelihoods:
            _move(block, theories, of_model, "theory")
        for block in theories:
            if any(sample.keys() & of_data for _, sample in samples_of(block)):
                _move(block, likelihoods, of_data, "likelihood")


def load(source: Input) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    if not isinstance(source, str | os.PathLike) or Path(source).suffix not in (".yaml", ".yml"):
        raise BisqError(
            "The first argument of `fit` is a Cobaya input: a mapping or a .yaml file. "
            "Give measurements as `data=`."
        )
    if not Path(source).is_file():
        raise BisqError(f"{source}: no such file. Check the path.")

    from cobaya.yaml import InputSyntaxError, yaml_load_file

    try:
        info = yaml_load_file(str(source))
    except InputSyntaxError as error:
        raise BisqError(f"{source} is not valid YAML: {error}") from None
    if not isinstance(info, dict) or not info:
        raise BisqError(f"{source} is empty, or holds no `key: value` lines.")
    return info


def dump(info: Mapping[str, Any]) -> str:
    from cobaya.yaml import yaml_dump

    return yaml_dump(info)


def from_options(options: Mapping[str, Any]) -> Typed:
    """The input that the arguments of `fit` stand for, where no input is given."""
    options = {name: value for name, value in options.items() if value is not None}
    samples = {name: dict(sample) for name, sample in samples_of(options)}
    fitted = [(sample, observables_in(sample, options)) for sample in samples.values() or [{}]]
    (first, *others), kind = {names for _, names in fitted}, JOINT
    if not others and len(first) == 1:
        kind = kind_of_observable(OBSERVABLES[first[0]])
    for block, names in [*fitted, (options, () if others else first)]:
        if kind is not JOINT:
            block.pop("observables", None)
        elif names and (others or block is options):
            block["observables"] = [*names]
    blocks = {"theory": {THEORY.path: {"weights": "marginalised"}}, "likelihood": {kind.path: {}}}
    return Typed(blocks).changed(options | ({"samples": samples} if samples else {}))


def observables_in(sample: Mapping[str, Any], common: Mapping[str, Any]) -> tuple[str, ...]:
    """Those that are named, held by a Measurement or given a range. Empty if the files decide."""
    options = {**common, **sample}
    if (named := options.get("observables")) is not None:
        names = named if isinstance(named, list | tuple) else [named]
        return tuple(names) if all(str(name) in OBSERVABLES for name in names) else ()
    if isinstance(options.get("data"), Measurement):
        return tuple(options["data"].observables)
    of_sample, shared = (
        tuple(name for name, o in OBSERVABLES.items() if not given.keys().isdisjoint(o.own_options))
        for given in (sample, common)
    )
    # Ranges of two observables beside `samples` serve whichever each sample holds.
    if not of_sample and "data" in sample and len(shared) > 1:
        return ()
    return of_sample or shared or (USUAL.name,)


def _section(info: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    if not isinstance(section := info.get(name) or {}, Mapping):
        raise BisqError(f"`{name}` must be a mapping, as in {{NAME: ...}}.")
    return section


def _of_data() -> set[str]:
    return {name for kind in kinds().values() if kind.role == "clustering" for name in kind.fields}


def samples_of(block: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    samples = block.get("samples") or {}
    if not isinstance(samples, Mapping) or not all(
        isinstance(sample, Mapping | None) for sample in samples.values()
    ):
        raise BisqError("`samples` must be a mapping, as {name: {z_eff: ...}}.")
    return ((name, sample or {}) for name, sample in samples.items())


def _update(block: Block, changes: Mapping[str, Any]) -> None:
    samples = {
        name: {key: value for key, value in sample.items() if key not in changes}
        for name, sample in samples_of(block)
    }
    for name, sample in samples_of(changes):
        samples[name] = {**samples.get(name, {}), **sample}
    block |= {**changes, "samples": samples} if samples else changes


def _move(block: Block, targets: Collection[Block], keys: Collection[str], target: str) -> None:
    """Move these options of each of a block's samples to the same sample in another block."""
    for name, sample in (block.get("samples") or {}).items():
        moved = {key: sample.pop(key) for key in [*sample] if key in keys}
        holders = [other for other in targets if name in (other.get("samples") or ())] or targets
        if moved and len(holders) != 1:
            raise BisqError(
                f"The sample {name} has `{next(iter(moved))}`, but there is no single {target} "
                f"to take it. List the sample in its own {target}'s `samples`."
            )
        for holder in holders if len(holders) == 1 else ():
            holder["samples"] = holder.get("samples") or {}
            holder["samples"].setdefault(name, {}).update(moved)
