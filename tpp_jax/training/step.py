"""One step of optimisation."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int

from tpp_jax.config import TrainConfig
from tpp_jax.events.slots import Batch
from tpp_jax.hardware.cores import map_on_cores, on_one_cpu, queue_on_cores
from tpp_jax.hardware.devices import Devices
from tpp_jax.models.model import Model, Params
from tpp_jax.process.base import Scalar, State, select, take
from tpp_jax.training.gradient import Flat, PackGradient, Part, flatten, gradient_on_core
from tpp_jax.training.objective import Totals


class Tally(NamedTuple):
    """What happened since the epoch began. It stays on the device until the epoch ends."""

    totals: Totals
    skipped: Int[Array, ""]
    longest_streak: Int[Array, ""]


class TrainState(NamedTuple):
    step: Int[Array, ""]
    params: Flat
    average: Flat
    optimiser: optax.OptState
    streak: Int[Array, ""]  # of steps skipped in a row
    tally: Tally
    carry: State | None = None  # for streams, the state of each row of each pack


def empty_tally() -> Tally:
    return jax.tree.map(np.asarray, Tally(Totals(*np.zeros(3, np.float32)), *np.zeros(2, np.int32)))


class Stepper:
    """Builds and advances a `TrainState`.

    Args:
        steps_an_epoch: Sets the pace of the schedules.
        slots_a_step: Every step's loss is divided by this, so that a slot weighs the same in any pack.
    """

    def __init__(
        self,
        model: Model,
        config: TrainConfig,
        params: Params,
        devices: Devices,
        steps_an_epoch: int,
        slots_a_step: float,
    ) -> None:
        self.model, self.config, self.devices = model, config, devices
        self.steps_an_epoch, self.slots_a_step = steps_an_epoch, float(slots_a_step)
        warmup, rate = max(config.warmup_steps, 1), config.learning_rate
        last = max(config.epochs * steps_an_epoch, warmup + 1)
        final_rate = rate if config.schedule == "constant" else 0.0
        self.schedule = optax.warmup_cosine_decay_schedule(rate / warmup, rate, warmup, last, final_rate)
        is_matrix = flatten({name: np.full(value.shape, value.ndim > 1) for name, value in params.items()})
        self.optimiser = optax.chain(
            optax.clip_by_global_norm(config.clip_norm),
            optax.scale_by_adam(),
            optax.stateless(
                lambda updates, params: updates + config.weight_decay * jnp.where(is_matrix, params, 0)
            ),
            optax.scale_by_learning_rate(self.schedule),
        )
        placed = TrainState(*[devices.replicated] * 6, devices.sharded)  # type: ignore[call-arg, arg-type]
        self.on_devices = jax.jit(
            self._advance,
            in_shardings=(placed, devices.sharded),
            out_shardings=placed,
            donate_argnums=0,
        )
        # Each pack's seed is an argument, so that runs with other seeds share a compilation.
        self._seeds = np.random.SeedSequence(config.seed).generate_state(devices.shards)
        self.gradient = PackGradient(model, config, steps_an_epoch, self.slots_a_step)
        self.on_core = gradient_on_core(model, config, steps_an_epoch, self.slots_a_step, devices.shards)
        self._queued: list[Scalar] = []
        self.apply_parts = jax.jit(self._apply_parts, donate_argnums=0)

    def initial_state(self, params: Params, rows: int = 0) -> TrainState:
        """The state before the first step, on the host, for packs that carry this many rows."""
        flat, zero = flatten(params), np.zeros((), np.int32)
        moments = jax.tree.map(
            lambda s: np.zeros(s.shape, s.dtype), jax.eval_shape(self.optimiser.init, flat)
        )
        one = jax.eval_shape(lambda: self.model.bind(params).fresh_state()) if rows else None
        carry = jax.tree.map(lambda s: np.zeros((self.devices.shards, rows, *s.shape), s.dtype), one)
        return jax.tree.map(np.array, TrainState(zero, flat, flat, moments, zero, empty_tally(), carry))  # type: ignore[arg-type]

    def place(self, state: TrainState) -> TrainState:
        """From the host to the devices."""
        if on_one_cpu():
            return self.devices.replicate(state)
        carry = self.devices.distribute(take(state.carry, self.devices.share))
        carry = jax.device_put(carry, self.devices.sharded)
        return self.devices.replicate(state._replace(carry=None))._replace(carry=carry)

    def advance(self, state: TrainState, batch: Batch) -> TrainState:
        """The state after a step. The work is only queued, so the host prepares the next step meanwhile."""
        if on_one_cpu():
            calls = [self.pack(state, batch, n) for n in range(self.devices.shards)]
            parts = queue_on_cores(self.on_core, calls)
            state = self.apply_parts(state, parts)
            # A longer queue gains nothing, and Ctrl-C would have to wait for it.
            jax.block_until_ready(self._queued)
            self._queued = [sums.events for (_, sums), _ in parts]
            return state
        [state] = map_on_cores(self.on_devices, [(state, batch)])
        return state

    def pack(self, state: TrainState, batch: Batch, number: int) -> tuple[Any, ...]:
        """The arguments of `on_core`."""
        return (state.params, state.step), *take((batch, self._seeds), number), state.carry, number

    def _apply_parts(self, state: TrainState, parts: list[Part]) -> TrainState:
        terms, carries = zip(*parts, strict=True)
        carry = jax.tree.map(lambda *leaves: jnp.stack(leaves), *carries)
        return self._apply(state, jax.tree.map(lambda *leaves: sum(leaves), *terms), carry)

    def _advance(self, state: TrainState, batch: Batch) -> TrainState:
        chex.assert_tree_shape_prefix(batch, (self.devices.shards,))
        packs = batch, jnp.asarray(self._seeds), state.carry
        return self._apply(
            state, *self.devices.sum_over_packs(self.gradient)((state.params, state.step), packs)
        )

    def _apply(self, state: TrainState, terms: tuple[Flat, Totals], carry: State) -> TrainState:
        grads, sums = terms
        finite = jnp.isfinite(jnp.sum(grads**2) + sums.log_likelihood + sums.kl)
        updates, optimiser = self.optimiser.update(grads, state.optimiser, state.params)
        params, optimiser, running = select(
            finite,
            (state.params + updates, optimiser, jax.tree.map(jnp.add, state.tally.totals, sums)),
            (state.params, state.optimiser, state.tally.totals),
        )
        # Early on the average looks back a tenth of the way, so that it forgets the starting point.
        memory = jnp.minimum(self.config.averaging * self.steps_an_epoch, state.step / 10)
        average = params + (state.average - params) * memory / (memory + 1)
        streak = jnp.where(finite, 0, state.streak + 1)
        tally = Tally(running, state.tally.skipped + ~finite, jnp.maximum(state.tally.longest_streak, streak))
        return TrainState(state.step + 1, params, average, optimiser, streak, tally, carry)
