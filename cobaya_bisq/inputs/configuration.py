"""A whole fit as a Cobaya input describes it: its models, its data and its posterior."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

from cobaya_bisq.arrays import Columns
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.compression import compressed
from cobaya_bisq.inference.cosmology import Emulation
from cobaya_bisq.inference.importance import require_few_parameters
from cobaya_bisq.inference.model import BaoModel
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.priors import Function, Priors
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.inputs import params as blocks
from cobaya_bisq.inputs.components import (
    COBAYA_KEYS,
    THEORY,
    as_block,
    checked_model,
    class_of,
    foreign_components,
    source_of,
)
from cobaya_bisq.inputs.distances import DISTANCES, DistanceOptions, DistanceSource
from cobaya_bisq.inputs.source import Source
from cobaya_bisq.options import refuse_unknown
from cobaya_bisq.parallel import one_thread

_BLOCKS = ("theory", "likelihood", "params", "prior", "packages_path")
_NOT_YET_SET_UP = Posterior((), Priors({}))


@dataclass(frozen=True, eq=False)
class Configuration:
    """`models`, `sources` and `distances` go by the names of their blocks in `info`.

    `params` is the whole block, defaults included, and `priors` are those that it states. The
    posterior's priors also hold what a cosmology sets. `foreign` names components of other codes.
    """

    info: dict[str, Any]
    models: dict[str, BaoModel]
    sources: dict[str, Source]
    distances: dict[str, DistanceSource]
    params: dict[str, dict[str, Any]]
    priors: Priors
    foreign: list[str]
    posterior: Posterior = _NOT_YET_SET_UP

    @classmethod
    def read(cls, typed: Mapping[str, Any]) -> Self:
        """Read the files and set up the posterior. Other codes' components are only listed."""
        info = {name: typed[name] for name in _BLOCKS if typed.get(name)}
        foreign = [*foreign_components(info)]
        theories, likelihoods = (
            {
                name: as_block(own)
                for name, own in (info.get(kind) or {}).items()
                if name not in foreign
            }
            for kind in ("theory", "likelihood")
        )
        distances = {
            name: DistanceSource(block)
            for name, block in likelihoods.items()
            if class_of(name, block) == DISTANCES
        }
        if not theories and not distances:
            raise BisqError(f"This run uses neither {THEORY} nor {DISTANCES}.")
        models = {name: checked_model(block) for name, block in theories.items()}
        sources = {}
        for name, block in likelihoods.items():
            if name in distances:
                refuse_unknown(block.keys() - COBAYA_KEYS, DistanceOptions.model_fields)
                block |= {
                    "path": str(distances[name].folder),
                    "checksums": distances[name].checksums,
                }
            else:
                sources[name] = source_of(name, block, info)
                block["checksums"] = sources[name].checksums
        for name, model in models.items():
            theories[name] |= model.stored_options | {"checksums": model.checksums}
        info["theory"] = dict(info.get("theory") or {}) | theories
        info["likelihood"] = dict(info.get("likelihood") or {}) | likelihoods

        typed_params: dict[str, Any] = {}
        for block in [*theories.values(), *likelihoods.values()]:
            typed_params |= block.get("params") or {}
            info["prior"] = dict(block.get("prior") or {}) | dict(info.get("prior") or {})
        is_emulated = any(_emulations(models, distances))
        typed_params |= info.get("params") or {}
        params = blocks.merged(models.values(), is_emulated, typed_params)
        inputs = {name for name, own in params.items() if blocks.is_input(own)}
        if is_emulated:
            blocks.require_cosmology(inputs)
        for model in models.values():
            blocks.require_inputs(model.default_priors, inputs)
            blocks.require_outputs(model, inputs)
        priors = blocks.read_priors(params, info["prior"])
        observations = {name: source.read() for name, source in sources.items()}
        return cls(info, models, sources, distances, params, priors, foreign).fitting(observations)

    def fitting(self, observations: Mapping[str, Observation]) -> Self:
        """The same fit of these `observations`, by the names of their likelihoods."""
        models, posteriors = {}, []
        for name, model in self.models.items():
            models[name], posterior, _ = set_up(model, model.own(observations), self.priors)
            posteriors += [posterior] if posterior else []
        return replace(self, models=models).joining(posteriors)

    def joining(self, posteriors: list[Posterior]) -> Self:
        """With the `posteriors` of its single theories as one."""
        likelihoods = tuple(each for own in posteriors for each in own.likelihoods)
        if unused := self.sources.keys() - {name for each in likelihoods for name in each.data}:
            raise BisqError(f"No theory has the `prefix` of the likelihood {min(unused)}.")
        full = tuple(each for own in posteriors for each in own.uncompressed.likelihoods)
        priors = self.priors
        for model in self.models.values():
            priors = model.completing(priors)
        for name, source in self.distances.items():
            priors = source.comparison.completing(priors, name=f"chi2__{name}")
        posterior = Posterior(likelihoods, priors, None if full == likelihoods else full)
        return replace(self, posterior=posterior)

    def about(self, row: Mapping[Any, float]) -> Self:
        """With the shapes that a Boltzmann code supplied held at those of a chain's row."""
        priors = self.posterior.priors
        held = priors.holding({name: row[name] for name in self.supplied if name in priors.fixed})
        return replace(self, posterior=replace(self.posterior, priors=held))

    def inputs_at(self, rows: Any) -> Columns:
        """Every input of the model, at the rows of a chain."""
        priors = self.posterior.priors
        sampled = {name: rows[name].to_numpy() for name in priors.sampled}
        return priors.completed(sampled, len(rows)) | {n: rows[n].to_numpy() for n in self.supplied}

    @cached_property
    def supplied(self) -> list[str]:
        return [name for model in self.models.values() for name in model.supplied]

    @property
    def emulation(self) -> Emulation | None:
        return next(filter(None, _emulations(self.models, self.distances)), None)

    @property
    def has_cosmology(self) -> bool:
        return bool(self.distances) or any(tracer.has_cosmology for tracer in self.tracers)

    @property
    def likelihood_names(self) -> list[str]:
        return [*self.sources, *self.distances]

    @property
    def labels(self) -> dict[str, str]:
        """Of all our parameters."""
        labels = {name: text for own in self.models.values() for name, text in own.labels.items()}
        return labels | (self.emulation.labels if self.emulation else {})

    @cached_property
    def cosmological(self) -> list[str]:
        """The parameters that belong to no tracer and to no other code's likelihood."""
        emulated = self.emulation.labels if self.emulation else {}
        others = self.labels.keys() - emulated.keys()
        for name, block in self.info["likelihood"].items():
            if name in self.foreign and isinstance(block, dict):
                others |= {*(block.get("input_params") or ()), *(block.get("output_params") or ())}
        priors = self.priors
        others |= priors.behind(others) - priors.behind(emulated)
        others |= {name for name, own in priors.tied.items() if others & {*own.arguments}}
        others |= {name for name, own in self.formulae.items() if others & {*own.arguments}}
        names = [n for n in emulated | self.params if n not in others and n[:4] != "chi2"]
        return sorted(names, key=lambda name: name not in priors.sampled)

    @cached_property
    def tracers(self) -> list[Tracer]:
        return [tracer for model in self.models.values() for tracer in model.tracers.values()]

    @cached_property
    def types(self) -> dict[str, list[str]]:
        """The likelihoods of each `type`, whose χ² a chain sums."""
        found: dict[str, list[str]] = {}
        for name in self.likelihood_names:
            kinds = self.info["likelihood"][name].get("type", "BAO") or []
            for kind in [kinds] if isinstance(kinds, str) else kinds:
                found.setdefault(kind, []).append(name)
        return dict(sorted(found.items()))

    @cached_property
    def formulae(self) -> dict[str, Function]:
        """The user's own derived parameters."""
        known = [*self.params, *(f"chi2__{name}" for name in [*self.likelihood_names, *self.types])]
        return blocks.in_order(
            {
                name: blocks.function(f"`params: {name}`", info["derived"], known)
                for name, info in self.params.items()
                if not isinstance(info.get("derived", False), bool)
            }
        )

    @property
    def models_with_data(self) -> list[BaoModel]:
        return [
            m for m in self.models.values() if m.tracers.keys() <= self.posterior.tracers.keys()
        ]

    def posterior_of(self, models: Collection[BaoModel], priors: Priors) -> Posterior:
        """Of other models for the same data, which are compressed only for the sake of mocks.

        A parameter that `priors` lack gets its default.
        """
        observations, known = (
            self.posterior.observations,
            {*priors.sampled, *priors.fixed, *priors.tied},
        )
        defaults = {n: own for m in models for n, own in m.default_priors.items() if n not in known}
        priors = priors.sampling({n: blocks.distribution(n, own) for n, own in defaults.items()})
        own = (Posterior.of(model, model.own(observations), priors) for model in models)
        posterior = Posterior(tuple(each for part in own for each in part.likelihoods), priors)
        needs_mocks = any(each.compression_mocks is not None for each in observations.values())
        return compressed(posterior)[0] if needs_mocks else posterior

    def source_of(self, tracer: Tracer) -> Source | None:
        if tracer.prefix not in self.posterior.tracers:
            return None
        return self.sources[self.posterior.likelihood_of(tracer.prefix).name_of(tracer.prefix)]

    def require_batched(self) -> None:
        """Refuse what the importance sampler cannot draw."""
        refuse_unbatched(self.foreign)
        if self.supplied or not all(own.comparison.emulation for own in self.distances.values()):
            refuse_unbatched(["`spectrum: boltzmann`"])
        if len(self.posterior.tracers) < len(self.tracers):
            refuse_unbatched(["a theory without a likelihood of ours"])
        if not all(model.options.sample_features for model in self.models.values()):
            raise BisqError("`sample_features: false` is for `mcmc` alone. Leave it out.")
        self.require_known_parameters()
        for part in self.posterior.independent_parts:
            require_few_parameters(part)

    def require_known_parameters(self) -> None:
        priors, ours = self.posterior.priors, self.labels
        functions = [*priors.external.values(), *self.formulae.values()]
        used = priors.behind([*ours, *(name for own in functions for name in own.arguments)])
        used |= {
            *self.formulae,
            *(f"chi2__{name}" for name in [*self.likelihood_names, *self.types]),
        }
        used |= priors.behind(n for n in self.priors.tied if self.params[n].get("drop"))
        for name in [name for name in self.params if name not in used]:
            guess = "".join(f" Did you mean {c}?" for c in get_close_matches(name, ours, 1))
            known = [n for n in ours if blocks.is_input(self.params.get(n, {}))]
            raise BisqError(
                f"`params` has {name}, which this model neither uses nor gives.{guess} "
                f"Its inputs are: {', '.join(known)}."
            )


def _emulations(
    models: Mapping[str, BaoModel], distances: Mapping[str, DistanceSource]
) -> list[Emulation | None]:
    return [own.emulation for own in models.values()] + [
        own.comparison.emulation for own in distances.values()
    ]


def set_up(
    model: BaoModel, observations: Mapping[str, Observation], priors: Priors
) -> tuple[BaoModel, Posterior | None, list[str]]:
    """One theory's model, its posterior if it has data, and a sentence on each compression."""
    if not observations and model.options.weights == "marginalised":
        raise BisqError(
            "`weights: marginalised` needs an XiLikelihood, PkLikelihood or JointLikelihood with "
            "the same `prefix`."
        )
    if not observations or not priors.are_plain_unit_normals(model.mode_names):
        model = BaoModel(model.options, modes_are_given=True)
    if not observations:
        return model, None, []
    with one_thread():
        return model, *compressed(Posterior.of(model, observations, priors))


def refuse_unbatched(components: list[str]) -> None:
    if components:
        raise BisqError(
            "The importance sampler evaluates thousands of points at once, and cannot do so for "
            f"{', '.join(components)}. Run this input with Cobaya and `sampler: {{mcmc: }}`."
        )
