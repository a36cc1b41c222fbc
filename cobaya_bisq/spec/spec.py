"""The whole description of a fit, and the posterior that it describes."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

from cobaya_bisq.arrays import Columns
from cobaya_bisq.cosmology.emulator import HORIZONS, Emulation, emulation_of
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import blinded
from cobaya_bisq.inference.clustering import Clustering
from cobaya_bisq.inference.compression import compressed
from cobaya_bisq.inference.holding import Holding, one_blinding
from cobaya_bisq.inference.importance import require_few_parameters
from cobaya_bisq.inference.posterior import Posterior, linked
from cobaya_bisq.inference.sampling import SamplerOptions
from cobaya_bisq.measurement import Measurement
from cobaya_bisq.model.bao import BaoModel
from cobaya_bisq.model.options import ModelOptions
from cobaya_bisq.model.parameters import COMMON
from cobaya_bisq.model.priors import Function, Link, Priors
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.parallel import one_thread
from cobaya_bisq.spec import params as parsing
from cobaya_bisq.spec.completion import Components
from cobaya_bisq.spec.params import ParamsBlock, is_input
from cobaya_bisq.spec.sources import Source
from cobaya_bisq.spec.typed import Input, Typed, from_options, load


def resolve(source: Input | None = None, changes: Mapping[str, Any] | None = None) -> "Spec":
    """The fit that a Cobaya input describes, be it a user's or a stored chain's.

    With `changes`, which are the options of `fit`, it is a new fit for the importance sampler.
    """
    if source is None:
        return Spec.of(from_options(changes or {}))
    typed = Typed(load(source))
    if changes is not None:
        return (
            Spec.of(typed).replace(**changes)
            if typed.is_stored
            else Spec.of(typed.changed(changes))
        )
    return Spec.of(typed).with_features_drawn()


@dataclass(frozen=True, eq=False)
class Spec(Components):
    """Frozen and complete. `stand_ins` are the weights that replace a Boltzmann code's shapes."""

    stand_ins: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, typed: Typed) -> Self:
        spec = super().of(typed)
        _ = spec.blinding
        return spec

    @cached_property
    def blinding(self) -> str:
        """The tag of the key with which all its data are blinded, if they are."""
        tags = {name: source.measurement.blinding for name, source in self.sources.items()}
        tags |= dict.fromkeys(self.completed.foreign("likelihood"), "")
        for name, term in self.cosmology_terms.items():
            tags[name] = max((holding.blinding for holding in term.holdings), default="")
        return one_blinding(tags)

    @property
    def remarks(self) -> list[str]:
        """What every table and export of this fit must say."""
        remarks = [blinded(self.blinding)] if self.blinding else []
        samples: dict[str, list[str]] = {}
        for tracer in [tracer for tracer in self.tracers if tracer.systematics]:
            samples.setdefault(tracer.systematics, []).append(tracer.prefix)
        for errors, prefixes in samples.items():
            whose = f" of {', '.join(prefixes)}" * (len(prefixes) < len(self.tracers))
            remarks.append(f"The errors{whose} include systematic ones: {errors}.")
        return remarks

    @property
    def info(self) -> dict[str, Any]:
        """The completed Cobaya input."""
        return self.completed.info

    def replace(self, **changes: Any) -> Self:
        """The same fit with other options of `fit`. All that follows from them is decided again."""
        typed = self.reopened.copy()
        typed.drop(parsing.usual_in(self.params, self.defaults) if self.typed.is_stored else ())
        return self._without_idle(self.of(typed.changed(changes)), changes)

    def keeping_data(
        self, measurements: Mapping[str, Measurement] | None = None, **changes: Any
    ) -> Self:
        """With other theories and priors, but no file read and no default decided again.

        `measurements` are others in the same bins, by the name of their source.
        """
        typed, completed = self.typed.changed(changes), self.completed.changed(changes)
        blocks = completed.blocks("theory")
        models = {n: m.changed(ModelOptions.pick(blocks[n])) for n, m in self.declared.items()}
        mocks = {n: self.sources[n].with_measurement(m) for n, m in (measurements or {}).items()}
        if models == self.declared and not mocks and changes.keys() <= {"theory", "spectrum"}:
            return self
        new = dataclasses.replace(
            self, typed=typed, completed=completed, declared=models, sources=self.sources | mocks
        )
        return self._without_idle(new, changes)

    def _without_idle(self, new: Self, changes: Mapping[str, Any]) -> Self:
        """Drop from a spec that has just been made the parameters that its changes made idle."""
        roles = {name: is_input(info) for name, info in new.defaults.items()}
        idle = {name for name, info in self.defaults.items() if roles.get(name) != is_input(info)}
        # One to which the user has tied a remaining parameter stays, with the prior that it had.
        ours = [name for name, tie in self.priors.tied.items() if isinstance(tie, Link)]
        needed = idle & self.priors.without(ours).dependencies(self.defaults.keys() - idle)
        idle -= needed
        idle |= {name for name in self.params if self.priors.dependencies([name]) & idle}
        idle |= {name for name, formula in self.formulae.items() if formula.arguments & idle}
        idle -= (changes.get("params") or {}).keys()
        for typed in (new.typed, new.completed):
            typed.drop(
                idle, [n for n, prior in self.priors.external.items() if prior.arguments & idle]
            )
            typed.info["params"] = {n: self.params[n] for n in needed} | typed.info["params"]
        return new

    def with_features_drawn(self) -> Self:
        """Under `mcmc`, the modes of features are not sampled if nothing else depends on them.

        A random walk takes a time that grows as the square of the number of its parameters.
        """
        if "mcmc" not in self.info["sampler"] or self.unbatched or self.typed.is_stored:
            return self
        named = self.priors.used.union(
            self.info["params"], *(f.arguments for f in self.formulae.values())
        )
        changes = {
            name: {"sample_features": False}
            for name, model in self.declared.items()
            if model.mode_names and named.isdisjoint(model.mode_names)
            if any(shape.feature_name for shape in model.shapes)
            if "sample_features" not in self.info["theory"][name]
        }
        return self.keeping_data(theory=changes) if changes else self

    @cached_property
    def emulated(self) -> ParamsBlock:
        """The `params` that the emulator brings. It derives more if a term or the user asks."""
        terms, typed = self.cosmology_terms.values(), self.info["params"]
        named = {*typed, *(name for term in terms for name in term.needs.parameters)}
        named -= {name for name, info in typed.items() if parsing.is_defined(info)}
        measured = [name for term in terms for name in term.measured]
        return self.emulation.defaults(named, measured) if self.emulation else {}

    @property
    def emulator_derives(self) -> list[str]:
        return [name for name, info in self.emulated.items() if not is_input(info)]

    @cached_property
    def defaults(self) -> ParamsBlock:
        """The `params` that our components bring."""
        defaults = dict(self.emulated)
        for model in self.declared.values():
            for name in sorted(self.emulated.keys() & model.params):
                raise BisqError(
                    f"Your model's parameter {name} has the name of one of ours. Give the theory "
                    "and its likelihood a `prefix`, or train with another name."
                )
            if shared := sorted((defaults.keys() & model.params) - {*COMMON}):
                raise BisqError(
                    f"Two theories have the parameter {shared[0]}. Give each a `prefix`."
                )
            defaults |= model.params
        return defaults

    @cached_property
    def params(self) -> ParamsBlock:
        """The whole block, defaults included."""
        params = parsing.merged(self.defaults, self.info["params"])
        parsing.require_roles(self.defaults, params, self.has_cosmology)
        return params

    @cached_property
    def formulae(self) -> dict[str, Function]:
        """The user's own derived parameters."""
        return parsing.read_formulae(self.params, [*self.params, *self.chi2_names])

    @cached_property
    def priors(self) -> Priors:
        """With all that the emulator gives as functions of its inputs."""
        priors = parsing.read_priors(self.params, self.defaults, self.info["prior"], self.formulae)
        horizons = [name for name in self.emulator_derives if name in HORIZONS]
        for model in self.declared.values():
            if model.options.spectrum == "emulator":
                names = [*horizons, *model.implied]
                priors = emulation_of(model.basis).tie(priors, names, model.implied_by)
        # The others are slower, and have a tie of their own that most checks can leave out.
        if emulation := self.emulation:
            priors = emulation.tie(emulation.tie(priors, horizons), self.emulator_derives)
        return priors

    @property
    def derived_priors(self) -> dict[str, list[str]]:
        """The external priors that take derived parameters, and those parameters."""
        outputs = {
            name: [argument for argument in prior.names if not is_input(self.params[argument])]
            for name, prior in (self.priors.external.items() if self.info["prior"] else ())
        }
        return {name: arguments for name, arguments in outputs.items() if arguments}

    @cached_property
    def sampling(self) -> SamplerOptions:
        return SamplerOptions.pick(next(iter(self.completed.blocks("sampler").values()), {}))

    @cached_property
    def models(self) -> dict[str, BaoModel]:
        """Modes are the prior's own if the user sets them, or no likelihood of ours fits them."""
        return {
            name: model.changed(
                model.options,
                model.tracers.keys().isdisjoint(self.source_of)
                or not self.priors.are_plain_unit_normals(model.mode_names),
            )
            for name, model in self.declared.items()
        }

    @property
    def shares_shape(self) -> bool:
        return any(model.options.shared_shape for model in self.models.values())

    @property
    def models_with_data(self) -> dict[str, BaoModel]:
        return {n: m for n, m in self.models.items() if m.tracers.keys() & self.source_of.keys()}

    @cached_property
    def tracers(self) -> list[Tracer]:
        return [tracer for model in self.models.values() for tracer in model.tracers.values()]

    @cached_property
    def source_of(self) -> dict[str, Source]:
        """By the prefix of each sample that has data."""
        pairs = [
            (p, source) for source in self.sources.values() for p in source.measurement.samples
        ]
        if len(dict(pairs)) < len(pairs):
            raise BisqError(
                "Two likelihoods use the same sample of the theory, and would share all its "
                "parameters. Give each likelihood, and its own theory, a `prefix`. To fit ξ and "
                "P(k) of one sample, use JointLikelihood with their covariance."
            )
        return dict(pairs)

    @cached_property
    def holdings(self) -> dict[str, Holding]:
        """The data of each sample that has some, by its prefix."""
        tracers = [tracer for tracer in self.tracers if tracer.prefix in self.source_of]
        return {t.prefix: self.source_of[t.prefix].holding(t, self.priors) for t in tracers}

    @cached_property
    def posterior(self) -> Posterior:
        """What a sampler draws from."""
        with one_thread():
            return compressed(self._uncompressed)

    @property
    def posterior_for_checks(self) -> Posterior:
        """Uncompressed, unless only the compressed data have the covariance of the mocks."""
        has_mocks = any(source.mocks is not None for source in self.sources.values())
        return self.posterior if has_mocks else self._uncompressed

    @cached_property
    def _uncompressed(self) -> Posterior:
        priors, clustering = self.priors, []
        self.require_emulated()
        for model in self.models.values():
            priors = model.with_stand_ins(priors, self.stand_ins)
        known = [tracer.prefix for tracer in self.tracers]
        for prefix in [prefix for prefix in self.source_of if prefix not in known]:
            raise BisqError(
                f"No theory has the `prefix` of {self.source_of[prefix].name}. It has the sample "
                f"{prefix!r}, and they have only: {', '.join(map(repr, known)) or 'none'}."
            )
        with one_thread():
            for model in self.models.values():
                clustering += self._clustering(model, priors)
        terms = (*clustering, *(term for term in self.cosmology_terms.values() if term.emulation))
        # Only Cobaya can evaluate a prior on what another code derives.
        derived = priors.names.union(*(term.outputs for term in terms))
        external = {name: f for name, f in priors.external.items() if f.arguments <= derived}
        return Posterior(terms, dataclasses.replace(priors, external=external))

    def _clustering(self, model: BaoModel, priors: Priors) -> list[Clustering]:
        sources = {s.name: s for p, s in self.source_of.items() if p in model.tracers}
        if not sources and model.options.weights == "marginalised":
            raise BisqError(
                "`weights: marginalised` needs an XiLikelihood, PkLikelihood or JointLikelihood "
                "with the same `prefix`."
            )
        if sources and (unused := model.tracers.keys() - self.source_of.keys()):
            raise BisqError(f"No likelihood has data for the samples {', '.join(sorted(unused))}.")
        shapes = {}
        for name, source in sources.items():
            if not model.tracers.keys() >= {*source.measurement.samples}:
                raise BisqError(f"The samples of {name} have one covariance. Give them one theory.")
            tracers = [model.tracers[prefix] for prefix in source.measurement.samples]
            shapes[name] = {tracer.shape for tracer in tracers if tracer.shape.n_free}
        return [
            Clustering.of(
                model.tracers, {name: sources[name].observation for name in names}, priors
            )
            for names in linked(shapes)
        ]

    def inputs_at(self, rows: Columns) -> Columns:
        """Every input of the model, at the rows of a chain."""
        params = self.posterior.priors.completed(rows, len(rows["weight"]))
        return params | {name: rows[name] for name in self.supplied}

    @property
    def supplied(self) -> list[str]:
        """The inputs that a Boltzmann code gives."""
        return [name for model in self.declared.values() for name in model.supplied]

    @property
    def emulation(self) -> Emulation | None:
        return next(iter(self._emulations), None)

    @property
    def own_parameters(self) -> tuple[str, ...]:
        """Those of a user's own model."""
        return self.emulation.own if self.emulation else ()

    @cached_property
    def _emulations(self) -> list[Emulation]:
        bases = [m.basis for m in self.declared.values() if m.options.spectrum == "emulator"]
        of_terms = [term.emulation for term in self.cosmology_terms.values() if term.emulation]
        every = [*dict.fromkeys([*map(emulation_of, bases), *of_terms])]
        if len(every) > 1 and any(emulation.basis.model for emulation in every):
            raise BisqError("A fit has one cosmology. Give every block your model's `basis`.")
        return every

    @property
    def has_cosmology(self) -> bool:
        models = self.declared.values()
        return bool(self.cosmology_terms) or any(model.options.has_cosmology for model in models)

    @cached_property
    def cosmological(self) -> list[str]:
        """The parameters that belong to no tracer and to no other code's likelihood."""
        priors, emulated = self.priors, [*self.emulated]
        others = self.defaults.keys() - emulated
        for block in map(self.info["likelihood"].get, self.completed.foreign("likelihood")):
            others |= {*(block.get("input_params") or ()), *(block.get("output_params") or ())}
        free = priors.without([name for model in self.declared.values() for name in model.implied])
        others |= free.dependencies(others) - priors.dependencies(emulated)
        functions = {**priors.tied, **self.formulae}.items()
        others |= {name for name, f in functions if others & f.arguments and name not in emulated}
        names = [n for n in dict.fromkeys([*emulated, *self.params]) if n not in others]
        return sorted((n for n in names if n[:4] != "chi2"), key=lambda n: n not in priors.sampled)

    @cached_property
    def likelihoods(self) -> dict[str, list[str]]:
        """The names of the data sets that each of our likelihoods holds."""
        names = {source.likelihood: list[str]() for source in self.sources.values()}
        for source in self.sources.values():
            names[source.likelihood].append(source.name)
        return names | {name: [name] for name in self.cosmology_terms}

    @cached_property
    def types(self) -> dict[str, list[str]]:
        """The likelihoods of each `type`, whose χ² a chain sums."""
        types: dict[str, list[str]] = {}
        for name in self.likelihoods:
            usual = getattr(self.cosmology_terms.get(name), "type", "BAO")
            given = self.info["likelihood"][name].get("type", usual) or []
            for kind in [given] if isinstance(given, str) else given:
                types.setdefault(kind, []).append(name)
        return dict(sorted(types.items()))

    @property
    def chi2_names(self) -> list[str]:
        return [f"chi2__{name}" for name in [*self.info["likelihood"], *self.types]]

    def is_modified(self, name: str) -> bool:
        return self.completed.identities[name].is_modified

    @property
    def unbatched(self) -> list[str]:
        """The components that only Cobaya can evaluate: other codes', and subclasses of ours."""
        modified = [name for name in [*self.declared, *self.likelihoods] if self.is_modified(name)]
        return self.completed.foreign("theory", "likelihood") + modified

    def require_emulated(self) -> None:
        """Refuse priors and data that the emulator does not cover."""
        for emulation in self._emulations:
            emulation.require_covered(self.priors)
        for term in [term for term in self.cosmology_terms.values() if term.emulation]:
            for name in term.needs.parameters:
                term.emulation.require_known(name, self.priors.names)  # type: ignore[union-attr]
            term(self.priors.restricted(term.inputs).centre)

    def require_batched(self) -> None:
        """Refuse what the importance sampler cannot draw."""
        causes = self.unbatched
        if self.supplied or not all(term.emulation for term in self.cosmology_terms.values()):
            causes = causes or ["`spectrum: boltzmann`"]
        if not causes and len(self.posterior.tracers) < len(self.tracers):
            causes = ["a theory without a likelihood of ours"]
        if causes:
            raise BisqError(
                "The importance sampler evaluates thousands of points at once, and cannot do so "
                f"for {', '.join(causes)}. Run this input with Cobaya and `sampler: {{mcmc: }}`."
            )
        if not self.likelihoods:
            raise BisqError("This input has no likelihood of cobaya_bisq.")
        if not all(model.options.sample_features for model in self.models.values()):
            raise BisqError("`sample_features: false` is for `mcmc` alone. Leave it out.")
        for name in self.priors.external.keys() - self.posterior.priors.external.keys():
            raise BisqError(f"`prior: {name}` depends on a χ², which no prior may.")
        self.require_known_parameters()
        for part in self.posterior.independent_parts:
            require_few_parameters(part)

    def require_known_parameters(self) -> None:
        priors, ours = self.priors, self.defaults
        functions = [*priors.external.values(), *self.formulae.values()]
        dropped = [
            name for name, info in self.params.items() if info.get("drop") and name in priors.tied
        ]
        measured = [n for term in self.cosmology_terms.values() for n in term.needs.parameters]
        used = priors.dependencies(
            [*ours, *dropped, *measured, *(n for f in functions for n in f.arguments)]
        )
        for name in [n for n in self.params if n not in {*used, *self.formulae, *self.chi2_names}]:
            guess = "".join(f" Did you mean {c}?" for c in get_close_matches(name, ours, 1))
            raise BisqError(
                f"`params` has {name}, which this model neither uses nor gives.{guess} "
                f"Its inputs are: {', '.join(n for n in ours if is_input(ours[n]))}."
            )
