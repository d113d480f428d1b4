"""The validation log-likelihood, kept cheap because it runs after every epoch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from tpp_jax.config import TrainConfig
from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import Batch
from tpp_jax.hardware.cores import map_on_cores, on_one_cpu
from tpp_jax.hardware.devices import Devices
from tpp_jax.models.model import Model, full_precision
from tpp_jax.process.base import HasIntegral
from tpp_jax.training.batches import batcher_for
from tpp_jax.training.gradient import Flat, shared_between_fits, unflatten
from tpp_jax.training.objective import Totals, totals
from tpp_jax.training.step import Stepper

POINTS = 6
KEPT_STEPS = 500  # a split of no more steps than this is packed only once


class Validator:
    """One draw of z, the same in every epoch, and the closed form or quadrature."""

    def __init__(self, stepper: Stepper, data: EventData, columns: Int[np.ndarray, " labels"]) -> None:
        model, devices = stepper.model, Devices() if on_one_cpu() else stepper.devices
        self.devices, self.columns, self.unit = devices, columns, model.scales.unit
        self.batcher = batcher_for(model, data, devices.shards)
        self.kept = list(self._batches()) if self.batcher.steps <= KEPT_STEPS else None
        self._totals = _totals_of_packs(model, stepper.config, devices.shards, self.batcher.steps)

    def _batches(self) -> Iterator[Batch]:
        return map(self.devices.distribute, self.batcher.batches(self.columns, self.devices.share))

    def compile(self, params: Float[np.ndarray, " parameters"]) -> None:
        self._totals(self.devices.replicate(params), next(iter(self.kept or self._batches())))

    def __call__(self, params: Flat) -> float:
        batches: Iterable[Batch] = self.kept or self._batches()
        calls = ((params, batch) for batch in batches)
        sums = np.sum(jax.device_get([part for part, _ in map_on_cores(self._totals, calls)]), 0, np.float64)
        return per_event(Totals._make(np.ravel(sums)), self.unit)


@shared_between_fits
def _totals_of_packs(model: Model, config: TrainConfig, shards: int, steps: int) -> Callable[..., Any]:
    exact, devices = isinstance(model.decoder, HasIntegral), Devices(shards)
    rule = {"integrator": "auto" if exact else "gauss_legendre", "points": POINTS, "warp": True}
    config = replace(config, draws=1, reference_dropout=0.0, **rule)  # type: ignore[arg-type]

    @full_precision
    def on_pack(flat: Flat, pack: Batch) -> tuple[Totals, None]:
        key = jax.random.key(pack.slots.mark.sum())
        return totals(model, config, unflatten(model, flat), pack, key)[0], None

    return jax.jit(
        devices.sum_over_packs(on_pack),
        in_shardings=(devices.replicated, devices.sharded),
    )


def per_event(sums: Totals, unit: float) -> float:
    """Nats an event, in the user's unit of time."""
    return float(sums.log_likelihood / max(float(sums.events), 1) - np.log(unit))
