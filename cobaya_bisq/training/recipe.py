"""The recipe: every choice that goes into a basis, read from YAML and checked before any work."""

import itertools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    AfterValidator,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    WrapValidator,
)

from cobaya_bisq.errors import BisqError
from cobaya_bisq.options import Options, Positive
from cobaya_bisq.training.cosmology import (
    CENTRES,
    FAMILIES,
    FIDUCIAL,
    PREFIXES,
    check_names,
    plain_name,
    varied,
    within,
)

PAPER_RANGE = (30.0, 150.0)


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("give the lower end first")
    return ends


def _family(value: Any, validate: Callable[[Any], Any]) -> Any:
    """A family's name stands for its ranges, "5%" for a range, and a number for a fixed value."""
    if not isinstance(value, Mapping):
        if not (isinstance(value, str) and value in FAMILIES):
            raise ValueError(f"give a range for each parameter, or one of: {', '.join(FAMILIES)}")
        return validate(FAMILIES[value])
    check_names(list(value))
    family: dict[str, Any] = {}
    for name, given in value.items():
        if isinstance(given, str) and name in CENTRES and re.fullmatch(r"\d+\.?\d* ?%", given):
            family |= within(float(given[:-1]), name)
            if float(given[:-1]) and not varied({name: family[name]}):
                raise ValueError(f"{name} is zero in the fiducial cosmology: give [low, high]")
        else:
            family[name] = given if isinstance(given, list | tuple) else (given, given)
    ranges = validate(family)
    if reversed_ := [name for name, (low, high) in ranges.items() if low > high]:
        raise ValueError(f"give the lower end of {', '.join(reversed_)} first")
    if not varied(ranges):
        raise ValueError("at least one parameter must vary")
    return ranges


def _beside_recipe(path: Path, info: ValidationInfo) -> Path:
    return ((info.context or Path()) / path.expanduser()).resolve()


Range = Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_rising)]
Ranges = Annotated[dict[str, tuple[FiniteFloat, FiniteFloat]], WrapValidator(_family)]
Location = Annotated[Path, AfterValidator(_beside_recipe)]
Activation = Literal["linear", "relu", "tanh"]


class PriorSample(Options):
    vary: Ranges = Field(default_factory=lambda: dict(FAMILIES["shape"]))
    size: int = Field(default=60, ge=2)


class Models(Options):
    """A family, with the user's own `factor` on P(k) and fixed `settings` of CLASS."""

    vary: Ranges
    factor: str | None = None
    settings: dict[str, FiniteFloat | str] = Field(default_factory=dict)

    @property
    def fixed(self) -> dict[str, Any]:
        """What each of its cosmologies has beside the parameters of `vary`."""
        fixed = {f"class.{name}": value for name, value in self.settings.items()}
        return fixed | ({"factor": self.factor} if self.factor else {})


class Beyond(Models):
    """More physics for the functions to learn and, with a `block`, for the weight prior."""

    size: PositiveInt
    block: Literal["smooth", "features"] | None = None


class Cosmologies(Models):
    """Independent samples from CLASS, by their sizes."""

    training: PositiveInt = 200
    corners: NonNegativeInt = 0
    validation: PositiveInt = 30
    basic: NonNegativeInt = 50
    stringent: NonNegativeInt = 250
    beyond: list[Beyond] = Field(default_factory=list)
    prior: PriorSample | Literal["training"] | None = PriorSample()
    seed: NonNegativeInt = 2410
    precision: dict[str, FiniteFloat] = Field(default_factory=dict)

    def model_post_init(self, context: Any) -> None:
        if self.prior is None and any(bank.block for bank in self.beyond):
            raise ValueError("a `block` needs a `prior`, which gives the mean")
        for name in [name for name in self.vary if name.startswith(PREFIXES)]:
            others = {*CENTRES, *(plain_name(other) for other in self.vary if other != name)}
            if plain_name(name) in others:
                raise ValueError(f"a fit would know {name} as {plain_name(name)}, which is taken")

    @property
    def is_usual(self) -> bool:
        """Whether it holds only ΛCDM and its usual extensions."""
        return not (self.factor or self.settings) and self.vary.keys() <= {*FIDUCIAL, "Omega_b"}


class TablePlan(Options):
    """The user's own f(x; θ)."""

    path: Location
    reference: NonNegativeInt = 0
    held_out: float = Field(default=0.2, gt=0, lt=1)
    h: float | None = Field(default=None, gt=0.2, le=1.5)  # of its unit of length


class Layers(Options):
    """`activations` are stretched over the depth: [relu, relu, relu, tanh] is a 3:1 split."""

    depth: PositiveInt
    activations: list[Activation] = Field(default=["tanh"], min_length=1)
    width: PositiveInt | None = None

    def pattern(self) -> list[str]:
        count = len(self.activations)
        return [self.activations[layer * count // self.depth] for layer in range(self.depth)]


class FastLayers(Layers):
    """Hidden layers. A linear one follows them, which is solved exactly."""

    depth: PositiveInt = 1
    width: PositiveInt = 64
    steps: NonNegativeInt = 300


class FastNNw(FastLayers):
    width: PositiveInt = 96
    steps: NonNegativeInt = 2000


class EmulatorPlan(Options):
    """What `spectrum: emulator` needs: `size` runs of CLASS within these ranges."""

    size: int = Field(default=440, ge=8)
    omega_m: Range = (0.0375, 0.486)
    omega_b: Range = (0.015, 0.03)
    n_s: Range = (0.75, 1.2)
    N_eff: Range = (2.0, 4.5)
    m_nu: Range = (0.0, 0.5)
    nnw: FastNNw = FastNNw()

    def model_post_init(self, context: Any) -> None:
        if min(self.omega_m[0], self.omega_b[0]) <= 0 or self.omega_m[0] <= self.omega_b[1]:
            raise ValueError("omega_b must be positive, and omega_m must exceed it")

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return self.model_dump(exclude={"size", "nnw"})


class PaperNNw(Layers):
    depth: PositiveInt = 6
    learning_rate: Positive = 1e-5
    standardise: bool = True


class PaperNNb(PaperNNw):
    depth: PositiveInt = 20
    activations: list[Activation] = Field(default=["relu", "relu", "relu", "tanh"], min_length=1)
    learning_rate: Positive = 3e-6


class Annealing(Options):
    """Both networks start at `learning_rate`, and reach their own rates after `epochs`."""

    epochs: PositiveInt
    learning_rate: Positive = 3e-3


class Search(Options):
    """`grid` lists the values to try for keys such as `size` and `nnb.depth`."""

    grid: dict[str, Annotated[list[Any], Field(min_length=1)]]
    seeds: PositiveInt = 5
    consistent_seeds: PositiveInt = 4
    consistent_sigma: Positive = 0.05
    best_sigma: Positive = 0.01
    final_seeds: PositiveInt = 15

    def model_post_init(self, context: Any) -> None:
        if self.consistent_seeds > self.seeds:
            raise ValueError("consistent_seeds cannot exceed seeds")
        for key in self.grid:
            if not re.fullmatch(r"size|r_power|nn[bw]\.\w+", key):
                raise ValueError(f"{key!r} cannot be searched. Use size, r_power, nnb.* or nnw.*")


class CommonRecipe(Options):
    size: int = Field(default=9, ge=2)
    r_range: Range = PAPER_RANGE
    r_points: int = Field(default=351, ge=8)
    seed: NonNegativeInt = 0
    prior_width: Positive = 3.0
    cosmologies: Cosmologies | None = None
    emulator: EmulatorPlan | None = None
    table: TablePlan | None = None
    search: Search | None = None
    cache: Location | None = None

    def model_post_init(self, context: Any) -> None:
        if (self.cosmologies is None) == (self.table is None):
            raise ValueError("give either `cosmologies`, to run CLASS, or your own `table`")
        if self.cosmologies and self.r_range[0] < 1:
            raise ValueError("r_range must start at 1 Mpc/h or more, as ξ_lin diverges at r = 0")
        if self.cosmologies and self.cosmologies.beyond and isinstance(self, PaperRecipe):
            raise ValueError("`beyond` needs `method: fast`, which trains NNb apart from NNw")
        if self.emulator and self.cosmologies and not self.cosmologies.prior:
            raise ValueError("an `emulator` needs `cosmologies` with a `prior`")
        is_own = not (self.cosmologies and self.cosmologies.is_usual)
        if self.emulator and is_own and self.emulator != EmulatorPlan(nnw=self.emulator.nnw):
            raise ValueError(
                "your own model is emulated from its own sample, so `emulator` takes only `nnw`"
            )
        if self.r_points <= self.size:
            raise ValueError("r_points must exceed size")


class FastRecipe(CommonRecipe):
    method: Literal["fast"] = "fast"
    r_power: FiniteFloat = 0.0
    worst_case: list[Range] = Field(default_factory=list)
    nnb: FastLayers = FastLayers()
    nnw: FastNNw = FastNNw()

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.nnb.width < self.size - 1:
            raise ValueError("nnb.width must be at least size − 1")
        if self.r_power and self.r_range[0] <= 0:
            raise ValueError("r_power needs a positive r_range")
        if any(low < self.r_range[0] or high > self.r_range[1] for low, high in self.worst_case):
            raise ValueError("the ranges of worst_case must lie inside r_range")


class PaperRecipe(CommonRecipe):
    method: Literal["paper"]
    nnb: PaperNNb = PaperNNb()
    nnw: PaperNNw = PaperNNw()
    start: Literal["bends", "gaussian"] = "bends"
    annealing: Annealing | None = None
    patience: int = Field(default=1000, ge=2)
    max_epochs: PositiveInt = 1_000_000
    max_minutes: Positive | None = None


Recipe = FastRecipe | PaperRecipe


def read_recipe(
    source: Recipe | Mapping[str, Any] | str | Path, name: str = "The recipe"
) -> Recipe:
    """A recipe from a YAML file, whose paths are relative to that file, or from a dict."""
    if isinstance(source, Recipe):
        return source
    folder, given = None, source
    if isinstance(source, str | Path):
        name, folder = str(source), Path(source).parent
        try:
            given = yaml.safe_load(Path(source).read_text(encoding="utf-8"))
        except (OSError, UnicodeError, yaml.YAMLError) as error:
            raise BisqError(f"{name} cannot be read as a recipe in YAML: {error}") from error
    if not isinstance(given, Mapping):
        raise BisqError(f"{name} must hold `key: value` lines. See training/recipes for examples.")
    if given.get("method", "fast") not in ("fast", "paper"):
        raise BisqError(f"{name}: method is {given['method']!r}. Give fast or paper.")
    try:
        kind = PaperRecipe if given.get("method") == "paper" else FastRecipe
        return kind.model_validate(given, context=folder)
    except ValidationError as error:
        faults = (
            f"\n  {'.'.join(map(str, fault['loc'])) or 'top level'}: "
            f"{fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
        )
        raise BisqError(f"{name} is not valid:{''.join(faults)}") from None


def candidates(recipe: Recipe) -> list[tuple[dict[str, Any], Recipe]]:
    """Each point of the search's grid, with its recipe. With no grid, that is the recipe itself."""
    grid, pairs = recipe.search.grid if recipe.search else {}, []
    for values in itertools.product(*grid.values()):
        point, settings = (
            dict(zip(grid, values, strict=True)),
            recipe.model_dump(exclude={"search"}),
        )
        for key, value in point.items():
            section, _, name = key.rpartition(".")
            (settings[section] if section else settings)[name] = value
        pairs.append((point, read_recipe(settings, f"The point {point} of search.grid")))
    return pairs
