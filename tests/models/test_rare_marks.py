"""The stream decoder where rare marks share parameters and columns of counts."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from zoo import SIZES, TRAINING

import tpp_jax
from tpp_jax import tables
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.events import limits
from tpp_jax.events.slots import Slots
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.inference.trained import Trained
from tpp_jax.models.mark_groups import MarkGroups
from tpp_jax.models.mark_laws import shared_counts
from tpp_jax.process.base import take, unroll
from tpp_jax.process.filtering import filter_slots
from tpp_jax.process.likelihood import Likelihood
from tpp_jax.runs import continuing

pytestmark = pytest.mark.xdist_group("rare marks")

MARKS, COMMON, KEY = 18, 4, jax.random.key(0)
MODEL = tpp_jax.Model(
    tpp_jax.ModelConfig(decoder="stream", mark_law="grouped", common_marks=COMMON, **SIZES), MARKS
)


@pytest.fixture(autouse=True)
def few_columns(monkeypatch):
    monkeypatch.setattr(shared_counts, "COLUMNS", 5)


def random_params(model):
    rng = np.random.default_rng(0)
    return {name: np.float32(0.4 * rng.normal(size=shape)) for name, shape in model.shapes.items()}


@pytest.mark.parametrize("rare", [1, 2, 3, 4, 5050, 5051, limits.MAX_MARKS])
def test_groups_hold_one_two_three_marks_and_so_on(rare):
    groups = MarkGroups(COMMON + rare + 1, COMMON)
    group, place = (values[:rare] for values in np.tril_indices(groups.count))
    assert len(group) == rare and group[-1] == groups.count - 1
    np.testing.assert_array_equal(jax.jit(groups.locate)(COMMON + np.arange(rare)), (group, place))
    entries = [*range(COMMON), *(COMMON + group), groups.entries - 1]
    np.testing.assert_array_equal(jax.jit(groups.entry)(np.arange(groups.num_marks)), entries)


@functools.cache
def stepped():
    """Rows of streams with quiet slots, which go on from other streams; and each slot's state."""
    rng, shape = np.random.default_rng(0), (120, 3)
    gap, event, first = (
        np.float32(rng.exponential(size=shape)),
        rng.random(shape) < 0.8,
        rng.random(shape) < 0.04,
    )
    mark = np.int32(rng.integers(MARKS, size=shape) * event)
    slots = Slots(gap, 0 * gap, mark, event, event, first, np.int32(np.cumsum(first, 0) % 3))

    @jax.jit
    def run(params, slots):
        network = MODEL.bind(params)
        decoder, fresh = network.decoder, take(take(network.fresh_state(), None), np.zeros(3, int))
        carry = unroll(decoder, fresh, fresh, slots, lambda *_: None)[0]
        initial = take(carry, np.array([1, 2, 0]))
        last, states = unroll(decoder, carry, initial, slots, lambda states, _: states)
        every = jax.vmap(jax.vmap(decoder.log_intensities))(states, slots.gap)
        return last, every, filter_slots(decoder, initial, slots, KEY, Likelihood(), carry)

    return slots, *jax.device_get(run(random_params(MODEL), slots))


def test_a_scan_gives_each_event_its_share_of_chances_that_add_up_to_one():
    slots, last, every, (scanned, scores) = stepped()
    close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)
    close(scores.log_intensity, np.take_along_axis(every, slots.mark[..., None], 2)[..., 0] * slots.event)
    close(scores.log_total, np.logaddexp.reduce(every, 2) * slots.event)
    jax.tree.map(close, scanned, last)
    assert last.marks.owners.any()


def test_marks_are_drawn_by_their_chances():
    @jax.jit
    def drawn(params, states):
        decoder, keys, gap = MODEL.bind(params).decoder, jax.random.split(KEY, 20_000), jnp.ones(())
        marks = jax.vmap(decoder.draw_mark, (None, None, 0))(take(states, 0), gap, keys)
        return marks, jax.nn.softmax(jax.vmap(decoder.log_intensities, (0, None))(states, gap))

    params = random_params(MODEL) | {"decoder.mark_law.mixture.gates.bias": np.full(9, -5, np.float32)}
    marks, chances = jax.device_get(drawn(params, stepped()[1]))
    seen = np.bincount(marks, minlength=MARKS)
    own, other = (stats.chisquare(seen, len(marks) * p / p.sum()).pvalue for p in np.float64(chances[:2]))
    assert own > 0.01 and other < 1e-6


@pytest.mark.slow
def test_a_run_learns_which_rare_mark_follows_which_and_keeps_states(tmp_path):
    rng, users, length = np.random.default_rng(0), 300, 12
    # Each mark is followed by the next of its ring of three, so copying alone cannot tell which comes.
    marks = 3 * rng.integers(8, size=(users, 1)) + (rng.integers(3, size=(users, 1)) + np.arange(length)) % 3
    times = np.cumsum(rng.exponential(size=marks.shape), 1)
    log = pd.DataFrame(
        {"user": np.repeat(range(users), length), "time": times.ravel(), "mark": marks.ravel()}
    )
    data = tpp_jax.load_events(log.assign(paid=1.0 + log["mark"]), window=10, amount="paid")
    model = SIZES | {"common_marks": COMMON, "hidden_size": 24, "mark_size": 8, "time_law": "steps"}
    model["mark_law"] = "grouped"
    tpp_jax.fit(data, out=tmp_path / "run", model=model, train=TRAINING | {"epochs": 14})
    run = tpp_jax.load(tmp_path / "run")
    training = data.mark_counts(data.split == 0)[
        [data.sequences.labels.index(mark) for mark in run.marks[:-1]]
    ]
    assert (np.diff(training) <= 0).all() and run.params["decoder.mark_law.logits.bias"].shape == (
        COMMON + 6 + 1,
    )

    run.track(data).save(tmp_path / "users.states")
    found = tables.predict(run, run.load_states(tmp_path / "users.states"), top=1)
    wanted = marks[found["user"].astype(int), -3]
    assert (found["mark_1"].astype(int) == wanted).mean() > 0.9
    assert np.isfinite(found["expected_amount"]).all()

    in_label_order = replace(run, vocabulary=data.vocabulary)
    assert run.marks != in_label_order.marks
    first, second = (HeldOut(each, data, "test", run.config.eval, 1) for each in (run, in_label_order))
    assert first.compares_with(second)


def test_a_run_whose_new_marks_outgrow_the_common_ones_keeps_what_it_had():
    for before, kept in ((COMMON + 1, [0, 1, 2, 3, -1]), (8, [0, 1, 2, 3, 4, 5, -1])):
        law = "grouped" if before > COMMON + 1 else "auto"
        model = replace(MODEL, num_marks=before, config=replace(MODEL.config, mark_law=law))
        params = random_params(model)
        parent = Trained(tpp_jax.Config(), model, params, Vocabulary.of(map(str, range(before - 1))))
        found = continuing.inherited(parent, MODEL, jax.tree.map(np.zeros_like, random_params(MODEL)))
        np.testing.assert_array_equal(
            found["decoder.mark_law.logits.bias"][kept], params["decoder.mark_law.logits.bias"]
        )
    np.testing.assert_array_equal(
        found["decoder.mark_law.places.bias"][:2], params["decoder.mark_law.places.bias"]
    )


def test_other_decoders_refuse_very_many_marks(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNGROUPED_MARKS", 9)
    log = pd.DataFrame(
        {"user": np.arange(400) % 20, "time": np.arange(400) ** 1.1, "mark": np.arange(400) % 11}
    )
    with pytest.raises(tpp_jax.InputError, match=r"11 marks, above the limit of 9: set data\.max_marks"):
        tpp_jax.fit(tpp_jax.load_events(log, window=100), model={"decoder": "hazard"})
