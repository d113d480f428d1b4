"""One step of optimisation."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int

from tpp_jax.config import TrainConfig
from tpp_jax.events.slots import Batch
from tpp_jax.hardware.cores import (
    lean_compilation,
    map_on_cores,
    on_one_cpu,
    one_off_compilation,
    start_on_cores,
)
from tpp_jax.hardware.devices import Devices
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import State, select, take
from tpp_jax.training.gradient import Flat, Pack, PackGradient, Shared, Sums, flatten
from tpp_jax.training.objective import Objective, Totals
from tpp_jax.training.optimisers import build_optimiser

KEPT_PROGRAMS = 4  # for later fits to reuse; a search tries many models, whose programs would fill the memory


class Tally(NamedTuple):
    """What has happened since the epoch began. It stays on the device until the epoch ends."""

    totals: Totals
    skipped: Int[Array, ""]  # steps that were not finite
    longest_streak: Int[Array, ""]  # of those


class TrainState(NamedTuple):
    """Checkpoints store these arrays by the names of their fields."""

    step: Int[Array, ""]
    params: Flat
    average: Flat  # a moving average of the parameters, which is what is validated and kept
    optimiser: optax.OptState
    streak: Int[Array, ""]  # of steps skipped in a row
    tally: Tally
    carry: State | None = None  # for streams, the state of each row of each pack


def empty_tally() -> Tally:
    sums: Any = [np.zeros((), np.float32) for _ in Totals._fields]
    no_steps: Any = np.zeros((), np.int32)
    return Tally(Totals(*sums), skipped=no_steps, longest_streak=no_steps.copy())


class Stepper:
    """Builds and advances a `TrainState`.

    On devices, a step is one program. On one CPU, the cores compute the packs' gradients side by side, and a
    second program applies them.
    """

    def __init__(
        self,
        model: Model,
        config: TrainConfig,
        devices: Devices,
        steps_per_epoch: int,
        slots_per_step: float,
    ) -> None:
        self.model = model
        self.devices = devices
        self.optimiser = build_optimiser(model, config, steps_per_epoch)
        self.averaged_steps = config.averaging * steps_per_epoch
        objective = Objective(
            model, config.integrator, config.points, config.warp, config.draws, config.reference_dropout
        )
        self.gradient = PackGradient(
            objective,
            config.beta,
            config.beta_cycle,
            config.precision,
            steps_per_epoch,
            float(slots_per_step),
        )
        self.seeds = np.random.SeedSequence(config.seed).generate_state(devices.shards)

        shardings = dict.fromkeys(TrainState._fields, devices.replicated) | {"carry": devices.sharded}
        placement = TrainState(**shardings)  # type: ignore[arg-type]
        self.on_devices = jax.jit(
            self._step, in_shardings=(placement, devices.sharded), out_shardings=placement, donate_argnums=0
        )
        self.on_core = _gradient_of_one_pack(self.gradient)
        self.apply_packs = jax.jit(self._apply_packs, donate_argnums=0)

    def initial_state(self, params: Params, carried_rows: int = 0) -> TrainState:
        """The state before the first step, on the host, for packs that carry the states of so many rows."""

        def zeros(like: Any, *leading: int) -> Any:
            return jax.tree.map(lambda leaf: np.zeros((*leading, *leaf.shape), leaf.dtype), like)

        flat: Any = flatten(params)
        no_steps: Any = np.zeros((), np.int32)
        optimiser = jax.jit(self.optimiser.init, compiler_options=one_off_compilation())(flat)
        carry = None
        if carried_rows:
            one_state = jax.eval_shape(lambda: self.model.bind(params).fresh_state())
            carry = zeros(one_state, self.devices.shards, carried_rows)
        # A step donates its state, so no two fields may share an array.
        return jax.tree.map(
            np.array, TrainState(no_steps, flat, flat, optimiser, no_steps, empty_tally(), carry)
        )

    def place(self, state: TrainState) -> TrainState:
        """Move a state from the host to the devices."""
        if on_one_cpu():
            return self.devices.replicate(state)
        carry = self.devices.distribute(take(state.carry, self.devices.share))
        carry = jax.device_put(carry, self.devices.sharded)
        return self.devices.replicate(state._replace(carry=None))._replace(carry=carry)

    def advance(self, state: TrainState, batch: Batch) -> TrainState:
        """The state after one step. The work is only queued, so the host prepares the next meanwhile."""
        if on_one_cpu():
            calls = [self.arguments_of_pack(state, batch, number) for number in range(self.devices.shards)]
            results = start_on_cores(self.on_core, calls)
            # Wait for the step before this one. A longer queue gains nothing, and Ctrl-C must wait for it.
            jax.block_until_ready(state.step)
            return self.apply_packs(state, results)
        [state] = map_on_cores(self.on_devices, [(state, batch)])
        return state

    def arguments_of_pack(self, state: TrainState, batch: Batch, number: int) -> tuple[Shared, Pack, int]:
        """Those of `on_core`. The carry is that of all the packs, since slicing it outside `jit` is slow."""
        pack = Pack(take(batch, number), self.seeds[number], state.carry)
        return Shared(state.params, state.step), pack, number

    def _apply_packs(self, state: TrainState, results: list[tuple[Sums, State | None]]) -> TrainState:
        sums = jax.tree.map(lambda *leaves: sum(leaves), *(sums for sums, _ in results))
        carry = jax.tree.map(lambda *leaves: jnp.stack(leaves), *(carry for _, carry in results))
        return self._apply(state, sums, carry)

    def _step(self, state: TrainState, batch: Batch) -> TrainState:
        chex.assert_tree_shape_prefix(batch, (self.devices.shards,))
        packs = Pack(batch, jnp.asarray(self.seeds), state.carry)
        sums, carry = self.devices.sum_over_packs(self.gradient)(Shared(state.params, state.step), packs)
        return self._apply(state, sums, carry)

    def _apply(self, state: TrainState, sums: Sums, carry: State | None) -> TrainState:
        """Update the parameters and the tally. A step that is not finite is counted, and changes neither."""
        finite = jnp.isfinite(jnp.sum(sums.gradient**2) + sums.totals.log_likelihood + sums.totals.kl)
        updates, optimiser = self.optimiser.update(sums.gradient, state.optimiser, state.params)
        params = select(finite, optax.apply_updates(state.params, updates), state.params)
        optimiser = select(finite, optimiser, state.optimiser)
        totals = select(finite, jax.tree.map(jnp.add, state.tally.totals, sums.totals), state.tally.totals)

        # Early on, the average spans only a tenth of the steps so far, so that it forgets the starting point.
        span = jnp.minimum(self.averaged_steps, state.step / 10)
        average = params + (state.average - params) * span / (span + 1)

        streak = jnp.where(finite, 0, state.streak + 1)
        skipped = jnp.where(finite, state.tally.skipped, state.tally.skipped + 1)
        tally = Tally(totals, skipped, jnp.maximum(state.tally.longest_streak, streak))
        return TrainState(state.step + 1, params, average, optimiser, streak, tally, carry)


@functools.lru_cache(KEPT_PROGRAMS)
def _gradient_of_one_pack(gradient: PackGradient) -> Callable[..., tuple[Sums, State | None]]:
    def pack_gradient(shared: Shared, pack: Pack, number: Int[Array, ""]) -> tuple[Sums, State | None]:
        return gradient(shared, pack._replace(carry=take(pack.carry, number)))

    return jax.jit(pack_gradient, compiler_options=lean_compilation(gradient.objective.model.num_marks))
