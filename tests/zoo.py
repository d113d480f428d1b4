"""A tiny model for each decoder, trained on Hawkes data. Tests share its shapes, and so its compilations."""

import atexit
import functools
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from textbook import simulate_hawkes

import tpp_jax
from tpp_jax import EventSequence, functional
from tpp_jax.events.batching.references import references_of

ENCODER_OF = {
    "stream": "none",
    "hazard": "pooled",
    "nhp": "mixture",
    "rmtpp": "none",
    "lognormal": "mixture",
    "ssm": "pooled",
    "thp": "none",
    "attnhp": "none",
    "hawkes": "none",
}
SLOW = ("lognormal", "ssm", "attnhp")  # to train; the saved runs and `test_every_pair` still check them
SIZES = {
    **{"hidden_size": 12, "mark_size": 4, "time_size": 6, "encoder_size": 6, "latent_size": 3},
    **{"components": 4, "knots": 16, "state_size": 6, "context": 5},
}
TRAINING = {
    "epochs": 12,
    "batch_size": 32,
    "learning_rate": 0.02,
    "warmup_steps": 10,
    "shards": 1,
    "progress": False,
}
ROWS = 16

THREE = EventSequence([0.3, 0.45, 1.7], ["0", "1", "0"], 2.5)
REFERENCES = [
    EventSequence([0.1, 0.2, 3.0], ["1", "1", "0"], 4.0),
    EventSequence([], [], 4.0),
    EventSequence([1.0, 2.5], ["unseen", "1"], 4.0),
]


def marks_of(decoder):
    return [pytest.mark.xdist_group(decoder), *[pytest.mark.slow] * (decoder in SLOW)]


def over(*decoders):
    """Run a test on these decoders, each in the worker that has trained it."""
    return pytest.mark.parametrize("decoder", [pytest.param(name, marks=marks_of(name)) for name in decoders])


every_decoder = over(*ENCODER_OF)


def as_rows(paths_by_user):
    """Each path ends at its last event. Paths of one length pack into one shape."""
    return [
        {"user": user, "T": times[-1], "times": times.tolist(), "marks": marks.tolist()}
        for user, paths in enumerate(paths_by_user)
        for times, marks in paths
    ]


def as_data(paths_by_user):
    return tpp_jax.load_events(pd.DataFrame(as_rows(paths_by_user)))


def hawkes_paths():
    rng = np.random.default_rng(0)
    return [[simulate_hawkes(rng, 12) for _ in range(4)] for _ in range(200)]


@functools.cache
def hawkes_data():
    return as_data(hawkes_paths())


def histories(data, index):
    """The sequences at `index`, and the references of each."""
    table = references_of(data, index)
    return [data.sequences[n] for n in index], [[data.sequences[n] for n in row[row >= 0]] for row in table]


@functools.cache
def trained(decoder):
    """The run as it loads from its folder."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    model = SIZES | {"decoder": decoder, "encoder": ENCODER_OF[decoder]}
    tpp_jax.fit(hawkes_data(), out=folder / "run", model=model, train=TRAINING)
    return tpp_jax.load(folder / "run")


@functools.cache
def perturbed(decoder):
    """The trained run with noise on every parameter, so that none is zero or has a special value."""
    run, rng = trained(decoder), np.random.default_rng(1)
    params = {
        name: (np.asarray(value) + 0.2 * rng.normal(size=value.shape)).astype(np.float32)
        for name, value in sorted(run.params.items())
    }
    return replace(run, params=jax.device_put(params))


def log_likelihoods(run, sequences, references=None):
    """With z at its posterior mean, in batches of one size."""
    references = [REFERENCES] * len(sequences) if references is None else references
    batches = np.resize(np.arange(len(sequences)), (-(-len(sequences) // ROWS), ROWS))
    found = [
        run.log_likelihood([sequences[n] for n in b], [references[n] for n in b], draws=0) for b in batches
    ]
    return np.concatenate(found)[: len(sequences)]


@functools.partial(jax.jit, static_argnums=0)
def value_and_gradient(model, params, examples):
    """Of the summed log-likelihood of a batch, with one draw of z."""
    keys = jax.random.split(jax.random.key(0), len(examples.references))

    def total(params):
        return jax.vmap(functools.partial(functional.log_likelihood, model, params, draws=1))(
            examples, keys
        ).sum()

    return jax.value_and_grad(total)(params)


def dense_grid(start, stop, points=2000):
    """The middles and the edges of cells that grow geometrically from `start`."""
    edges = start + (stop - start) * np.append(0, np.geomspace(1e-7, 1, points))
    return (edges[1:] + edges[:-1]) / 2, edges


def with_junk_padding(examples):
    def spoil(slots):
        junk = {"gap": np.nan, "skip": np.inf, "mark": 10**6, "event": True, "scored": True, "first": False}
        fields = {name: getattr(slots, name).copy() for name in junk}
        for name, value in junk.items():
            fields[name][slots.sequence < 0] = value
        return slots._replace(**fields)

    return examples._replace(slots=spoil(examples.slots), reference_slots=spoil(examples.reference_slots))
