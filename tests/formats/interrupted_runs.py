"""Tiny runs that were stopped in the middle of an epoch. As a script, it saves those that are missing.

`FORMAT/NAME` is a run folder with its checkpoint, the states of its users at `CUTOFF`, and `later.json`: what
the release that wrote it gave after updating those states, and after finishing the training. None of it ever
changes.
"""

import json
import shutil
import signal
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import tqdm
from saved_runs import HERE, SIZES

import tpp_jax
from tpp_jax import tables

CUTOFF = "2024-04-05"
TRAINING = dict(epochs=2, batch_size=4, learning_rate=0.05, warmup_steps=1, progress=False)

# For each format, the data settings and the model settings of each run.
RUNS = {
    2: {
        "stream-baskets": ({"baskets": True, "amount": "paid", "features": ["channel"]}, {}),
        "stream-grouped": ({"mark": "product", "amount": "paid"}, {"common_marks": 8}),
        "stream-plain": ({"final_marks": ["gone"]}, {"calendar": False, "copy": False, "layers": 1}),
        "lognormal-lstm": ({}, {"decoder": "lognormal", "encoder": "pooled", "cell": "lstm"}),
    }
}


def log():
    """Orders of one or two lines. There are so many products that the grouped run's counts are sparse."""
    line = np.arange(900)
    order = line * 2 // 3
    minutes = order * order * 37 % (30 * 1440)
    frame = pd.DataFrame(
        {
            "user": order % 50,
            "time": pd.Timestamp("2024-03-15") + pd.to_timedelta(minutes, unit="min"),
            "mark": np.array(list("abcde"))[line * line % 11 % 5],
            "product": [f"p{n * n % 601 % (5 if n % 3 else 601)}" for n in line],
            "paid": (line % 13 - 1) * 2.5,
            "channel": np.where(order % 3, "web", "shop"),
        }
    )
    frame.loc[frame[frame["user"] < 5].groupby("user")["time"].idxmax(), "mark"] = "gone"
    return frame


def train(version, name, folder):
    data_settings, model_settings = RUNS[version][name]
    data = tpp_jax.load_events(log(), window="7d", timezone="America/New_York", **data_settings)
    return tpp_jax.fit(data, out=folder, model=SIZES | model_settings, train=TRAINING)


def after_update(run, states):
    """Scores of the events from the cutoff on, and predictions once the states have read them."""
    later = log()[log()["time"] >= CUTOFF]
    scores = tables.score(run, later, states=states, by="event")
    updated = states.update(later)
    predictions = tables.predict(run, updated, "2d")
    answers = {name: scores[name] for name in scores if name.endswith("surprise")}
    answers |= {name: predictions[name] for name in predictions if name.endswith(("prob", "amount"))}
    answers["vector"] = tables.embed(run, updated)["z_0"]
    return {name: np.round(column.to_numpy(float), 6).tolist() for name, column in answers.items()}


def after_training(run):
    keys = ("train_ll_per_event", "validation_ll_per_event")
    return {key: [record[key] for record in run.history] for key in keys}


def train_until_interrupted(version, name, folder):
    """Press Ctrl-C two steps into the second epoch."""

    def update(bar, steps=1):
        if (folder / "params.npz").exists():
            update.steps += steps
            if update.steps == 2:
                signal.raise_signal(signal.SIGINT)

    update.steps = 0
    with mock.patch.object(tqdm.tqdm, "update", update):
        try:
            train(version, name, folder)
        except KeyboardInterrupt:
            return
    raise AssertionError("The training was not interrupted.")


if __name__ == "__main__":
    version = max(RUNS)
    for name in RUNS[version]:
        folder = HERE / str(version) / name
        if folder.exists():
            continue
        train_until_interrupted(version, name, folder)
        (folder / ".lock").unlink()
        for marker in folder.rglob("commit_success.txt"):
            marker.write_text("")  # Orbax writes the absolute path there
        run = tpp_jax.load(folder)
        states = run.track(log(), now=CUTOFF)
        states.save(folder / "cutoff.states")
        with tempfile.TemporaryDirectory() as scratch:
            finished = train(version, name, shutil.copytree(folder, Path(scratch, "run")))
        later = {"update": after_update(run, states), "training": after_training(finished)}
        (folder / "later.json").write_text(json.dumps(later) + "\n")
