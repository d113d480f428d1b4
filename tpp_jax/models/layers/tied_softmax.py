"""A softmax over a large catalogue, whose output vectors are the marks' own embeddings.

    score(k) = bias(k) + vector(k) · query(history)

Its normaliser is a sum over all marks. Training estimates that sum from a sample of candidates, so a step
costs little more for a larger catalogue. Everything else sums over every mark.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.summary import Summary
from tpp_jax.process.base import Scalar

CANDIDATES = 1024  # in the sample of a training step
STARTING_SCALE = 0.03  # of an embedding; small, so that what is learned soon outweighs it
INPUT_SCALE = 12.0  # brings an embedding to the scale of the history's other inputs
# Adam moves a rare mark's parameters nearly as fast as a common mark's, so they would overfit first. Each
# mark's are therefore multiplied by a gain. For n training events, it starts at 2 √(n / (n + AMPLE_COUNT)).
AMPLE_COUNT = 200

Query = Float[Array, "*times mark_size"]


class Candidates(NamedTuple):
    """The marks over which the normaliser is summed."""

    marks: Int[Array, " candidates"]
    vectors: Float[Array, "candidates mark_size"]
    offsets: Float[Array, " candidates"]  # the bias, plus the log of the number of marks that each stands for

    def scores(self, query: Query) -> Float[Array, "*times candidates"]:
        return query @ self.vectors.T + self.offsets


def strata(num_marks: int, count: int) -> Int[np.ndarray, " edges"]:
    """The edges of `count` runs of marks. Marks are in order of frequency, and the runs grow from one mark.

    So the commonest marks, which make up most of the normaliser, are always candidates. The reserved mark is
    last and may be common, so it has a run to itself.
    """
    run = np.arange(count)
    edges = run + np.floor((num_marks - count) * (run / (count - 1)) ** 3).astype(int)
    return np.append(edges, num_marks)


def _mean_marks_per_event(blueprint: Blueprint) -> float:
    sizes = blueprint.codebook.baskets if blueprint.codebook else None
    return 1.0 if sizes is None else float(np.maximum(sizes.levels, 1) @ sizes.shares)


class TiedSoftmax(nnx.Module):
    embedding: nnx.Embed
    sample: Candidates | None = None  # only during a step of training

    def __init__(self, blueprint: Blueprint, rngs: nnx.Rngs) -> None:
        config = blueprint.config
        self.num_marks = blueprint.num_marks
        self.bias = nnx.Param(jnp.log(blueprint.mark_shares))
        self.to_query = nnx.Linear(2 * config.hidden_size, config.mark_size, rngs=rngs)
        counts = blueprint.mark_shares * blueprint.scales.events * _mean_marks_per_event(blueprint)
        self.log_gain = nnx.Param(jnp.log(4 * counts / (counts + AMPLE_COUNT)) / 2)

    def tie(self, embedding: nnx.Embed) -> None:
        """Take a new decoder's embedding as the output vectors."""
        vectors = embedding.embedding[...]
        embedding.embedding = nnx.Param(vectors * STARTING_SCALE / vectors.std())
        self.embedding = embedding

    def gains(self, marks: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jnp.exp(self.log_gain[marks])

    def _rows(self, marks: Int[Array, " n"]) -> Float[Array, "n mark_size"]:
        """Their embeddings. `nnx.Embed` would also check each mark, which doubles the cost."""
        return jnp.take(self.embedding.embedding[...], marks, 0, mode="clip")

    def draw_noise(self, key: PRNGKeyArray) -> None:
        """Draw one candidate from each stratum. Weighted by the strata's sizes, their sum is unbiased."""
        if self.num_marks > CANDIDATES:
            edges = strata(self.num_marks, CANDIDATES)
            marks = jax.random.randint(key, (CANDIDATES,), edges[:-1], edges[1:])
            offsets = self.bias[marks] + np.log(np.diff(edges))
            vectors = self.gains(marks)[:, None] * self._rows(marks)
            self.sample = nnx.data(Candidates(marks, vectors, offsets))

    @property
    def every_mark(self) -> Candidates:
        vectors = jnp.exp(self.log_gain[...])[:, None] * self.embedding.embedding[...]
        return Candidates(jnp.arange(self.num_marks), vectors, self.bias[...])

    @property
    def candidates(self) -> Candidates:
        return self.sample or self.every_mark

    def input_vector(
        self, marks: Int[Array, " n"], weights: Float[Array, " n"]
    ) -> Float[Array, " mark_size"]:
        """A weighted sum of some marks' vectors, for the history to read."""
        return ((INPUT_SCALE * weights * self.gains(marks))[:, None] * self._rows(marks)).sum(0)

    def query(self, summary: Summary) -> Query:
        projection = jnp.broadcast_to(summary.projection, summary.hidden.shape)
        return self.to_query(jnp.concatenate([summary.hidden, projection], -1))

    def scores_of(self, query: Float[Array, " mark_size"], marks: Int[Array, " n"]) -> Float[Array, " n"]:
        return self.gains(marks) * (self._rows(marks) * query).sum(-1) + self.bias[marks]

    def log_normaliser(
        self,
        of_candidates: Float[Array, " candidates"],
        marks: Int[Array, " n"],
        of_marks: Float[Array, " n"],
    ) -> Scalar:
        """log Σₖ exp(score(k)), from the candidates' scores, and the scores of an event's own marks.

        The event's marks are counted exactly, and not as candidates. Otherwise training could raise the score
        of one that is not in the sample without any cost.
        """
        if self.sample is None:
            return jax.nn.logsumexp(of_candidates)
        is_own = (self.sample.marks == marks[:, None]).any(0)
        of_others = jax.nn.logsumexp(jnp.where(is_own, -1e30, of_candidates))
        return jnp.logaddexp(of_others, jax.nn.logsumexp(of_marks))
