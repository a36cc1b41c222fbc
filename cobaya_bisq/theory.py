"""The Cobaya Theory that provides ξ_lin = Σ w_i b_i(r) and all that follows from it."""

import math
import sys
import zlib
from collections.abc import Mapping
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
from cobaya.theory import Provider, Theory
from threadpoolctl import threadpool_limits

from cobaya_bisq.basis import SHIPPED, Basis
from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.bao import BaoModel
from cobaya_bisq.model.options import ModelOptions, prefixed
from cobaya_bisq.model.posterior import Posterior
from cobaya_bisq.model.sampled_modes import SampledModes
from cobaya_bisq.plugin.component import Component, logged
from cobaya_bisq.plugin.priors import prior_space, start_at, use_closed_forms
from cobaya_bisq.plugin.record import Record, verified
from cobaya_bisq.plugin.results import RESULTS, Results

LOG_LIKELIHOOD = "xi_loglike"


class BasisTheory(Component, Theory):
    """The linear correlation function on a learned basis, with BAO smearing.

    With `weights: sampled`, any likelihood may require `xi_lin`, `xi_smeared` or `xi_multipoles`
    and call `get_xi_lin(r)`, `get_xi_smeared(s, sigma)` or `get_xi_multipoles(ells, edges)` on its
    provider. A `prefix` goes before each name: `get_low_xi_lin`.
    """

    _options = (ModelOptions,)
    _bookkeeping = (
        "# filled in for you, to tie a chain to its basis and its data\nchecksums:\nrecord:\n"
    )
    _at_resume_prefer_new = [*Theory._at_resume_prefer_new, "basis", "record"]  # noqa: RUF012

    checksums: list[str] | None
    record: dict[str, Any]

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Any = None
    ) -> dict[str, Any]:
        """Declare the parameters. This runs before `--force` deletes a chain."""
        given = cls._typed(defaults, input_options or {})
        options = ModelOptions.pick(given)
        path = Basis.locate(options.basis)
        if "basis" in (input_options or {}):
            input_options["basis"] = path.stem if path.parent == SHIPPED else str(path)
        model = BaoModel(options)
        modes = {name: {"dist": "norm", "loc": 0, "scale": 1} for name in model.mode_names}
        params = {name: {"prior": prior} for name, prior in (model.priors | modes).items()}
        derived = {name: {"derived": True} for name in model.derived_names}
        return defaults | {
            "checksums": verified([path], given["checksums"]),
            "record": {"format": 1},
            "params": {
                name: info | {"latex": model.labels[name]}
                for name, info in (params | derived).items()
            },
        }

    def initialize(self) -> None:
        with logged(self.log):
            options = ModelOptions.pick(vars(self))
            verified([Basis.locate(options.basis)], self.checksums)
            self._record = Record(self.record)
            self.bao = BaoModel(options)
        self.posterior: Posterior | None = None
        self._sampled_modes: SampledModes | None = None
        self._comparisons: list[Mapping[str, Any]] = []
        self._requests: list[tuple[str, Mapping[str, Any]]] = []
        self._inputs = [*self.bao.priors, *self.bao.mode_names]
        self._offers = {
            prefixed(prefix, result): (prefix, result)
            for prefix in self.bao.samples
            for result in (*RESULTS, LOG_LIKELIHOOD)
        }
        for name, (prefix, result) in self._offers.items():
            setattr(self, f"get_{name}", partial(self._result, prefix, result))
        self._seed = (options.seed, zlib.crc32(repr(list(self.bao.samples)).encode()))
        self._marginalises = options.weights == "marginalised"

    def get_can_provide(self) -> list[str]:
        return list(self._offers)

    def get_can_provide_params(self) -> list[str]:
        # Inputs too, so that one turned into an output by mistake reaches the check below.
        return [*self.bao.derived_names, *self._inputs]

    def get_can_support_params(self) -> list[str]:
        # Likewise an output that was given a value.
        return self.bao.derived_names

    def initialize_with_params(self) -> None:
        with logged(self.log):
            for name in self._inputs:
                if name not in self.input_params:
                    raise BisqError(
                        f"`params` overrides {name} without a `prior` or a `value`, which makes it "
                        "a derived parameter. To change its `ref`, `proposal` or `latex`, give its "
                        f"prior too. The default is {self.params[name]['prior']}."
                    )

    def must_provide(self, **requirements: Any) -> None:
        super().must_provide(**requirements)
        for name in requirements.keys() & self._offers.keys():
            with logged(self.log):
                self._accept(name, requirements[name] or {})

    def initialize_with_provider(self, provider: Provider) -> None:
        super().initialize_with_provider(provider)
        # Threads only slow these small matrices, the more so beside other MPI ranks.
        with logged(self.log), threadpool_limits(1):
            self._set_up(provider.model)

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **params: float) -> None:
        # Cobaya passes NumPy scalars, whose arithmetic is several times slower.
        params = {name: float(params[name]) for name in self._inputs}
        if self._marginalises:
            assert self.posterior is not None
            state[LOG_LIKELIHOOD], conditional = self.posterior.fit.marginalised(params)
            if not want_derived:
                self._may_be_minimising = True
            elif self._may_be_minimising and _minimiser_is_asking():
                state["modes"] = conditional.mean()
            else:
                state["modes"] = conditional.draw((*self._seed, *params.values()))
        else:
            modes = state["modes"] = np.array([params[n] for n in self.bao.mode_names] + [1.0])
            if self._sampled_modes is not None:
                state[LOG_LIKELIHOOD], state["modes"] = self._sampled_modes(params, modes)
        if want_derived:
            state["derived"] = self.bao.derived(params, state["modes"])

    def _accept(self, name: str, request: Mapping[str, Any]) -> None:
        prefix, result = self._offers[name]
        if result in (LOG_LIKELIHOOD, "xi_multipoles"):
            self.bao.samples[prefix].require_multipoles()
        if result == LOG_LIKELIHOOD:
            # Cobaya asks again whenever a requirement is added to a model.
            if all(request["observation"] is not c["observation"] for c in self._comparisons):
                self._comparisons.append(request)
        elif self._marginalises:
            raise BisqError(
                f"Only XiLikelihood can marginalise the weights, and {name} was asked for "
                "elsewhere. Set `weights: sampled`."
            )
        elif result == "xi_multipoles" and "edges" in request:
            self._requests.append((prefix, request))

    def _set_up(self, model: Any) -> None:
        space = prior_space(model, list(self.bao.priors))
        limits = space.limits()
        self._results = {name: Results(self.bao, name, limits) for name in self.bao.samples}
        for prefix, request in self._requests:
            self._results[prefix].operator(request.get("ells", [0]), request["edges"])
        # A minimiser searches without derived parameters, unless another component needs them.
        self._may_be_minimising = bool(model.requires_derived)
        self._check_record(model.parameterization.input_params())
        observations = [comparison["observation"] for comparison in self._comparisons]
        self._index = {next(iter(each.measurements)): i for i, each in enumerate(observations)}
        if observations:
            self.posterior = Posterior(self.bao, observations, space)
            for reduction in self.posterior.reductions.values():
                self.mpi_info("%s", reduction)
            start_at(model, self.posterior.peak.starts())
        elif self._marginalises:
            raise BisqError("`weights: marginalised` needs an XiLikelihood with the same `prefix`.")
        if not self._marginalises:
            starts = [(0.0, 1.0)] * self.bao.n_modes
            if self.posterior is not None:
                self._sampled_modes = SampledModes(self.posterior.fit, self.posterior.peak)
                starts = self._sampled_modes.starts
            start_at(model, dict(zip(self.bao.mode_names, starts, strict=True)))
        use_closed_forms(model, [*space.names, *self.bao.mode_names])

    def _check_record(self, inputs: Mapping[str, float]) -> None:
        """Note what a new chain is made from, or hold `post` to it."""
        # `post` hands over the derived parameters that it leaves alone as inputs of value NaN.
        given = [name for name in self.bao.derived_names if name in inputs]
        for name in given:
            if not (self._record.is_from_a_chain and math.isnan(inputs[name])):
                raise BisqError(
                    f"{name} is derived, and cannot be fixed or sampled. Set the weights through "
                    "`weight_prior`, or through the parameters mode_i of `weights: sampled`."
                )
        sources = [comparison["inputs"] for comparison in self._comparisons]
        own = self.bao.options.model_dump_json(exclude={"basis"}, exclude_defaults=True)
        fingerprints = [own, *(each.fingerprint for each in sources)]
        if not given:
            self._record.note(fingerprints, [path for each in sources for path in each.own_files])
        elif not self._record.has_settings(fingerprints):
            raise BisqError(
                "`post` can recompute this theory only with the chain's own options and "
                "XiLikelihoods, on which its weights depend. Remove and add those likelihoods "
                "unchanged, or run a new chain."
            )

    def _result(self, prefix: str, result: str, *args: Any, **kwargs: Any) -> Any:
        state = self.current_state
        if result == LOG_LIKELIHOOD:
            return state[LOG_LIKELIHOOD][self._index[prefix]]
        with logged(self.log):
            results = self._results[prefix].at(state["params"], state["modes"])
            return getattr(results, result)(*args, **kwargs)


def _minimiser_is_asking() -> bool:
    """A best fit must report the conditional mean, but Cobaya tells no component its sampler."""
    frame: FrameType | None = sys._getframe(3)
    for _ in range(4):
        if frame is None:
            break
        if frame.f_globals.get("__name__") == "cobaya.samplers.minimize.minimize":
            return True
        frame = frame.f_back
    return False
