"""A trained model, in the user's own labels and units."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from tpp_jax import functional
from tpp_jax.config import Config, ModelConfig
from tpp_jax.data.batching.examples import to_examples
from tpp_jax.data.sequences import EventSequence
from tpp_jax.data.slots import Example
from tpp_jax.data.vocabulary import Vocabulary
from tpp_jax.errors import InputError
from tpp_jax.inference import queries
from tpp_jax.inference import sampling as futures
from tpp_jax.inference.intensities import intensities
from tpp_jax.inference.queries import Histories, Prediction
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import Model
from tpp_jax.process.likelihood import AnyIntegrator
from tpp_jax.runs import folder as run_folder

References = Sequence[EventSequence]  # any number of the user's other sequences, oldest first

NOTABLE_REDRAWS = 0.02


class Samples(list[EventSequence]):
    """Sampled futures, with the sampler's `proposals` and the number of paths `redrawn` by `checked`."""

    proposals: int = 0
    redrawn: int = 0


class Run(Trained):
    """What `fit` and `load` return. Clock times are in days, and other numbers in the file's own unit."""

    @classmethod
    def untrained(cls, config: ModelConfig, marks: Iterable[Any], seed: int = 0) -> "Run":
        """A model with fresh parameters for these labels and the reserved mark, for gaps of about 1."""
        labels = [str(mark) for mark in marks]
        if not labels or len(set(labels)) < len(labels):
            raise InputError("`marks` is empty or repeats a label: give each label once.")
        vocabulary = Vocabulary.of(labels)
        model = Model(config, len(vocabulary))
        return cls(Config(model=config), model, model.init(jax.random.key(seed)), vocabulary)

    def to_arrays(
        self, sequences: Sequence[EventSequence], references: Sequence[References] | None = None
    ) -> Example:
        """Padded arrays with a leading axis over the sequences, for `tpp_jax.functional`."""
        pool, index, table = Histories.of(sequences, references)
        return to_examples(pool, self.vocabulary.columns(pool.labels), index, table)

    def intensity(
        self, seq: EventSequence, at: Any, references: References = ()
    ) -> Float[np.ndarray, "times marks"]:
        """The intensity of each mark just before each time, with z at its posterior mean."""
        return intensities(self, seq, np.ravel(at).astype(np.float64), Histories.of([seq], [references]))

    def log_likelihood(
        self,
        sequences: Sequence[EventSequence],
        references: Sequence[References] | None = None,
        draws: int = 5,
        seed: int = 0,
        *,
        integrator: AnyIntegrator = None,
    ) -> Float[np.ndarray, " sequences"]:
        """The log of the mean likelihood over `draws` values of z; `draws=0` puts z at its posterior mean."""
        histories, options = Histories.of(sequences, references), {"draws": draws, "integrator": integrator}
        return queries.for_each(functional.log_likelihood, self, histories, seed=seed, **options).astype(
            np.float64
        )

    def predict(
        self,
        sequences: Sequence[EventSequence],
        references: Sequence[References] | None = None,
        horizon: Any = None,
        *,
        draws: int = 32,
        seed: int = 0,
        samples: int | None = None,
    ) -> Prediction:
        """The first event after each sequence's end, within `horizon`: a number, `"7d"`, or one window.

        `samples=10_000` gives the paper's Monte Carlo estimate in place of quadrature.
        """
        histories = Histories.of(sequences, references)
        horizon = self.model.window if horizon is None else horizon
        length = (
            float(horizon) if isinstance(horizon, int | float | np.number) else self.clock.duration(horizon)
        )
        if not 0 < length < np.inf:
            raise InputError(f"The horizon is {horizon!r}: give a finite duration above 0.")
        ends = np.array([sequence.end for sequence in sequences])
        horizons = np.full(len(ends), length)
        return queries.predict(self, histories, ends, horizons, draws=draws, seed=seed, samples=samples)

    def sample(
        self,
        seq: EventSequence,
        until: float,
        references: References = (),
        num_samples: int = 100,
        seed: int = 0,
        method: str = "auto",
        *,
        max_events: int = futures.MAX_EVENTS,
    ) -> Samples:
        """Futures from `seq.end` to `until`, each holding only its new events.

        `method` is `bound`, `direct`, `checked`, or `auto` for the best that the decoder has.
        """
        histories = Histories.of([seq], [references])
        if not seq.end <= until < np.inf:
            raise InputError(
                f"`until` is {until}: give a finite time no earlier than the sequence's end, {seq.end}."
            )
        horizons = np.array([until - seq.end])
        [found] = futures.sample_futures(
            self, histories, horizons, num_samples, seed=seed, method=method, max_events=max_events
        )
        bounds = np.searchsorted(found.sample, np.arange(1, num_samples))
        times = np.split(np.clip(seq.end + found.wait, np.nextafter(seq.end, np.inf), until), bounds)
        marks = np.split(np.array(self.marks, object)[found.mark], bounds)
        samples = Samples(EventSequence(*events, until, seq.end) for events in zip(times, marks, strict=True))
        samples.proposals, samples.redrawn = found.proposals, found.redraws
        if found.redraws > NOTABLE_REDRAWS * num_samples:
            warnings.warn(
                f"{found.redraws} of {num_samples} paths were redrawn, which favours quiet ones.",
                stacklevel=2,
            )
        return samples

    def embed(self, references: References) -> Float[np.ndarray, " latent"]:
        """A vector for the user with these references: the posterior mean of z."""
        self.require_encoder()
        histories = Histories.of([EventSequence([], [], 0.0)], [references])
        return queries.for_each(queries.posterior_mean, self, histories)[0]

    def require_encoder(self) -> None:
        if not self.model.personalised:
            raise InputError(
                "This run has no encoder, so it has no user vectors: train with model.encoder pooled."
            )


def load(folder: str | os.PathLike[str]) -> Run:
    """Open a run folder, with the parameters of its best epoch so far."""
    folder = Path(folder)
    run, _ = run_folder.read_manifest(folder)
    params, history = run_folder.read_params(folder, run.model), run_folder.read_history(folder)
    return Run(**vars(replace(run, params=params, history=history)))
