"""tpp_jax beside EasyTPP, on the same sequences, with 64 hidden units and batches of 64.

pip install ".[benchmark]" && python benchmarks/peer.py --data DATA

Without --data, the rows that need Taxi are left out.
"""

import argparse
import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyarrow
from easytpp_side import Peer
from measure import load, median_seconds, print_table, seconds, trainer_for

import tpp_jax
from tpp_jax import functional
from tpp_jax.data.events import EventData
from tpp_jax.evaluation.tasks.predictions import predict_every_event
from tpp_jax.hardware.cores import map_on_cores, thread_count
from tpp_jax.process.base import take
from tpp_jax.training.loop import Trainer

RATE = 3e-3  # Adam's, on both sides
BLOCK_SECONDS = 5.0  # so we save three times as often as by default
HISTORIES, SEEN, CONTINUED = 64, 21, 20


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
    return {
        "decoder": decoder,
        "encoder": "none",
        "mark_size": 64,
        "cell": "plain",
        "time_embedding": "scalar",
    }


def our_epoch(trainer: Trainer) -> float:
    """Seconds an epoch over a block of them, with batching, validation and one checkpoint."""
    start, epochs = time.perf_counter(), 0
    while time.perf_counter() - start < BLOCK_SECONDS:
        trainer.run_epoch()
        epochs += 1
    trainer.save()
    return (time.perf_counter() - start) / epochs


def training(name: str, decoder: str, data: EventData, repeats: int) -> list[str]:
    index = data.indices("train")
    events = (data.sequences.lengths(index) - 1).sum()
    peer = Peer(decoder, data, RATE)
    loader = peer.loader(index, shuffle=True)
    their_epoch = median_seconds(lambda: peer.train_epoch(loader), repeats)

    def ours(**train: object) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as folder:
            trainer = trainer_for(data, plain(decoder), {"learning_rate": RATE, **train}, Path(folder))
            first = seconds(trainer.run_epoch)
            epoch = statistics.median(our_epoch(trainer) for _ in range(repeats))
            return epoch, first - epoch

    (epoch, compiling), (at_equal_points, _) = ours(), ours(integrator="stratified", points=20)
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
    lengths = data.sequences.lengths(test)

    def row(name: str, count: int, theirs: Callable[[], Any], ours: Callable[[], Any]) -> list[str]:
        first = seconds(ours)
        their_time, our_time = median_seconds(theirs, repeats), median_seconds(ours, 5 * repeats)
        rates = f"{count / their_time:,.0f}", f"{count / our_time:,.0f}", f"{their_time / our_time:.0f}"
        return [name, *rates, f"{first - our_time:.0f} s"]

    predict = functools.partial(predict_every_event, run, data)
    yield row(
        "Next event after every event", (lengths - 1).sum(), functools.partial(peer.predict, test), predict
    )

    # The peer loops over the lengths in a batch and needs over 20 events, so 21 each is its best case.
    chosen = np.flatnonzero(np.diff(data.sequences.offsets) >= SEEN)[:HISTORIES]
    whole = [data.sequences[n] for n in chosen]
    histories = [tpp_jax.EventSequence(s.times[:SEEN], s.marks[:SEEN], s.times[SEEN - 1]) for s in whole]
    examples = run.to_arrays(histories)
    sample = functools.partial(functional.sample, run.model, run.params, horizon=1e4, max_events=CONTINUED)
    keys = jax.random.split(jax.random.key(0), HISTORIES)
    shares = [take((examples, keys), rows) for rows in np.array_split(np.arange(HISTORIES), thread_count())]
    compiled = jax.jit(jax.vmap(sample))

    def ours() -> list[Any]:
        return list(map_on_cores(compiled, shares))

    name = f"Continuing {HISTORIES} histories by {CONTINUED} events"
    yield row(name, HISTORIES * CONTINUED, functools.partial(peer.continue_histories, chosen, SEEN), ours)
    assert all((paths.count == CONTINUED).all() for paths in ours())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="A folder that holds taxi/.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="Only the rows whose name holds this text.")
    arguments = parser.parse_args()
    sets = {"flights": flights_for_both()} | (
        {"Taxi": load("taxi", arguments.data)} if arguments.data else {}
    )
    jobs = [("nhp", "Taxi"), ("nhp", "flights"), ("rmtpp", "flights"), ("ssm", "Taxi")]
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
        print_table(["Inference, NHP with 15 marks", *header[1:4], "Compiling"], inference(arguments.repeats))


if __name__ == "__main__":
    main()
