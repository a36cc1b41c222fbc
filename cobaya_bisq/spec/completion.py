"""Every setting that follows from the data, and those that the data contradict."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from cobaya_bisq.basis import SHIPPED, Basis
from cobaya_bisq.cosmology import TERMS, CosmologyTerm
from cobaya_bisq.cosmology.emulator import emulation_of
from cobaya_bisq.datasets import DATASETS, Dataset
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import require_unchanged, sha256, with_checksums
from cobaya_bisq.inference.holding import SAME_REDSHIFT, share_galaxies
from cobaya_bisq.inference.observation import (
    against_smooth_shape,
    binnings,
    broadband_of,
    distances_in,
    leaves_smooth_shape,
)
from cobaya_bisq.measurement import input_files
from cobaya_bisq.model.bao import BaoModel, load_basis, load_table
from cobaya_bisq.model.options import ModelOptions, TracerOptions
from cobaya_bisq.model.tracer import NEEDS_PLACE
from cobaya_bisq.options import refuse_unknown
from cobaya_bisq.spec.kinds import COBAYA_KEYS
from cobaya_bisq.spec.params import formulae_among
from cobaya_bisq.spec.sources import Source, sources_of
from cobaya_bisq.spec.typed import Block, Typed

Files = dict[Path, str]  # with their checksums
_FILLED_IN = (
    *("checksums", "record", "mode_format", "sample_features", "params"),
    *("input_params", "output_params", "version", "fingerprint"),
)
_DECIDED = (
    *("shared_shape", "broadband", "full_shape", "model"),
    *("fingers_of_god", "n_mocks", "smooth_error", "bin_amplitudes", "free_amplitude", "z_eff"),
)


@dataclass(frozen=True, eq=False)
class Components:
    """An input as it was `typed`, as it was `completed`, and what its blocks describe, by name.

    A block that has `checksums` is a stored chain's, and is complete already.
    """

    typed: Typed
    completed: Typed
    declared: dict[str, BaoModel]
    sources: dict[str, Source]
    cosmology_terms: dict[str, CosmologyTerm]
    files: Files

    @classmethod
    def of(cls, typed: Typed) -> Self:
        new, sources, files = typed.copy(), dict[str, Source](), Files()
        for name, (kind, defaults, is_modified) in new.identities.items():
            if kind and not is_modified and (block := new.blocks(kind.role).get(name)):
                refuse_unknown(block.keys() - COBAYA_KEYS - defaults.keys(), kind.fields)

        theories, likelihoods = new.blocks("theory"), new.blocks("clustering")
        fresh = [block for block in theories.values() if not block.get("checksums")]
        for name, block in likelihoods.items():
            kind, is_stored = new.identities[name].kind, typed.is_stored and "checksums" in block
            assert kind is not None
            parts = sources_of(name, kind, block, new.info.get("packages_path"))
            sources |= {source.name: source for source in parts}
            # An installed data set has fixed checksums, which a chain need not repeat.
            noted = dict(block) if block.get("dataset") in DATASETS else block
            files |= _note_checksums(noted, [file for part in parts for file in part.files.items()])
            for source in parts if not is_stored else ():
                if source.measurement.lacks_window:
                    raise BisqError(
                        f"{source.name}: P(k) has no `window`, and a survey's would move α_AP. "
                        "Give the window of each sample, or `window: box` for a periodic box."
                    )
                if source.dataset and source.mocks is None and not source.comparison.n_mocks:
                    source.options["n_mocks"] = source.dataset.n_mocks
        for theory in fresh:
            _complete_theory(theory, [*sources.values()], len(theories) == len(sources) == 1)
        for theory in fresh:
            if theory.get("shared_shape") is None:
                others = [ModelOptions.pick(b) for b in theories.values() if b is not theory]
                theory["shared_shape"] = _shares_shape(ModelOptions.pick(theory), others, sources)
            ModelOptions.pick(theory).refuse_idle_prefix()

        models, terms = {}, {}
        for name, block in theories.items():
            if block.get("samples"):  # as Cobaya stores them
                block["samples"] = {
                    prefix: sample or None for prefix, sample in block["samples"].items()
                }
            models[name], used = _model_of(block)
            files |= used
        for name, block in new.blocks("cosmology").items():
            usual = "boltzmann" if new.foreign("theory") else "emulator"
            block["spectrum"] = block.get("spectrum") or usual
            if block.get("basis") in (None, "default") and block["spectrum"] == "emulator":
                block |= _basis_of_own_model(models.values())
            terms[name], used = _term_of(name, TERMS[new.identities[name].kind.name], block)  # type: ignore[union-attr]
            terms[name].use_formulae(formulae_among(terms[name].measured, new.info["params"]))
            files |= used
        return cls(typed, new, models, sources, terms, files)

    @cached_property
    def reopened(self) -> Typed:
        """The input without what was filled in, so that other options can decide it again.

        A chain does not say who chose a setting. It was filled in if it would be so again.
        """
        if not self.typed.is_stored:
            return self.typed
        typed = self.completed.copy()
        for name, (kind, *_) in typed.identities.items():
            if kind and kind.role != "sampler":
                block = typed.blocks(kind.role)[name]
                kept = {*kind.without_defaults(block), "broadband"} - {*_FILLED_IN}
                for key in block.keys() - kept:
                    del block[key]
        for source in self.sources.values():
            block = typed.blocks("clustering")[source.likelihood]
            (block["samples"][source.sample] if source.sample else block).update(source.unstated)
        for name, theory in typed.blocks("theory").items():  # a chain of 0.2.0 had none
            for prefix in _lacking_smooth_error(self.declared[name].options, self.sources.values()):
                _tracer_blocks(theory)[prefix]["smooth_error"] = False
        of_datasets = [key for s in self.sources.values() if s.dataset for key in s.dataset.theory]
        for key in dict.fromkeys([*_DECIDED, *of_datasets]):
            trial = typed.copy()
            blocks = [*trial.blocks("theory").values(), *trial.blocks("clustering").values()]
            blocks += [each for block in blocks for each in (block.get("samples") or {}).values()]
            removed = [block.pop(key) for block in blocks if block.get(key) is not None]
            with suppress(BisqError):
                if removed and Components.of(trial)._settings == self._settings:
                    typed = trial
        return typed

    @property
    def _settings(self) -> list[object]:
        models = self.declared.values()
        return [
            *(model.options.shared_shape for model in models),
            *(vars(tracer.options) for model in models for tracer in model.tracers.values()),
            *(source.settings for source in self.sources.values()),
        ]


def _tracer_blocks(theory: Block) -> dict[str, Block]:
    return theory.get("samples") or {theory.get("prefix") or "": theory}


def _note_checksums(block: Block, files: list[tuple[Path, str]]) -> Files:
    """They must be those that the block has stored, if it has."""
    require_unchanged(files, block.get("checksums"))
    block["checksums"] = [checksum for _, checksum in files]
    return dict(files)


def _model_of(block: Block) -> tuple[BaoModel, Files]:
    if (stored := block.get("checksums")) and "record" in block:
        block.setdefault("anisotropic_shift", False)  # which a chain of 0.1.0 lacks
    options = ModelOptions.pick(block)
    path, table = Basis.locate(options.basis), options.table
    if table and not table.is_file():
        raise BisqError(
            f"`spectrum` is free, emulator, boltzmann or a table, but {table} is not a file."
        )
    checksum = sha256(path)
    # A stored chain finds a shipped basis by its checksum, whatever its name is now.
    if stored and path.parent == SHIPPED and checksum != stored[0]:
        same = ((other, stored[0]) for other in SHIPPED.glob("*.npz") if sha256(other) == stored[0])
        path, checksum = next(same, (path, checksum))
    files = _note_checksums(block, [(path, checksum), *with_checksums([table] if table else [])])
    block |= {"spectrum": str(table)} if table else {}
    block |= {"basis": path.stem if path.parent == SHIPPED else str(path)}
    basis = load_basis(path, checksum)
    template = load_table(basis, table, files[table], options.sound_horizon) if table else None
    return BaoModel(ModelOptions.pick(block), basis, template), files


def _term_of(name: str, term: type[CosmologyTerm], block: Block) -> tuple[CosmologyTerm, Files]:
    options = term.Options.pick(block)
    basis = [Basis.locate(options.basis)] if options.spectrum == "emulator" else []
    files = _note_checksums(block, with_checksums(input_files(*options.paths.values()) + basis))
    block["path"] = str(options.folder)
    emulation = emulation_of(load_basis(basis[0], files[basis[0]])) if basis else None
    if emulation and not emulation.has_distances:
        raise BisqError(
            f"{name} needs distances, and the model in {basis[0]} gives none. Train it with "
            "Omega_m and h among its parameters; a table needs `table.h` too."
        )
    return term(name, options, emulation), files


def _basis_of_own_model(models: Iterable[BaoModel]) -> Block:
    """Its sound horizon and expansion must serve the terms too."""
    own = [m for m in models if m.options.spectrum == "emulator" and m.basis.model]
    return {"basis": own[0].options.basis} if own else {}


def _complete_theory(theory: Block, sources: list[Source], is_alone: bool) -> None:
    """Data of several samples name them for a theory that does not."""
    if is_alone and len(named := sources[0].measurement.samples) > 1 and not theory.get("samples"):
        theory["samples"] = {prefix: {} for prefix in named}
    blocks = _tracer_blocks(theory)
    data = {prefix: source for source in sources for prefix in source.measurement.samples}
    data = {prefix: source for prefix, source in data.items() if prefix in blocks}
    for prefix, source in data.items():
        given = {k: v for k, v in [*theory.items(), *blocks[prefix].items()] if v is not None}
        settings = implied_by(source, prefix, TracerOptions.pick(given)) | given
        blocks[prefix] |= {key: value for key, value in settings.items() if key not in given}
        if dataset := source.dataset:
            n_mocks = source.comparison.n_mocks
            for sentence in contradictions(dataset, TracerOptions.pick(settings), n_mocks):
                raise BisqError(f"{source.name}: {sentence} Leave that option out.")
    options = ModelOptions.pick(theory)
    options.refuse_unused()
    _free_partial_overlaps(options, blocks)
    if data and options.is_bare:
        raise BisqError(NEEDS_PLACE)
    _use_smooth_shape(options, blocks, data)
    for prefix in _lacking_smooth_error(options, sources):
        blocks[prefix]["smooth_error"] = True


def _shares_shape(
    options: ModelOptions, others: list[ModelOptions], sources: Mapping[str, Source]
) -> bool | None:
    """The default. It stays open beside the free shape of another theory, which is a problem."""
    if options.has_free_shape and any(other.has_free_shape for other in others):
        return None
    prefixes = options.by_tracer().keys()
    own = [source for source in sources.values() if prefixes & {*source.measurement.samples}]
    bins = [source.bin for source in own]
    # A Boltzmann code's shape may change with redshift, and other theories need their own names.
    needs_prefixes = not options.has_free_shape and (options.spectrum == "boltzmann" or others)
    return not (
        len({options.geometry_of(prefix) for prefix in prefixes}) == 1
        or options.width == "flat"
        or needs_prefixes
        or any(itertools.starmap(share_galaxies, itertools.combinations(bins, 2)))
    )


def implied_by(source: Source, prefix: str, given: TracerOptions) -> Block:
    """The options of a sample's model that its data bring."""
    implied = dict(source.dataset.theory if source.dataset else {})
    broadband = source.comparison.broadband
    if distances_in(source.measurement, prefix) == {"DV"}:
        implied["model"] = "isotropic"
    statistics = binnings(source.measurement, prefix)
    for key, binning in statistics.items():
        implied |= binning.observable.implied(source.measurement, key, given)
    if any(broadband_of(broadband, key) == "desi" for key in statistics):
        implied["fingers_of_god"] = True
    return implied


def _free_partial_overlaps(options: ModelOptions, blocks: Mapping[str, Block]) -> None:
    """Samples at different redshifts overlap in part, and their cross then has other biases."""
    tracers = options.by_tracer()
    for prefix, tracer in [pair for pair in tracers.items() if pair[1].cross]:
        redshifts = [z for name in (prefix, *(tracer.cross or ())) if (z := tracers[name].z_eff)]
        if redshifts and max(redshifts) - min(redshifts) > SAME_REDSHIFT:
            if tracer.free_amplitude is False:
                raise BisqError(
                    f"{prefix} and its two samples differ in `z_eff`, so they overlap in part, and "
                    "its amplitude does not follow from theirs. Leave `free_amplitude` out."
                )
            blocks[prefix]["free_amplitude"] = True


def _use_smooth_shape(
    options: ModelOptions, blocks: Mapping[str, Block], data: Mapping[str, Source]
) -> None:
    """A cosmology sets the shape where the smooth part is sound, and the broadband then has to go.

    A user's own model sets it everywhere, since its wiggles are what she tests.
    """
    tracers, path = options.by_tracer(), Basis.locate(options.basis)
    is_own = options.spectrum == "emulator" and bool(load_basis(path, sha256(path)).model)
    typed = {prefix: source.comparison.broadband for prefix, source in data.items()}
    is_safe = {
        prefix: not against_smooth_shape(tracers[prefix], data[prefix].measurement, prefix, terms)
        for prefix, terms in {p: () if b is None else b for p, b in typed.items()}.items()
    }
    for prefix, tracer in tracers.items():
        sharing = [p for p in tracers if options.shape_of(p) == options.shape_of(prefix)]
        is_set = tracer.full_shape
        if options.has_cosmology and is_set is None:
            is_set = all(
                (is_own or is_safe.get(p)) and tracers[p].full_shape is not False for p in sharing
            )
            blocks[prefix]["full_shape"] = is_set
        needs_smooth_shape = (is_set and is_safe.get(prefix)) or tracer.has_growth
        if needs_smooth_shape and typed.get(prefix, ()) is None:
            # A constant guards a cosmology against a survey's large-scale systematics. Free
            # weights can mimic one, and so can growth in the quadrupole.
            source = data[prefix]
            constant = ("offset" if tracer.has_growth else [0]) if is_set else []
            if len(samples := source.measurement.samples) == 1:
                source.options["broadband"] = constant
            else:
                keyed = source.options.get("broadband") or dict.fromkeys(samples)
                source.options["broadband"] = keyed | {prefix: constant}


def _lacking_smooth_error(options: ModelOptions, sources: Iterable[Source]) -> Iterator[str]:
    """The samples that need the error of the smooth shape, and say nothing of it."""
    tracers = options.by_tracer()
    for source in sources:
        for prefix in tracers.keys() & source.measurement.samples:
            is_open = tracers[prefix].has_density_bias and tracers[prefix].smooth_error is None
            if is_open and leaves_smooth_shape(
                source.measurement, prefix, source.comparison.broadband
            ):
                yield prefix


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
