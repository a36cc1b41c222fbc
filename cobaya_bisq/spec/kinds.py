"""Our kinds of Cobaya component, their options, and which kind a block of an input is."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from pydantic.fields import FieldInfo

from cobaya_bisq.cosmology import TERMS
from cobaya_bisq.inference.observation import ComparisonOptions
from cobaya_bisq.inference.sampling import SamplerOptions
from cobaya_bisq.measurement import ReadOptions
from cobaya_bisq.measurement.options import OF_MULTIPOLES
from cobaya_bisq.model.options import Identifier, ModelOptions
from cobaya_bisq.observables import OBSERVABLES, Observable
from cobaya_bisq.options import Options, option

# Keys of a component's block that are Cobaya's, or that are filled in.
COBAYA_KEYS = (
    *("class", "external", "python_path", "package_install", "aliases", "renames", "provides"),
    *("requires", "params", "prior", "input_params", "output_params", "speed", "stop_at_error"),
    *("version", "type", "checksums", "record", "mode_format", "sampler_type"),
    *("supports_periodic_params", "fingerprint"),
)


class SourceOptions(Options):
    data: Any = option(
        None,
        "a file, a list of files, arrays or a Measurement; or {sample: any of those but the last}",
    )
    covariance: Any = option(None, "a covariance, its inverse, or a set of mock measurements")
    dataset: str | None = option(
        None,
        "in place of both: demo (a shipped mock), or one that cobaya-install fetches: "
        "boss_dr12_z038, boss_dr12_z051 or boss_dr12_z061",
    )
    samples: dict[Identifier, dict[str, Any] | None] | None = option(
        None,
        "a survey, as {prefix: {data: ..., z_eff: ...}}; each sample may set any option of this "
        "likelihood or of the theory's samples, and the options beside `samples` apply to all",
    )


class Kind(NamedTuple):
    """`name` is that of its class. A likelihood of one `observable` fits nothing else."""

    name: str
    role: Literal["theory", "clustering", "cosmology", "sampler"]
    options: tuple[type[Options], ...]
    observable: Observable | None = None

    @property
    def path(self) -> str:
        return f"cobaya_bisq.{self.name}"

    @property
    def reading(self) -> type[Options]:
        """The options with which a likelihood of clustering reads its files."""
        return self.observable.reading if self.observable else ReadOptions

    @property
    def fields(self) -> dict[str, FieldInfo]:
        fields = {
            name: row for options in self.options for name, row in options.model_fields.items()
        }
        others = [other for other in OBSERVABLES.values() if other is not self.observable]
        lacking = {"observables"}.union(*(other.own_options for other in others))
        if not self.observable:
            lacking = {"dataset"}
        elif not self.observable.has_multipoles:
            lacking |= {"ells", "window_bins", "window_ells", "h", "mu_range", *OF_MULTIPOLES}
        return {name: field for name, field in fields.items() if name not in lacking}

    @property
    def defaults(self) -> dict[str, Any]:
        usual = {"broadband": self.observable.usual_broadband} if self.observable else {}
        return {name: field.default for name, field in self.fields.items()} | usual

    def without_defaults(self, block: Mapping[str, Any]) -> dict[str, Any]:
        """Cobaya stores every option, and these say nothing of what the user chose."""
        usual = {name: repr(value).strip("[]()") for name, value in self.defaults.items()}
        return {n: value for n, value in block.items() if repr(value).strip("[]()") != usual.get(n)}


THEORY = Kind("BasisTheory", "theory", (ModelOptions,))
JOINT = Kind("JointLikelihood", "clustering", (SourceOptions, ReadOptions, ComparisonOptions))
SAMPLER = Kind("ImportanceSampler", "sampler", (SamplerOptions,))


def kind_of_observable(observable: Observable) -> Kind:
    options = SourceOptions, observable.reading, ComparisonOptions
    return Kind(observable.likelihood, "clustering", options, observable)


def kinds() -> dict[str, Kind]:
    every = [THEORY, JOINT, SAMPLER, *map(kind_of_observable, OBSERVABLES.values())]
    every += [Kind(name, "cosmology", (term.Options,)) for name, term in TERMS.items()]
    return {kind.name: kind for kind in every}


class Identity(NamedTuple):
    """Another code's component has no `kind`.

    `defaults` are those that its class adds to ours. If that class has methods of its own, it
    `is_modified`, and only Cobaya can evaluate it.
    """

    kind: Kind | None
    defaults: Mapping[str, Any] = {}
    is_modified: bool = False


def identify(section: str, name: str, block: Mapping[str, Any]) -> Identity:
    """Of a block in the `section` theory, likelihood or sampler. A subclass of ours is ours."""
    target = block.get("external") or block.get("class") or name
    package, _, last = str(target).partition(".")
    if package == "cobaya_bisq" and (kind := kinds().get(last.rpartition(".")[2])):
        return Identity(kind)
    if not isinstance(target, str | type) or (section == "sampler" and package == target):
        return Identity(None)

    from cobaya.component import get_component_class
    from cobaya.input import get_default_info
    from cobaya.tools import deepcopy_where_possible

    try:
        path = block.get("python_path")
        cls: Any = get_component_class(target, section, path, not_found_level="debug")
        if not hasattr(cls, "_kind"):
            defaults = get_default_info(cls, input_options=deepcopy_where_possible(block))
            return Identity(None, {key: defaults.get(key) for key in ("params", "prior")})
    except Exception:  # A chain must open without the other codes. In a run, Cobaya complains.
        return Identity(None)
    ours = next(base for base in cls.__mro__ if "_kind" in vars(base))
    usual, defaults = ours.get_defaults(), cls.get_defaults()
    members = [m for base in cls.__mro__ if base not in ours.__mro__ for m in vars(base).values()]
    return Identity(
        ours._kind,
        {key: value for key, value in defaults.items() if repr(value) != repr(usual.get(key, ...))},
        any(callable(member) or isinstance(member, classmethod) for member in members),
    )
