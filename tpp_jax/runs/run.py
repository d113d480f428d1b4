"""A trained model, in the user's own labels and units."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from tpp_jax.config import Config, ModelConfig
from tpp_jax.errors import InputError, require_whole
from tpp_jax.events.batching.examples import to_examples
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.dataset import EventData
from tpp_jax.events.features import UNKNOWN
from tpp_jax.events.sequences import EventSequence
from tpp_jax.events.slots import Example, Instant
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.inference import tracking
from tpp_jax.inference.encoding import Draws
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.intensities import intensities
from tpp_jax.inference.policies import policy_of
from tpp_jax.inference.prediction import Prediction, predict
from tpp_jax.inference.sampling import MAX_EVENTS
from tpp_jax.inference.trained import Trained
from tpp_jax.io.files import local_path, with_home
from tpp_jax.models.model import Model, Params
from tpp_jax.models.unused import warn_of_unused_settings
from tpp_jax.process.likelihood import AnyIntegrator
from tpp_jax.runs import folder as run_folder
from tpp_jax.runs.loaded_data import ready_for
from tpp_jax.runs.preparing import untrained, with_data
from tpp_jax.runs.samples import ends_of_futures, sample_futures
from tpp_jax.runs.states import States, load_states
from tpp_jax.runs.tracked import Tracked

References = Sequence[EventSequence]  # any number of the user's earlier sequences, oldest first


class Run(Trained):
    """What `fit` and `load` return. Clock times are in days, and other numbers in the file's own unit."""

    @classmethod
    def untrained(
        cls,
        config: ModelConfig,
        marks: Iterable[Any] | EventData = (),
        seed: int = 0,
        *,
        data: EventData | None = None,
    ) -> "Run":
        """A run with fresh parameters, for a training loop of your own.

        Args:
            config: The network's settings.
            marks: The labels, or in their place the `data`. With only labels, the model expects gaps of about
                1.
            seed: Seeds the parameters.
            data: From `load_events`. The run then has its marks, clock, calendar and scales, as under `fit`.

        Returns:
            The run. `with_params` gives it trained parameters.

        Examples:
            >>> fresh = tpp_jax.Run.untrained(tpp_jax.ModelConfig(**MODEL), data=data)
            >>> fresh.model == run.model
            True
        """
        if isinstance(marks, EventData):
            data, marks = marks, ()
        labels = [str(mark) for mark in marks]
        key = jax.random.key(seed)
        if data is not None:
            if labels:
                raise InputError("`data` brings its own marks: leave `marks` out.")
            run, _, statistics = untrained(data, with_data(Config(model=config), data))
            warn_of_unused_settings(run.model)
            params = run.model.init(key, statistics.mark_shares.astype(np.float32))
            return cls(**vars(replace(run, params=params)))
        if not labels or len(set(labels)) < len(labels):
            raise InputError("`marks` is empty or repeats a label: give each label once.")
        vocabulary = Vocabulary.of(labels)
        model = Model(config, len(vocabulary))
        warn_of_unused_settings(model)
        return cls(Config(model=model.config), model, model.init(key), vocabulary)

    def with_params(self, params: Params) -> "Run":
        """This run with other parameters.

        Args:
            params: Finite arrays with the names and shapes of `run.params`.

        Returns:
            A new run, which has no folder and no history of epochs. This one is unchanged.

        Examples:
            >>> run.with_params(jax.tree.map(lambda value: value / 2, run.params)).history
            []
        """
        wanted = self.model.shapes
        params = params if isinstance(params, Mapping) else {}
        given = {name: np.shape(value) for name, value in params.items()}
        for name in sorted(wanted.keys() | given.keys()):
            if given.get(name) != wanted.get(name):
                raise InputError(
                    f"The model's parameter {name} has the shape {wanted.get(name)}, and this one "
                    f"{given.get(name)}: give a dict like `run.params`."
                )
            if not np.isfinite(params[name]).all():
                raise InputError(f"The parameter {name} is not finite: train with a lower learning rate.")
        # They are copied, because the caller's training loop may donate its arrays to the next step.
        copies = {name: np.array(value, np.float32) for name, value in params.items()}
        return replace(self, params=jax.device_put(copies), history=[], folder=None)

    def batches(
        self, data: EventData, batch_size: int = 64, *, split: str = "train", seed: int | None = 0
    ) -> Iterator[Example]:
        """One pass over a split, as arrays for `tpp_jax.functional`.

        For a windowed model an example is a sequence with its references. For a stream it is a user's whole
        life, in which what precedes the split is conditioned on.

        Args:
            data: From `load_events`.
            batch_size: Examples in a batch. One batch may hold fewer.
            split: `train`, `validation` or `test`.
            seed: Shuffles the examples, and puts those of like length together. `None` keeps the data's
                order.

        Returns:
            Batches with a leading axis over the examples. Their lengths are powers of two, so that few shapes
            are compiled. `batch.slots.scored.sum()` counts a batch's scored events.

        Examples:
            >>> [len(batch.slots.gap) for batch in run.batches(data, 10, split="validation", seed=None)]
            [10, 6]
        """
        require_whole("batch_size", batch_size, 1)
        run, data = ready_for(self, data)
        columns = run.vocabulary.columns(data.sequences.labels)
        rng = None if seed is None else np.random.default_rng(seed)
        return policy_of(run).examples(
            data, data.indices(split), columns, batch_size, rng, run.model.timed, run.model.codebook
        )

    def to_arrays(
        self, sequences: Sequence[EventSequence], references: Sequence[References] | None = None
    ) -> Example:
        """Sequences as arrays for `tpp_jax.functional`.

        Args:
            sequences: In the run's own labels and unit.
            references: For each sequence, a list of its user's earlier sequences, oldest first.

        Returns:
            Padded arrays, with a leading axis over the sequences.

        Examples:
            >>> run.to_arrays([seq, seq]).slots.gap.shape
            (2, 16)
        """
        found = self._histories(sequences, references)
        columns = self.vocabulary.columns(found.sequences.labels)
        return to_examples(
            found.sequences, columns, found.index, found.references, self.model.timed, self.model.codebook
        )

    def instant(self, time: Any) -> Instant:
        """A moment as the `clock` that `tpp_jax.functional` takes.

        Args:
            time: A date, or a time as the log writes it.

        Returns:
            Whole minutes since 1970, and a fraction of the next.

        Examples:
            >>> int(run.instant("1970-01-02T00:00Z").minute)
            1440
        """
        days = self.clock.instant(time)
        return Instant.of(days if self.clock.dated else np.nan)

    def features(self, values: Mapping[str, Any]) -> Float[np.ndarray, " features"]:
        """An event's features and its user's, as `functional.update` takes them.

        Args:
            values: By column. `None` is a missing value, and a column that is left out is unknown.

        Returns:
            A number for each feature that the run reads.

        Examples:
            >>> by_channel = tpp_jax.load_events(log.assign(channel=log["user"] % 2), features=["channel"])
            >>> reader = tpp_jax.Run.untrained(tpp_jax.ModelConfig(layers=1), data=by_channel)
            >>> reader.features({"channel": 1}).shape
            (1,)
        """
        codebook = self.model.codebook or Codebook()
        features = codebook.features + codebook.user_features
        if unknown := set(values) - {feature.name for feature in features}:
            names = ", ".join(repr(feature.name) for feature in features) or "none"
            raise InputError(f"The run has no feature {min(unknown)!r}: it reads {names}.")
        places = [each.place_of(values[each.name]) if each.name in values else UNKNOWN for each in features]
        return np.array(places, np.float32)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a run folder for `tpp_jax.load` and the command line.

        Args:
            folder: It must be new or empty, or hold this same run.

        Examples:
            >>> run.save("runs/copy")
        """
        run_folder.save(local_path(folder), self)

    def track(
        self, data: Any, now: Any = None, *, lateness: Any = None, allow_silence: bool = False, **reading: Any
    ) -> States:
        """Read a log into every user's state.

        Args:
            data: A file, a frame or the result of `load_events`.
            now: By default the end of the log. Events from then on are ignored.
            lateness: A duration such as `"3d"`. `update` then takes rows that are up to so much older than
                the states' `now`, and counts those that it has already had once.
            allow_silence: Accept a span at the end in which nobody has an event, although many were expected.
            **reading: Settings such as `separator=";"`, where the file differs from the training one.

        Returns:
            The states at `now`, which the tables take in place of the log.

        Examples:
            >>> run.track(log, now="2024-02-01")
            States(20 users, now=2024-02-01 00:00:00)
        """
        return States(Tracked.of(self, data, now, reading, lateness, allow_silence))

    def load_states(self, path: str | os.PathLike[str]) -> States:
        """Open saved states.

        Args:
            path: A file that `States.save` wrote with this run.

        Returns:
            The states as they were.

        Examples:
            >>> states.save("users.states")
            >>> run.load_states("users.states").now == states.now
            True
        """
        return load_states(self, path)

    def intensity(
        self, seq: EventSequence, at: Any, references: References = ()
    ) -> Float[np.ndarray, "times marks"]:
        """The rate `λₖ(t)` of each mark k, given the events before t, with z at its posterior mean.

        Args:
            seq: The events.
            at: The times t, on the sequence's own clock. They may lie past its end.
            references: The user's earlier sequences, oldest first.

        Returns:
            Events per unit of time, with a row for each time and a column for each of `run.marks`.

        Examples:
            >>> run.intensity(seq, at=[0.5, 1.0]).shape
            (2, 3)
        """
        histories = self._histories([seq], [references])
        at = np.ravel(at).astype(np.float64)
        if not (np.isfinite(at) & (at >= 0)).all():
            raise InputError("`at` must hold finite times of 0 or more, on the sequence's own clock.")
        self._require_calendar(histories, at.max(initial=0) - seq.end)
        times = np.unique(seq.times) if self.config.data.baskets else seq.times
        events_before = np.searchsorted(times, at)
        since_last_event = at - np.append(0, times)[events_before]
        return intensities(self, histories, 0, events_before, since_last_event)

    def log_likelihood(
        self,
        sequences: Sequence[EventSequence],
        references: Sequence[References] | None = None,
        draws: int = 5,
        seed: int = 0,
        *,
        integrator: AnyIntegrator = None,
    ) -> Float[np.ndarray, " sequences"]:
        """`Σᵢ log λ_kᵢ(tᵢ) − ∫ Σₖ λₖ(t) dt` for each sequence, from its `start` to its `end`.

        Args:
            sequences: In the run's own labels and unit.
            references: For each sequence, a list of its user's earlier sequences, oldest first.
            draws: The likelihood is averaged over so many values of z. With 0, z is its posterior mean.
            seed: Seeds those draws, and a random integrator.
            integrator: One of `tpp_jax.integrators`. By default the closed form, or else quadrature.

        Returns:
            Nats for each sequence.

        Examples:
            >>> run.log_likelihood([seq]).shape
            (1,)
        """
        histories = self._histories(sequences, references)
        return tracking.log_likelihoods(self, histories, Draws(draws, seed), integrator)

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
        """The first event after each sequence's end.

        With λ the sum over the marks, `P(no event by t) = exp(−∫ λ)`, and mark k comes next with chance
        `∫ λₖ(t) P(no event by t) dt`.

        Args:
            sequences: In the run's own labels and unit.
            references: For each sequence, a list of its user's earlier sequences, oldest first.
            horizon: How far to look: a number, or a duration such as `"7d"`. By default one window.
            draws: Values of z, which are weighted by the likelihood of the sequence.
            seed: Seeds those draws.
            samples: `10_000` gives the paper's Monte Carlo estimate in place of quadrature.

        Returns:
            A prediction, whose times are on each sequence's own clock.

        Examples:
            >>> predicted = run.predict([seq], horizon="7d")
            >>> bool(2 < predicted.mean_time[0] < 9), predicted.mark_probs.shape
            (True, (1, 3))
        """
        histories = self._histories(sequences, references)
        horizon = self.model.window if horizon is None else horizon
        is_number = isinstance(horizon, int | float | np.number)
        length = float(horizon) if is_number else self.clock.duration(horizon)
        if not 0 < length < np.inf:
            raise InputError(f"The horizon is {horizon!r}: give a finite duration above 0.")
        self._require_future(histories, length)
        ends = np.array([sequence.end for sequence in sequences])
        horizons = np.full(len(ends), length)
        return predict(self, histories, ends, horizons, draws=draws, seed=seed, samples=samples)

    def sample(
        self,
        seq: EventSequence | Sequence[EventSequence],
        until: float | Sequence[float],
        references: References | Sequence[References] = (),
        num_samples: int = 100,
        seed: int = 0,
        method: str = "auto",
        *,
        max_events: int = MAX_EVENTS,
    ) -> Any:
        """Simulate what follows a sequence, or each of a list of them. A list is far quicker than a loop.

        Args:
            seq: The events so far, or a list of such histories.
            until: Where the futures end, on the sequence's own clock. For a list, one time or one for each.
            references: The user's earlier sequences, oldest first. For a list, such a list for each.
            num_samples: How many futures of each history.
            seed: Seeds them.
            method: `bound`, `direct`, `checked`, or `auto` for the best that the decoder has.
            max_events: A future with more events than this raises `NumericalError`.

        Returns:
            A list of sequences from `seq.end` to `until`, each holding only its new events. For a list of
            histories, such a list for each.

        Examples:
            >>> futures = run.sample(seq, until=7.0, num_samples=10)
            >>> len(futures), futures[0].start, futures[0].end
            (10, 2.0, 7.0)
            >>> [len(futures) for futures in run.sample([seq, seq], until=[7.0, 3.0], num_samples=10)]
            [10, 10]
        """
        earlier: Any = references
        if isinstance(seq, EventSequence):
            return self.sample([seq], until, [earlier], num_samples, seed, method, max_events=max_events)[0]
        histories = self._histories(seq, earlier or None)
        ends = ends_of_futures(seq, until)
        self._require_future(histories, ends - [each.end for each in seq])
        return sample_futures(self, seq, histories, ends, num_samples, seed, method, max_events)

    def embed(self, references: References) -> Float[np.ndarray, " latent"]:
        """A vector for one user.

        Args:
            references: The user's earlier sequences, oldest first.

        Returns:
            The posterior mean of z, or the summary of a stream's state. It is `model.latent_size` wide.

        Examples:
            >>> run.embed([seq]).shape
            (4,)
        """
        return tracking.embed(self, self._histories([EventSequence([], [], 0.0)], [references]))[0]

    def _histories(
        self, sequences: Sequence[EventSequence], references: Sequence[References] | None
    ) -> Histories:
        clock = self.clock if self.model.timed else None
        found = Histories.of(sequences, references, clock, self.config.data.baskets)
        self._require_calendar(found, 0.0)
        return replace(found, sequences=replace(found.sequences, final_marks=self.config.data.final_marks))

    def _require_calendar(self, histories: Histories, ahead: Float[np.ndarray, " #n"] | float) -> None:
        """The calendar must reach `ahead` past the end of every sequence whose origin is known."""
        pool, index = histories.sequences, histories.index
        if pool.origin is not None and len(index):
            latest = np.fmax.reduce(pool.origin[index] + pool.durations(index) + ahead)
            self.model.require_calendar_until(latest)

    def _require_future(self, histories: Histories, horizon: Float[np.ndarray, " #n"] | float) -> None:
        self._require_calendar(histories, horizon)
        if (closed := histories.sequences.closed(histories.index)).any():
            raise InputError(
                f"Sequence {closed.argmax()} ends in a final mark, so nothing follows: leave it out."
            )


def load(folder: str | os.PathLike[str]) -> Run:
    """Open a run folder.

    Args:
        folder: One that `fit`, `run.save` or `tpp-jax train` wrote, in any release.

    Returns:
        The run, with the parameters of its best epoch so far.

    Examples:
        >>> run.save("runs/copy")
        >>> tpp_jax.load("runs/copy").marks == run.marks
        True
    """
    folder = with_home(folder)
    run, _ = run_folder.read_manifest(folder)
    params = run_folder.read_params(folder, run.model)
    history = run_folder.read_history(folder)
    return Run(**vars(replace(run, params=params, history=history)))
