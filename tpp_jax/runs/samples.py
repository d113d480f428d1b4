"""The futures that `Run.sample` gives, as sequences in the user's own labels."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from tpp_jax.errors import InputError, require_whole
from tpp_jax.events.sequences import EventSequence
from tpp_jax.inference.histories import Histories
from tpp_jax.inference.sampling import BUFFER, Events, Owners, Sampler
from tpp_jax.inference.trained import Trained

DRAWN_SLOTS = 2**14  # z is drawn as often as it can be while scoring at most this many slots of a history
NOTABLE_REDRAWS = 0.02  # there is a warning if a larger share of the paths were redrawn


class Samples(list[EventSequence]):
    """Sampled futures, with the sampler's `proposals` and the number of paths `redrawn` by `checked`."""

    proposals: int = 0
    redrawn: int = 0


def ends_of_futures(sequences: Sequence[EventSequence], until: Any) -> Float[np.ndarray, " sequences"]:
    if np.shape(until) not in ((), (len(sequences),)):
        raise InputError(f"`until` has {np.size(until)} times: give one, or {len(sequences)}.")
    ends = np.broadcast_to(np.asarray(until, float), len(sequences))
    for sequence, end in zip(sequences, ends, strict=True):
        if not sequence.end <= end < np.inf:
            raise InputError(
                f"`until` is {end}: give a finite time no earlier than the sequence's end, {sequence.end}."
            )
    return ends


def sample_futures(
    run: Trained,
    sequences: Sequence[EventSequence],
    histories: Histories,
    ends: Float[np.ndarray, " sequences"],
    num_samples: int,
    seed: int,
    method: str,
    max_events: int,
) -> list[Samples]:
    require_whole("seed", seed, 0)
    require_whole("max_events", max_events, 1)
    starts = np.array([sequence.end for sequence in sequences])
    sampler = Sampler(run, method, final=run.model.final_marks, buffer=BUFFER)
    owners = Owners.numbered(len(sequences), seed, max_events)
    draws = DRAWN_SLOTS // (max(map(len, sequences), default=0) + 1)
    blocks = list(sampler.after(histories, ends - starts, owners, num_samples, draws))

    events = Events.merged([block.events for block in blocks])
    history, paths = events.path // num_samples, len(sequences) * num_samples
    times = np.clip(starts[history] + events.wait, np.nextafter(starts, np.inf)[history], ends[history])
    labels = np.array(run.marks, object)[events.mark]
    futures = zip(events.split(times, paths), events.split(labels, paths), strict=True)
    proposals = np.concatenate([block.proposals for block in blocks]).reshape(-1, num_samples).sum(1)
    redrawn = np.concatenate([block.redrawn for block in blocks]).reshape(-1, num_samples).sum(1)
    if redrawn.sum() > NOTABLE_REDRAWS * paths:
        warnings.warn(
            f"{redrawn.sum()} of {paths} paths were redrawn, which favours quiet ones.", stacklevel=3
        )

    by_history = []
    for number, (sequence, end) in enumerate(zip(sequences, ends.tolist(), strict=True)):
        samples = Samples(
            EventSequence(*next(futures), end, sequence.end, sequence.origin) for _ in range(num_samples)
        )
        samples.proposals, samples.redrawn = int(proposals[number]), int(redrawn[number])
        by_history.append(samples)
    return by_history
