"""A whole fit as a Cobaya input describes it: its models, its data and its posterior."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

from cobaya.tools import resolve_packages_path

from cobaya_bisq.basis import SHIPPED, Basis
from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import sha256, verified
from cobaya_bisq.inference.compression import compressed
from cobaya_bisq.inference.importance import require_few_parameters
from cobaya_bisq.inference.model import BaoModel
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.options import ModelOptions
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.priors import Function, Priors
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.inputs import params as blocks
from cobaya_bisq.inputs.source import OBSERVABLES, Source, absolute_paths, options_of
from cobaya_bisq.options import refuse_unknown
from cobaya_bisq.parallel import one_thread

THEORY = "cobaya_bisq.BasisTheory"
SAMPLER = "cobaya_bisq.ImportanceSampler"
MODEL_BLOCKS = ("theory", "likelihood", "params", "prior", "packages_path")
# Keys of a component's block that are Cobaya's, or that it fills in.
COBAYA_KEYS = (
    *("class", "external", "python_path", "package_install", "aliases", "renames", "provides"),
    *("requires", "params", "prior", "input_params", "output_params", "speed", "stop_at_error"),
    *("version", "type", "checksums", "record", "mode_format"),
)


@dataclass(frozen=True, eq=False)
class Configuration:
    """`models` and `sources` go by the names of their blocks in `info`.

    `params` is the whole block, defaults included, and `foreign` names components of other codes.
    """

    info: dict[str, Any]
    models: dict[str, BaoModel]
    sources: dict[str, Source]
    params: dict[str, dict[str, Any]]
    posterior: Posterior
    foreign: list[str]

    @classmethod
    def read(cls, typed: Mapping[str, Any]) -> Self:
        """Read the files and set up the posterior. Other codes' components are only listed."""
        info = {name: typed[name] for name in MODEL_BLOCKS if typed.get(name)}
        foreign = [*foreign_components(info)]
        theories, likelihoods = (
            {
                name: as_block(own)
                for name, own in (info.get(kind) or {}).items()
                if name not in foreign
            }
            for kind in ("theory", "likelihood")
        )
        if not theories:
            raise BisqError(f"This run does not use {THEORY}.")
        models = {name: _model(block) for name, block in theories.items()}
        sources = {}
        for name, block in likelihoods.items():
            sources[name] = source_of(name, block, info)
            block["checksums"] = sources[name].checksums
        for name, model in models.items():
            theories[name] |= {"basis": model.basis_name, "checksums": [model.checksum]}
        info["theory"] = dict(info["theory"]) | theories
        info["likelihood"] = dict(info.get("likelihood") or {}) | likelihoods

        typed_params: dict[str, Any] = {}
        for block in [*theories.values(), *likelihoods.values()]:
            typed_params |= block.get("params") or {}
            info["prior"] = dict(block.get("prior") or {}) | dict(info.get("prior") or {})
        params = blocks.merged(models.values(), typed_params | dict(info.get("params") or {}))
        inputs = {name for name, own in params.items() if blocks.is_input(own)}
        for model in models.values():
            blocks.require_inputs(model, inputs)
            blocks.require_outputs(model, inputs)
        priors = blocks.read_priors(params, info["prior"])
        observations = {name: source.read() for name, source in sources.items()}
        return cls(info, models, sources, params, Posterior((), priors), foreign).fitting(
            observations
        )

    def fitting(self, observations: Mapping[str, Observation]) -> Self:
        """The same fit of these `observations`, by the names of their likelihoods."""
        priors, models, posteriors = self.posterior.priors, {}, []
        for name, model in self.models.items():
            models[name], posterior, _ = set_up(model, model.own(observations), priors)
            posteriors += [posterior] if posterior else []
        return self.joining(
            self.info, models, self.sources, self.params, priors, posteriors, self.foreign
        )

    @classmethod
    def joining(
        cls,
        info: dict[str, Any],
        models: dict[str, BaoModel],
        sources: dict[str, Source],
        params: dict[str, dict[str, Any]],
        priors: Priors,
        posteriors: list[Posterior],
        foreign: list[str],
    ) -> Self:
        """From the `posteriors` of single theories."""
        likelihoods = tuple(each for own in posteriors for each in own.likelihoods)
        if unused := sources.keys() - {name for each in likelihoods for name in each.data}:
            raise BisqError(f"No theory has the `prefix` of the likelihood {min(unused)}.")
        full = tuple(each for own in posteriors for each in own.uncompressed.likelihoods)
        posterior = Posterior(likelihoods, priors, None if full == likelihoods else full)
        return cls(info, models, sources, params, posterior, foreign)

    @cached_property
    def tracers(self) -> list[Tracer]:
        return [tracer for model in self.models.values() for tracer in model.tracers.values()]

    @cached_property
    def types(self) -> dict[str, list[str]]:
        """The likelihoods of each `type`, whose χ² a chain sums."""
        found: dict[str, list[str]] = {}
        for name in self.sources:
            kinds = self.info["likelihood"][name].get("type", "BAO") or []
            for kind in [kinds] if isinstance(kinds, str) else kinds:
                found.setdefault(kind, []).append(name)
        return dict(sorted(found.items()))

    @cached_property
    def formulae(self) -> dict[str, Function]:
        """The user's own derived parameters."""
        known = [*self.params, *(f"chi2__{name}" for name in [*self.sources, *self.types])]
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

    def posterior_of(self, models: Iterable[BaoModel], priors: Priors) -> Posterior:
        """Of other models for the same data, which are compressed only for the sake of mocks."""
        observations = self.posterior.observations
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
        if len(self.posterior.tracers) < len(self.tracers):
            refuse_unbatched(["a theory without a likelihood of ours"])
        if not all(model.options.sample_features for model in self.models.values()):
            raise BisqError("`sample_features: false` is for `mcmc` alone. Leave it out.")
        self.require_known_parameters()
        for part in self.posterior.parts:
            require_few_parameters(part)

    def require_known_parameters(self) -> None:
        priors, ours = self.posterior.priors, {n for m in self.models.values() for n in m.labels}
        functions = [*priors.external.values(), *self.formulae.values()]
        used = priors.behind([*ours, *(name for own in functions for name in own.arguments)])
        used |= {*self.formulae, *(f"chi2__{name}" for name in [*self.sources, *self.types])}
        used |= priors.behind(n for n in priors.tied if self.params[n].get("drop"))
        for name in [name for name in self.params if name not in used]:
            guess = "".join(f" Did you mean {c}?" for c in get_close_matches(name, ours, 1))
            known = [n for model in self.models.values() for n in model.default_priors]
            raise BisqError(
                f"`params` has {name}, which this model neither uses nor gives.{guess} "
                f"Its inputs are: {', '.join(known)}."
            )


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


def source_of(name: str, block: MutableMapping[str, Any], info: Mapping[str, Any]) -> Source:
    """That of a likelihood's block. Its paths become absolute, for the sake of a stored chain."""
    kind = _class_of(name, block)
    refuse_unknown(block.keys() - COBAYA_KEYS, options_of(kind))
    block.update(absolute_paths(block))
    return Source(
        kind, {**block, "packages_path": info.get("packages_path") or resolve_packages_path()}
    )


def refuse_unbatched(components: list[str]) -> None:
    if components:
        raise BisqError(
            "The importance sampler evaluates thousands of points at once, and cannot do so for "
            f"{', '.join(components)}. Run this input with Cobaya and `sampler: {{mcmc: }}`."
        )


def foreign_components(info: Mapping[str, Any]) -> Iterator[str]:
    for kind, ours in (("theory", [THEORY]), ("likelihood", [*OBSERVABLES])):
        if not isinstance(blocks := info.get(kind) or {}, Mapping):
            raise BisqError(f"`{kind}` must be a mapping, such as {{{ours[0]}: {{...}}}}.")
        yield from (name for name, own in blocks.items() if _class_of(name, own) not in ours)


def importance_block(sampler: Mapping[str, Any]) -> dict[str, Any] | None:
    """The options in a `sampler` block, if it is our sampler's."""
    return next(
        (as_block(own) for name, own in sampler.items() if _class_of(name, own) == SAMPLER), None
    )


def _class_of(name: str, given: Any) -> str:
    block = as_block(given)
    target = block.get("external") or block.get("class") or name
    if isinstance(target, type):
        target = f"{target.__module__}.{target.__name__}"
    path = str(target).split(".")
    return f"{path[0]}.{path[-1]}"


def as_block(given: Any) -> dict[str, Any]:
    return dict(given or {}) if isinstance(given or {}, Mapping) else {"external": given}


def _model(block: Mapping[str, Any]) -> BaoModel:
    refuse_unknown(block.keys() - COBAYA_KEYS, ModelOptions.model_fields)
    return model_of(block)


def model_of(block: Mapping[str, Any]) -> BaoModel:
    """That of a theory's block. A stored chain finds a shipped basis by its checksum."""
    options, stored = ModelOptions.pick(block), block.get("checksums")
    if stored and "record" in block and "anisotropic_shift" not in block:  # a chain of 0.1.0
        options = options.model_copy(update={"anisotropic_shift": False})
    if stored and Basis.locate(options.basis).parent == SHIPPED:
        same = (path.stem for path in SHIPPED.glob("*.npz") if [sha256(path)] == list(stored))
        options = options.model_copy(update={"basis": next(same, options.basis)})
    model = BaoModel(options)
    verified([model.basis_path], stored)
    return model
