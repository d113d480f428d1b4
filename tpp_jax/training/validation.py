"""The validation log-likelihood, kept cheap because it runs after every epoch."""

import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np

from tpp_jax.events.batching.pieces import Columns
from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import Batch
from tpp_jax.hardware.cores import lean_compilation, map_on_cores, on_one_cpu
from tpp_jax.hardware.devices import Devices
from tpp_jax.models.model import Model, full_precision
from tpp_jax.process.base import HasIntegral
from tpp_jax.training.gradient import Flat, unflatten
from tpp_jax.training.objective import Objective, Totals
from tpp_jax.training.policies import policy_for
from tpp_jax.training.step import KEPT_PROGRAMS

POINTS = 6  # of Gauss-Legendre quadrature in a gap, where there is no closed form


class Validator:
    """Scores the validation split with one draw of z, which is the same in every epoch."""

    def __init__(self, model: Model, data: EventData, columns: Columns, devices: Devices) -> None:
        self.model = model
        self.columns = columns
        # On one CPU a step is a single pack, and the cores take whole steps.
        self.devices = Devices() if on_one_cpu() else devices
        self.batcher = policy_for(model).validation_batcher(data, self.devices.shards)
        self.program = _totals_of_step(model, self.devices.shards)

    def batches(self) -> Iterator[Batch]:
        return map(self.devices.distribute, self.batcher.batches(self.columns, self.devices.share))

    def __call__(self, params: Flat) -> float:
        """Nats per event."""
        calls = ((params, batch) for batch in self.batches())
        by_step = jax.device_get(list(map_on_cores(self.program, calls)))
        return Totals._make(np.array(by_step, np.float64).sum(0)).nats_per_event(self.model.scales.unit)


@functools.lru_cache(KEPT_PROGRAMS)
def _totals_of_step(model: Model, shards: int) -> Callable[[Flat, Batch], Totals]:
    devices = Devices(shards)
    integrator = "auto" if isinstance(model.decoder, HasIntegral) else "gauss_legendre"
    objective = Objective(model, integrator, POINTS, warp=True, draws=1, reference_dropout=0.0, noisy=False)

    def of_pack(flat: Flat, pack: Batch) -> tuple[Totals, None]:
        key = jax.random.key(pack.slots.mark.sum())  # it varies from pack to pack, but not between epochs
        totals, _ = policy_for(model).totals(objective, unflatten(model, flat), pack, key, None)
        return totals, None

    @full_precision
    def validation_totals(flat: Flat, packs: Batch) -> Totals:
        totals, _ = devices.sum_over_packs(of_pack)(flat, packs)
        return totals

    return jax.jit(
        validation_totals,
        in_shardings=(devices.replicated, devices.sharded),
        compiler_options=lean_compilation(model.num_marks),
    )
