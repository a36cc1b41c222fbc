"""Settings that follow from the data, and settings that the data contradict or that do nothing."""

import re
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from cobaya_bisq.datasets import DATASETS, Dataset
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.coverage import against_shape
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.options import ComparisonOptions, ModelOptions, TracerOptions
from cobaya_bisq.inputs.components import (
    as_block,
    class_of,
    foreign_components,
    model_of,
    source_of,
)
from cobaya_bisq.inputs.distances import DISTANCES

Block = MutableMapping[str, Any]


def complete(info: Block) -> None:
    """Fill in the blocks of a new Cobaya input, in place. Those of a stored chain are left alone.

    A data set brings its redshift, fiducial cosmology, reconstruction and number of mocks. A
    monopole alone brings `model: isotropic`, and `broadband: desi` brings Fingers of God. Data of
    several samples name them for a theory that does not. A cosmology sets the shape wherever that
    is unbiased, and distances take it from the emulator unless the input has another code.
    """
    theories, likelihoods = (dict(_new_blocks(info, kind)) for kind in ("theory", "likelihood"))
    has_other_code = bool(set(foreign_components(info)) & set(info.get("theory") or ()))
    for name in [name for name, own in likelihoods.items() if class_of(name, own) == DISTANCES]:
        block = likelihoods.pop(name)
        block["spectrum"] = block.get("spectrum") or ("boltzmann" if has_other_code else "emulator")
    data: dict[str, tuple[Block, Observation]] = {}
    for name, likelihood in likelihoods.items():
        dataset = DATASETS.get(str(likelihood.get("dataset")))
        if dataset and likelihood.get("n_mocks") is None and not _has_own_mocks(likelihood):
            likelihood["n_mocks"] = dataset.n_mocks
        observation = source_of(name, likelihood, info).read_ahead()
        data |= dict.fromkeys(observation.prefixes, (likelihood, observation))
        if len(theories) == len(likelihoods) == 1 < len(observation.prefixes):
            (only,) = theories.values()
            only["samples"] = only.get("samples") or dict.fromkeys(observation.prefixes)
        for prefix in observation.prefixes:
            for theory, own in _tracer_blocks(theories, prefix):
                implied = dict(dataset.theory if dataset else {})
                if observation.points_of(prefix).ells == (0,):
                    implied["model"] = "isotropic"
                if "desi" in map(observation.broadband_of, observation.statistics_of(prefix)):
                    implied["fingers_of_god"] = True
                given = {
                    key: value
                    for key, value in [*theory.items(), *own.items()]
                    if value is not None
                }
                own.update({key: value for key, value in implied.items() if key not in given})
                if dataset:
                    known = TracerOptions.pick(given | dict(own))
                    for sentence in contradictions(
                        dataset, known, ComparisonOptions.pick(likelihood).n_mocks
                    ):
                        raise BisqError(f"{name}: {sentence} Leave that option out.")
    for theory in theories.values():
        options = ModelOptions.pick(theory)
        options.refuse_unused()
        _use_smooth_shape(theory, options, data)


def _use_smooth_shape(
    theory: Block, options: ModelOptions, data: Mapping[str, tuple[Block, Observation]]
) -> None:
    """Settle `full_shape`, and the broadband of the samples whose smooth shape is used."""
    tracers = options.by_tracer()
    is_safe = {
        prefix: not against_shape(own, observation, prefix, likelihood.get("broadband") is not None)
        for prefix, own in tracers.items()
        if prefix in data
        for likelihood, observation in [data[prefix]]
    }
    untyped = [prefix for prefix in is_safe if data[prefix][0].get("broadband") is None]
    for prefix, own in tracers.items():
        sharing = [
            other for other in tracers if options.shape_of(other) == options.shape_of(prefix)
        ]
        is_set = own.full_shape
        if options.has_cosmology and is_set is None:
            is_set = all(is_safe.get(p) and tracers[p].full_shape is not False for p in sharing)
            for _, block in _tracer_blocks({"": theory}, prefix):
                block["full_shape"] = is_set
        if (is_set or own.has_growth) and prefix in untyped:
            # A constant guards a cosmology against a survey's large-scale systematics. Free
            # weights can mimic one, and with both, fσ8 would follow its prior.
            (likelihood, observation), powers = data[prefix], [0] if is_set else []
            if len(observation.prefixes) == 1:
                likelihood["broadband"] = powers
            else:
                keyed = likelihood.get("broadband") or dict.fromkeys(observation.prefixes)
                likelihood["broadband"] = keyed | {prefix: powers}


def spare_mcmc_the_features(info: Block) -> None:
    """Have the modes of features drawn, where no other component or prior can depend on them.

    A random walk takes a time that grows as the square of the number of its parameters.
    """
    names_a_mode = re.search(r"mode_\d", str([info.get("params"), info.get("prior")]))
    if "mcmc" not in (info.get("sampler") or ()) or any(foreign_components(info)) or names_a_mode:
        return
    for _, theory in _new_blocks(info, "theory"):
        model = model_of(theory)
        if model.mode_names and any(each.shape.feature_name for each in model.tracers.values()):
            theory.setdefault("sample_features", False)


def contradictions(dataset: Dataset, options: TracerOptions, n_mocks: int | None) -> Iterator[str]:
    known = TracerOptions.parse(dataset.theory)
    for name, value in dataset.theory.items():
        if (given := getattr(options, name)) not in (None, getattr(known, name)):
            yield (
                f"`dataset: {dataset.name}` has `{name}: {value}`, but the theory was given "
                f"{given}."
            )
    if n_mocks not in (None, dataset.n_mocks):
        yield f"`dataset: {dataset.name}` has `n_mocks: {dataset.n_mocks}`, not {n_mocks}."


def _new_blocks(info: Block, kind: str) -> Iterator[tuple[str, Block]]:
    foreign = set(foreign_components(info))
    for name, given in (info.get(kind) or {}).items():
        if name not in foreign:
            block = info[kind][name] = given if isinstance(given, dict) else as_block(given)
            if not block.get("checksums"):
                yield name, block


def _tracer_blocks(
    theories: MutableMapping[str, Block], prefix: str
) -> Iterator[tuple[Block, Block]]:
    """The theory that has this tracer, and the block of the tracer's own options."""
    for theory in theories.values():
        samples = theory.get("samples")
        if not samples and (theory.get("prefix") or "") == prefix:
            yield theory, theory
        elif isinstance(samples, dict) and isinstance(samples.get(prefix, 0), dict | None):
            # Copies, since a YAML anchor may have given several samples one block.
            theory["samples"] = samples | {prefix: dict(samples[prefix] or {})}
            yield theory, theory["samples"][prefix]


def _has_own_mocks(likelihood: Block) -> bool:
    return isinstance(likelihood.get("reduce"), dict) and "mocks" in likelihood["reduce"]
