"""tpp_jax beside EasyTPP, on the same sequences, with 64 hidden units and batches of 64.

pip install ".[benchmark]" && python benchmarks/peer.py --data DATA

Without --data, the rows that need Taxi are left out.
"""

import argparse
import functools
import statistics
import tempfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow
from easytpp_side import Peer
from measure import load, median_seconds, print_table

import tpp_jax
from tpp_jax import functional
from tpp_jax.events.dataset import EventData
from tpp_jax.hardware.cores import map_on_cores, thread_count
from tpp_jax.process.base import take

RATE = 3e-3  # Adam's, on both sides
TIMED_EVENTS = 1_000_000  # our epochs are short, so we time as many as hold these
HISTORIES = 64  # that are continued
SEEN = 21  # events in each
CONTINUED = 20  # events that are added to each


def flights_for_both(marks: int | None = None, most_sequences: int | None = None) -> EventData:
    """Windows of 3 events or more under EasyTPP's convention, with the rarest marks merged if asked."""
    data = load("flights", min_events=3)
    rank = np.argsort(np.argsort(-np.bincount(data.sequences.marks))).clip(max=(marks or 10**6) - 1)

    def table(split: str) -> pyarrow.Table:
        parts = [data.sequences.event_index(np.array([n])) for n in data.indices(split)[:most_sequences]]
        gaps = [np.append(0, data.sequences.gaps[part[1:]]) for part in parts]
        columns = {"time_since_last_event": gaps, "time_since_start": list(map(np.cumsum, gaps))}
        return pyarrow.table(columns | {"type_event": [rank[data.sequences.marks[part]] for part in parts]})

    return tpp_jax.load_events(table("train"), validation_path=table("validation"), test_path=table("test"))


def plain(decoder: str) -> dict:
    """The same network as the peer's, whose RMTPP is a plain recurrent cell that reads time as one number."""
    attention = {"time_size": 16}
    own = {"rmtpp": {"cell": "plain", "time_embedding": "scalar"}, "thp": attention, "attnhp": attention}
    return {"decoder": decoder, "encoder": "none", "mark_size": 64} | own.get(decoder, {})


def training(name: str, decoder: str, data: EventData, repeats: int) -> list[str]:
    index = data.indices("train")
    events = (data.sequences.lengths(index) - 1).sum()
    peer = Peer(decoder, data, RATE)
    loader = peer.loader(index, shuffle=True)
    their_epoch = median_seconds(lambda: peer.train_epoch(loader), repeats)

    def ours(**train: Any) -> tuple[float, float]:
        """The median epoch of a call of `fit`, and what the first one takes beyond that."""
        epochs = 1 + max(repeats, TIMED_EVENTS // events // train.get("points", 1))
        train |= {"learning_rate": RATE, "epochs": epochs, "patience": epochs, "progress": False}
        with tempfile.TemporaryDirectory() as folder:
            history = tpp_jax.fit(data, out=folder, model=plain(decoder), train=train).history
        epoch = statistics.median(record["seconds"] for record in history[1:])
        return epoch, history[0]["seconds"] - epoch

    epoch, compiling = ours()
    at_equal_points, _ = ours(integrator="stratified", points=20)
    run = tpp_jax.fit(
        data, model=plain(decoder), train={"learning_rate": RATE, "epochs": repeats, "progress": False}
    )
    our_score = tpp_jax.evaluate(run, data)["likelihood"]["ll_per_event"]
    their_score = peer.log_likelihood(data.indices("test"), points=200)
    rates = [f"{events / their_epoch:,.0f}", f"{events / epoch:,.0f}", f"{their_epoch / epoch:.1f}"]
    scores = [str(repeats), f"{their_score:.3f}", f"{our_score:.3f}"]
    return [name, *rates, f"{their_epoch / at_equal_points:.1f}", f"{compiling:.0f} s", *scores]


def inference(repeats: int) -> Iterator[list[str]]:
    """After one epoch on 1,000 flight windows with 15 marks. The peer thins with its default settings."""
    data = flights_for_both(marks=15, most_sequences=1000)
    run = tpp_jax.fit(data, model=plain("nhp"), train={"learning_rate": RATE, "epochs": 1, "progress": False})
    peer = Peer("nhp", data, RATE, thinning={"num_step_gen": CONTINUED})
    peer.train_epoch(peer.loader(data.indices("train"), shuffle=True))
    test = data.indices("test")

    def row(name: str, count: int, theirs: Callable[[], Any], ours: Callable[[], Any]) -> list[str]:
        """Where `ours` gives a whole number, that is its own count of events."""
        our_count = found if isinstance(found := ours(), int) else count
        their_rate = count / median_seconds(theirs, repeats)
        our_rate = our_count / median_seconds(ours, repeats)
        return [name, f"{their_rate:,.0f}", f"{our_rate:,.0f}", f"{our_rate / their_rate:.1f}"]

    def prefix(sequence: tpp_jax.EventSequence, events: int) -> tpp_jax.EventSequence:
        return tpp_jax.EventSequence(
            sequence.times[:events], sequence.marks[:events], sequence.times[events - 1]
        )

    prefixes = [
        prefix(data.sequences[n], seen) for n in test for seen in range(1, len(data.sequences[n].times))
    ]
    predict = functools.partial(peer.predict, test), lambda: run.predict(prefixes, horizon=1e3).mean_time
    yield row("The next event after every event, `Run.predict`", len(prefixes), *predict)

    # The peer loops over the lengths in a batch and needs over 20 events, so 21 each is its best case.
    chosen = np.flatnonzero(np.diff(data.sequences.offsets) >= SEEN)[:HISTORIES]
    histories = [prefix(data.sequences[n], SEEN) for n in chosen]
    examples = run.to_arrays(histories)
    sample = functools.partial(functional.sample, run.model, run.params, horizon=1e4, max_events=CONTINUED)
    keys = jax.random.split(jax.random.key(0), HISTORIES)
    shares = [take((examples, keys), rows) for rows in np.array_split(np.arange(HISTORIES), thread_count())]
    compiled = jax.jit(jax.vmap(sample))

    def ours() -> list[Any]:
        return list(map_on_cores(compiled, shares))

    theirs = functools.partial(peer.continue_histories, chosen, SEEN)
    yield row("Continuing histories, `functional.sample`", HISTORIES * CONTINUED, theirs, ours)
    assert all((paths.count == CONTINUED).all() for paths in ours())

    # This call takes an end, which is set to give about as many events.
    horizon = float(np.median(np.concatenate([paths.waits.sum(1) for paths in ours()])))
    ends = [seen.end + horizon for seen in histories]

    def sampled_events(samples: int) -> int:
        futures = run.sample(histories, ends, num_samples=samples)
        return sum(len(future.times) for each in futures for future in each)

    for samples in (1, 100):
        name = f"Continuing histories, `Run.sample` with {samples} for each"
        yield row(name, HISTORIES * CONTINUED, theirs, functools.partial(sampled_events, samples))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="A folder that holds taxi/.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="Only the rows whose name holds this text.")
    arguments = parser.parse_args()
    sets = {"flights": flights_for_both()} | (
        {"Taxi": load("taxi", arguments.data)} if arguments.data else {}
    )
    jobs = [
        ("nhp", "Taxi"),
        ("nhp", "flights"),
        ("rmtpp", "flights"),
        *product(("ssm", "thp", "attnhp"), ["Taxi"]),
    ]
    header = ["Training", "EasyTPP, events/s", "tpp_jax, events/s", "Ratio", "At 20 points", "Compiling"]
    print_table(
        [*header, "Epochs", "EasyTPP, test nats", "tpp_jax, test nats"],
        (
            training(f"{decoder}, {name}", decoder, sets[name], arguments.repeats)
            for decoder, name in jobs
            if name in sets and arguments.only in f"{decoder}, {name}"
        ),
    )
    if arguments.only in "inference":
        print_table(["Inference, NHP with 15 marks", *header[1:4]], inference(arguments.repeats))


if __name__ == "__main__":
    main()
