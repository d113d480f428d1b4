"""The integrals that rules are compared on: a process, and the gaps of some sequences."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from tpp_jax.errors import InputError
from tpp_jax.evaluation.integrals.known import KNOWN, WINDOW
from tpp_jax.events.dataset import EventData
from tpp_jax.events.entry import with_entry_rule
from tpp_jax.events.slots import Slots
from tpp_jax.inference.filtering import slots_of
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.tracking import opening_states
from tpp_jax.inference.trained import Trained
from tpp_jax.models.checking import check
from tpp_jax.models.model import Params
from tpp_jax.process import sampling
from tpp_jax.process.base import PointProcess, State, take
from tpp_jax.process.blocks import scan_in_chunks
from tpp_jax.process.likelihood import AnyIntegrator, integrate

SIMULATED_EVENTS = 128  # a path that fills this buffer ends at its last event


@dataclass(frozen=True, eq=False)
class Problem:
    """Sequences laid end to end in one row, each with its initial state."""

    title: str
    process: Callable[[Params], PointProcess]
    params: Params
    initial: State
    slots: Slots

    @property
    def num_sequences(self) -> int:
        return int(self.slots.sequence[-1]) + 1

    def astype(self, dtype: type) -> "Problem":
        def cast(leaf: Any) -> np.ndarray:
            return np.asarray(leaf, dtype if jnp.issubdtype(leaf.dtype, jnp.floating) else None)

        params, initial, slots = jax.tree.map(cast, (self.params, self.initial, self.slots))
        return replace(self, params=params, initial=initial, slots=slots)

    def states(self, params: Params) -> State:
        """The state in force during each gap."""
        process = self.process(params)
        initial, slots = jax.tree.map(jnp.asarray, (self.initial, self.slots))

        def scan(carry: State, chunk: Slots) -> tuple[State, State]:
            return process.scan(carry, initial, chunk)

        _, states = scan_in_chunks(scan, take(initial, np.s_[:1]), take(slots, np.s_[:, None]))
        return take(states, np.s_[:, 0])

    def integrals(
        self, rule: AnyIntegrator, params: Params, states: State, slots: Slots, key: PRNGKeyArray
    ) -> Float[Array, " gaps"]:
        """`slots` is an argument so that the compiler cannot do any of a rule's work ahead of time."""
        owners: dict[str, Any] = {"sequence": slots.sequence, "num_sequences": self.num_sequences}
        return integrate(self.process(params), states, slots.skip, slots.gap, key, integrator=rule, **owners)

    def by_sequence(self, integrals: Any) -> Float[np.ndarray, " sequences"]:
        return np.bincount(self.slots.sequence, np.asarray(integrals, np.float64))


def of_run(run: Trained, data: EventData, sequences: int, seed: int) -> Problem:
    """A random sample of the test split, with z at its posterior mean."""
    data = with_entry_rule(data, run.config.data.entry)
    model = run.model
    check(model, run.params)  # a closed form is the truth here, so it had better be right
    index = np.sort(np.random.default_rng(seed).permutation(data.indices("test"))[:sequences])
    initial = take(opening_states(run, Histories.in_data(data, index), np.arange(len(index))), np.s_[:, 0])
    slots, _ = slots_of(run, data.sequences, index)
    slots = slots._replace(gap=slots.gap / model.scales.unit, skip=slots.skip / model.scales.unit)
    title = f"the {model.config.decoder} decoder" + (f" of {run.folder.resolve().name}" if run.folder else "")
    return Problem(title, lambda params: model.bind(params).decoder, run.params, initial, slots)


def of_known(name: str, sequences: int, seed: int) -> Problem:
    """Simulated paths of a built-in process."""
    if name not in KNOWN:
        raise InputError(f"There is no built-in process {name!r}: choose {' or '.join(KNOWN)}.")
    kind, values, state = KNOWN[name]
    params = {key: jnp.asarray(value) for key, value in values.items()}
    initial = np.tile(np.array(state, np.float32), (sequences, 1))
    simulate = functools.partial(sampling.sample, kind(params), max_events=SIMULATED_EVENTS)
    keys = jax.random.split(jax.random.key(seed), sequences)
    paths = jax.jit(jax.vmap(lambda state, key: simulate(state, 0.0, WINDOW, key)))(initial, keys)

    # Each path gets one more gap, for the silence until the end of the window.
    count = np.asarray(paths.count)
    gaps = np.pad(np.asarray(paths.waits, np.float64), [(0, 0), (0, 1)])
    silence = (WINDOW - gaps.sum(1)).clip(min=0)
    gaps[np.arange(sequences), count] = np.where(count < SIMULATED_EVENTS, silence, 0)
    owner, position = np.nonzero(np.arange(SIMULATED_EVENTS + 1) <= count[:, None])
    event = position < count[owner]
    slots = Slots(
        gap=gaps[owner, position],
        skip=np.zeros(len(owner)),
        mark=np.zeros(len(owner), np.int32),
        event=event,
        scored=event,
        first=position == 0,
        sequence=owner.astype(np.int32),
    )
    return Problem(f"the built-in {name} process", kind, params, initial, slots)
