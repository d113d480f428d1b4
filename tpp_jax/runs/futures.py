"""Simulated futures of every user, and their sums over periods and over users."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from tpp_jax.errors import InputError, require_whole, warn
from tpp_jax.events.log import ROUNDING
from tpp_jax.inference.sampling import Events
from tpp_jax.inference.simulation import simulate
from tpp_jax.inference.trained import Trained
from tpp_jax.process.forbidding import Query
from tpp_jax.process.sampling import Marks
from tpp_jax.runs.blocks import Block, in_blocks
from tpp_jax.runs.states import States

MAX_SAMPLES, MAX_PERIODS = 100_000, 10_000
BLOCK_EVENTS = 2**20  # about this many sampled events are held at once
SHOCK_DRAWS = 2000

Entries = Int[np.ndarray, " entries"]
Edges = Float[np.ndarray, " edges"]


class Summary(NamedTuple):
    """Of each row's sum over the samples: its mean, the ends of an interval, and the share that are not 0."""

    mean: Float[np.ndarray, " rows"]
    low: Float[np.ndarray, " rows"]
    high: Float[np.ndarray, " rows"]
    nonzero: Float[np.ndarray, " rows"]


def futures(
    states: States,
    horizon: Any,
    samples: int,
    seed: int,
    until: Marks = (),
    rows_a_user: int = 1,
    query: Query | None = None,
) -> Iterator[tuple[Block, Events]]:
    """`samples` futures of every open user, a block of users at a time. Each ends at a mark of `until`."""
    require_whole("samples", samples, 1, MAX_SAMPLES)
    require_whole("seed", seed, 0)
    run, legs, rng = states.run, states.legs(horizon), np.random.default_rng(seed)
    a_path = path_sizes(states, horizon)
    for block in in_blocks(states, states.open, (samples * a_path + rows_a_user - 1) / BLOCK_EVENTS):
        yield block, simulate(run, block.histories, legs, samples, rng, run.model.final_marks + until, query)


def path_sizes(states: States, horizon: Any) -> Float[np.ndarray, " users"]:
    """About how many entries one future of each user takes."""
    model, legs, data = states.run.model, states.legs(horizon), states.windows
    # A stream's events are gone, so everyone's rate stands in where it is the higher.
    own = np.bincount(data.user, np.diff(data.sequences.offsets)) / np.bincount(data.user) / model.window
    rate = np.maximum(own, 1 / (model.scales.mean * model.scales.unit))
    if model.codebook and (baskets := model.codebook.baskets):
        rate *= max(np.dot(baskets.levels, baskets.shares), 1)
    return len(legs) + rate * (legs.sum() + model.window * model.windowed)


def period_edges(states: States, horizon: Any, every: Any) -> Edges:
    """From now to the end of the horizon. The last period may be short."""
    length = states.duration(horizon)
    step = length if every is None else states.duration(every, "`every`")
    if length > MAX_PERIODS * step:
        raise InputError(f"`every` is {every}, which makes over {MAX_PERIODS:,} periods: give a longer one.")
    return np.append(np.arange(0, length * (1 - ROUNDING), step), length)


def period_of(waits: Float[np.ndarray, " entries"], edges: Edges) -> Entries:
    return np.searchsorted(edges[1:-1], waits, side="right")


def summarise(
    row: Entries,
    sample: Entries,
    values: Float[np.ndarray, " entries"] | None,
    rows: int,
    samples: int,
    ends: tuple[float, float],
) -> Summary:
    """Without `values`, each entry counts 1. Zeros are not stored, as most paths lack most marks."""
    cells, cell = np.unique(row * samples + sample, return_inverse=True)
    sums = np.bincount(cell, values, len(cells))
    owner, sums = cells[sums != 0] // samples, sums[sums != 0]
    ascending = np.append(sums[np.lexsort((sums, owner))], 0)
    nonzero, negative = np.bincount(owner, minlength=rows), np.bincount(owner[sums < 0], minlength=rows)

    def quantile(q: float) -> np.ndarray:
        rank = max(int(np.ceil(round(q * samples, 6))), 1)
        among_nonzero = np.where(rank <= negative, rank, rank - (samples - nonzero))
        is_zero = (rank > negative) & (among_nonzero <= negative)
        return ascending[np.where(is_zero, -1, np.cumsum(nonzero) - nonzero + among_nonzero - 1)]

    return Summary(np.bincount(owner, sums, rows) / samples, *map(quantile, ends), nonzero / samples)  # type: ignore[call-arg]


@dataclass
class Totals:
    """Sums over users, for each sample. Row `period * kinds + kind` is that of one kind of entry."""

    edges: Edges
    samples: int
    kinds: int = 1

    def __post_init__(self) -> None:
        from scipy.sparse import csr_array

        require_whole("samples", self.samples, 1, MAX_SAMPLES)
        self.sums = csr_array(((len(self.edges) - 1) * self.kinds, self.samples))

    def add(
        self, events: Events, values: Float[np.ndarray, " entries"] | None, kind: Entries | int = 0
    ) -> None:
        cells = period_of(events.wait, self.edges) * self.kinds + kind, events.path % self.samples
        values = np.ones(len(events.path)) if values is None else values
        self.sums += type(self.sums)((values, cells), self.sums.shape)

    def shaken(
        self, rows: Entries, factors: Float[np.ndarray, "draws periods"]
    ) -> Float[np.ndarray, "rows draws"]:
        """Some rows, each sample with several draws of what users share."""
        return (
            self.sums[rows].toarray()[:, np.arange(len(factors)) % self.samples]
            * factors.T[rows // self.kinds]
        )

    def summarise(
        self, rows: Entries, factors: Float[np.ndarray, "draws periods"], ends: tuple[float, float]
    ) -> Summary:
        parts = np.array_split(rows, len(rows) * len(factors) // BLOCK_EVENTS + 1)
        low, high = np.hstack([np.quantile(self.shaken(part, factors), ends, 1) for part in parts])
        sums = self.sums[rows]
        return Summary(sums.sum(1) / self.samples, low, high, (sums != 0).sum(1) / self.samples)


def shared_factors(run: Trained, edges: Edges, samples: int, seed: int) -> Float[np.ndarray, "draws periods"]:
    """By which everyone's rate in each period may be off."""
    require_whole("samples", samples, 1, MAX_SAMPLES)
    require_whole("seed", seed, 0)
    draws = samples * -(-SHOCK_DRAWS // samples)
    if run.shocks is None:
        warn(
            "This run has no measure of what its users share, so a total's interval treats them as "
            "independent, and is too narrow. Train again on a flat log for one."
        )
        return np.ones((draws, len(edges) - 1))
    return run.shocks.factors(edges, draws, np.random.default_rng([seed, 1]))
