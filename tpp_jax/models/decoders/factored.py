"""Decoders of the form λₖ(s) = λ(s) p(k | s), whose cost in time does not depend on the number of marks.

With c a set of faded counts of the user's past marks, and gates g that depend on the state and on s,

    p(k | s) = (g₀ softmax(logits)ₖ + Σ g_c count_c(k)) / (g₀ + Σ g_c mass_c),

which starts out as Dirichlet smoothing of the plain counts. A subclass supplies λ(s).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from tpp_jax.events.slots import Slots
from tpp_jax.models.decoders.base import Blueprint, Decoder, FromLatent, References, mark_embedding
from tpp_jax.models.layers import copying
from tpp_jax.models.layers.embeddings import time_embedding
from tpp_jax.models.layers.linear_recurrence import recur
from tpp_jax.models.layers.recurrence import Vector, history_class
from tpp_jax.process.base import Mark, Scalar, take

FADES = np.append(copying.SEQUENCE_FADES, copying.REFERENCE_FADES)


class FactoredState(NamedTuple):
    """In the states that `scan` gives, the counts have one column: that of the slot's own mark."""

    memory: Float[Array, "... memory"]
    z: Float[Array, "... latent"]
    counts: Float[Array, "... fades marks"]
    mass: Float[Array, "... fades"]
    recalled: Float[Array, "... reference_fades marks"]
    recalled_mass: Float[Array, "... reference_fades"]
    observed: Float[Array, "..."]  # the time that the references and the sequence so far cover


class FactoredDecoder(Decoder):
    """Three independent parts: the `History` that `model.cell` names, `log_rate` and `log_marks`."""

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        super().__init__(blueprint, rngs)
        config, size = blueprint.config, blueprint.config.hidden_size
        self.copies, known = config.copy, blueprint.latent_size + len(FADES)
        self.feature_size = size + known
        self.embedding = mark_embedding(blueprint, rngs)
        self.time = time_embedding(blueprint, rngs, default="soft_one_hot")
        self.cell = history_class(config.cell)(self.time.size + known, size, rngs)
        self.start = FromLatent(blueprint, self.cell.memory_size, rngs)
        self.time_hidden = nnx.Linear(self.feature_size + 2, size, rngs=rngs)
        self.build_marks(blueprint, rngs)

    def build_marks(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        """Make the parameters of `log_marks`."""
        size, zeros = blueprint.config.hidden_size, nnx.initializers.zeros
        self.mark_hidden = nnx.Linear(self.feature_size, size, rngs=rngs)
        self.mark_time = nnx.Linear(len(copying.GAP_BUMPS), size, use_bias=False, rngs=rngs)
        self.logits = nnx.Linear(size, self.num_marks, kernel_init=zeros, rngs=rngs)
        self.logits.bias = nnx.Param(jnp.log(blueprint.mark_shares))
        if self.copies:
            self.gates = nnx.Linear(size, len(FADES), kernel_init=zeros, rngs=rngs)
            self.gates.bias = nnx.Param(jnp.where(FADES == 1, 0.0, -3.0) - np.log(self.scales.smoothing))

    def log_marks(self, state: FactoredState, elapsed: Scalar) -> Float[Array, " marks"]:
        """log p(k | s) for every mark. A subclass's own may read `features(state)`, and not the counts."""
        return self._log_copying(state, elapsed, None)

    def log_rate(self, state: FactoredState, elapsed: Scalar) -> Scalar:
        """log λ(s), the total over marks."""
        raise NotImplementedError

    def summary(self, state: FactoredState) -> Float[Array, " size"]:
        """The features from which a subclass computes λ(s)."""
        counted = jnp.stack([self.pace(state), jnp.log1p(state.observed / self.scales.mean) / 2])
        return jax.nn.gelu(self.time_hidden(jnp.append(self.features(state), counted)))

    def pace(self, state: FactoredState) -> Scalar:
        """The log of the user's Gamma-Poisson rate, relative to everyone's."""
        return jnp.log1p(state.mass[0] + state.recalled_mass[0]) - jnp.log1p(
            state.observed / self.scales.mean
        )

    def features(self, state: FactoredState) -> Vector:
        """`feature_size` numbers: what the history gives, z, and how many events have been seen."""
        mass = jnp.log1p(jnp.concatenate([state.mass, state.recalled_mass]))
        return jnp.concatenate([self.cell.read(state.memory), state.z, mass / 2])

    def _inputs(
        self, gap: Array, mark: Int[Array, "*batch"], z: Vector, own: Vector, recalled: Vector
    ) -> Vector:
        # The cell sees how familiar each mark was, and so learns how much this user repeats.
        familiar = jnp.log1p(jnp.concatenate([own, recalled], -1)) * self.copies
        return jnp.concatenate([self.time(gap, self.embedding(mark)), z, familiar], -1)

    def initial_state(self, z: Float[Array, " latent"]) -> FactoredState:
        counts = jnp.zeros((len(copying.SEQUENCE_FADES), self.num_marks))
        recalled = jnp.zeros((len(copying.REFERENCE_FADES), self.num_marks))
        memory = jnp.tanh(self.start(z))
        return FactoredState(memory, z, counts, counts[:, 0], recalled, recalled[:, 0], jnp.zeros(()))

    def recall(self, states: FactoredState, references: References) -> FactoredState:
        recalled, mass = copying.count_references(references, self.num_marks)
        slots, chosen, total = references
        lengths = jax.ops.segment_sum(slots.gap.ravel(), slots.sequence.ravel(), total)
        observed = jnp.where(chosen >= 0, lengths[chosen], 0).sum(1)
        return states._replace(recalled=recalled, recalled_mass=mass, observed=observed)

    def update(self, state: FactoredState, gap: Scalar, mark: Mark) -> FactoredState:
        inputs = self._inputs(gap, mark, state.z, state.counts[:, mark], state.recalled[:, mark])
        return state._replace(
            memory=self.cell.step(state.memory, inputs),
            counts=copying.add_mark(state.counts, mark, copying.SEQUENCE_DECAYS.astype(state.mass.dtype)),
            mass=state.mass * copying.SEQUENCE_FADES + 1,
            observed=state.observed + gap,
        )

    def scan(
        self, carry: FactoredState, initial: FactoredState, slots: Slots
    ) -> tuple[FactoredState, FactoredState]:
        owner = slots.sequence
        decay = jnp.zeros_like(slots.gap[..., None]) + copying.SEQUENCE_DECAYS.astype(slots.gap.dtype)
        counts, own = copying.scan_counts(
            carry.counts, initial.counts, slots, decay, jnp.ones_like(slots.event)
        )
        z, recalled = initial.z[owner], initial.recalled[owner, :, slots.mark]
        inputs = self._inputs(slots.gap, slots.mark, z, own, recalled)
        last_memory, memory = self.cell.scan(carry.memory, initial.memory[owner], slots.first, inputs)

        # The masses and the time observed obey one linear recurrence.
        ones = jnp.ones_like(slots.gap[..., None])
        carried, fresh = (jnp.concatenate([s.mass, s.observed[:, None]], 1) for s in (carry, initial))
        keep = ones * np.append(copying.SEQUENCE_FADES, 1)
        add = jnp.concatenate([jnp.ones_like(own), slots.gap[..., None]], -1)
        sums, after = recur(carried, fresh[owner], slots.first, keep, add)
        mass, observed = sums[..., :-1], sums[..., -1]
        last = take(initial, owner[-1])._replace(
            memory=last_memory, counts=counts, mass=after[-1, :, :-1], observed=after[-1, :, -1]
        )
        own, recalled = own[..., None], recalled[..., None]
        return last, FactoredState(memory, z, own, mass, recalled, initial.recalled_mass[owner], observed)

    def _log_copying(self, state: FactoredState, elapsed: Scalar, mark: Mark | None) -> Float[Array, "..."]:
        """log p(k | s) for one mark, or for all."""
        bumps = self.mark_time(copying.gap_bumps(self.scales.log_gap(elapsed)))
        hidden = jax.nn.gelu(self.mark_hidden(self.features(state)) + bumps)
        counts, mass = (
            jnp.concatenate([state.counts, state.recalled]),
            jnp.append(state.mass, state.recalled_mass),
        )
        return copying.log_marks(
            self.logits(hidden), self.gates(hidden) if self.copies else None, counts, mass, mark
        )

    def log_intensities(self, state: FactoredState, elapsed: Scalar) -> Float[Array, " marks"]:
        return self.log_rate(state, elapsed) + self.log_marks(state, elapsed)

    def log_intensity(self, state: FactoredState, elapsed: Scalar, mark: Mark) -> Scalar:
        if type(self).log_marks is not FactoredDecoder.log_marks:
            return super().log_intensity(state, elapsed, mark)
        return self.log_rate(state, elapsed) + self._log_copying(state, elapsed, mark)

    def total_intensity(self, state: FactoredState, elapsed: Scalar) -> Scalar:
        return jnp.exp(self.log_rate(state, elapsed))

    def time_scale(self, state: FactoredState) -> Scalar:
        return jnp.asarray(self.scales.smallest)
