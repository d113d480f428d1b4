"""The laws for large catalogues: the tied softmax, its sampled normaliser, and the law of repurchases."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import tpp_jax
from tpp_jax import Model, ModelConfig, tables
from tpp_jax.events.codebook import BasketSizes, Codebook
from tpp_jax.events.item_lists import ItemLists
from tpp_jax.events.slots import Details, Event, Slots
from tpp_jax.models.layers import tied_softmax
from tpp_jax.models.layers.noise import Dropout, draw_training_noise
from tpp_jax.models.mark_laws import repurchase, shared_counts
from tpp_jax.models.mark_laws.purchases import COUNT_FACTORS, Purchases
from tpp_jax.process.base import take, unroll
from tpp_jax.process.baskets import basket_of
from tpp_jax.process.filtering import filter_slots
from tpp_jax.process.likelihood import Likelihood
from tpp_jax.runs import continuing

pytestmark = pytest.mark.xdist_group("large catalogues")

MARKS, KEY = 21, jax.random.key(0)
SIZES = {"hidden_size": 5, "mark_size": 3, "time_size": 2, "latent_size": 2, "layers": 1, "knots": 4}
CONFIG = ModelConfig(decoder="stream", time_law="hazard", common_marks=4, **SIZES)
TIED = Model(CONFIG, MARKS)
BASKETS = Model(
    CONFIG, MARKS, codebook=Codebook(baskets=replace(BasketSizes.of(np.arange(1, 9), MARKS), remembered=6))
)
close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(shared_counts, "COLUMNS", 7)
    monkeypatch.setattr(tied_softmax, "CANDIDATES", 8)
    monkeypatch.setattr(repurchase, "SPREAD_ITEMS", 4)


def random_params(model):
    rng = np.random.default_rng(0)
    return {name: np.float32(0.3 * rng.normal(size=shape)) for name, shape in model.shapes.items()}


def as_items(held):
    return ItemLists.of(*np.nonzero(held), held.shape, width=2).padded()


def random_slots(baskets):
    rng, shape = np.random.default_rng(0), (30, 2)
    gap, event = np.float32(rng.exponential(size=shape)), rng.random(shape) < 0.8
    mark = np.int32(rng.integers(MARKS, size=shape))
    held = (rng.random((*shape, MARKS)) < 0.15) | (mark[..., None] == np.arange(MARKS))
    details = Details(items=as_items(held.reshape(-1, MARKS)).reshape(*shape, -1)) if baskets else None
    return Slots(gap, 0 * gap, mark, event, event, rng.random(shape) < 0.05, 0 * mark, details=details)


@pytest.mark.parametrize("model", [TIED, BASKETS], ids=["tied", "repurchase"])
def test_the_likelihood_is_that_of_chances_which_add_up_to_one(model, small_limits):
    """The likelihood computes an event's own marks alone, and predictions compute every mark."""
    slots = random_slots(model.has_baskets)

    @jax.jit
    def both_ways(params, slots):
        network = model.bind(params)
        decoder, fresh = network.decoder, take(network.fresh_state(), None)

        def from_every_mark(state, slot):
            total = jnp.log(decoder.total_intensity(state, slot.gap))
            every = decoder.log_intensities(state, slot.gap) - total
            basket = decoder.basket(state, slot.gap)
            own = every[slot.mark] if basket is None else basket.log_prob(basket_of(slot.events, MARKS))
            return own + total, jnp.exp(every).sum()

        carry, _ = unroll(decoder, take(fresh, slots.sequence[0]), fresh, slots, lambda *_: None)
        stepped = unroll(decoder, carry, fresh, slots, jax.vmap(from_every_mark))
        return stepped, filter_slots(decoder, fresh, slots, KEY, Likelihood(), carry)

    (last, (own, total)), filtered = jax.device_get(both_ways(random_params(model), slots))
    close(total, 1)
    close(filtered.outputs.log_intensity, own * slots.event)
    jax.tree.map(close, filtered.states, last)


def test_the_sampled_normaliser_is_unbiased(small_limits):
    params, own = random_params(TIED), jnp.array([1, 12])
    query = jnp.array([1.0, -2.0, 0.5])

    @jax.jit
    @jax.vmap
    def estimates(key):
        softmax = TIED.bind(params).decoder.mark_law.softmax
        softmax.draw_noise(key)
        scores = softmax.candidates.scores(query)
        with_own_counted_once = softmax.log_normaliser(scores, own, softmax.scores_of(query, own))
        return jnp.exp(with_own_counted_once), jnp.exp(scores).sum() + jnp.exp(
            softmax.scores_of(query, own)
        ).sum()

    name = "decoder.mark_law.softmax."
    vectors = params["decoder.embedding.embedding"] * np.exp(params[name + "log_gain"])[:, None]
    exact = np.exp(np.float64(vectors) @ np.asarray(query) + params[name + "bias"]).sum()
    right, wrong = (
        abs(found.mean() - exact) / (found.std() / np.sqrt(len(found)))
        for found in np.float64(estimates(jax.random.split(KEY, 4000)))
    )
    assert right < 3 and wrong > 10


@pytest.mark.parametrize("num_marks", [1025, 1026, 3000, 100_001])
def test_the_strata_cover_every_mark_once(num_marks):
    widths = np.diff(tied_softmax.strata(num_marks, 1024))
    assert len(widths) == 1024 and widths.sum() == num_marks and widths.min() == widths[0] == widths[-1] == 1


def test_a_sample_of_a_large_basket_holds_each_item_equally_often(small_limits):
    law = BASKETS.bind(random_params(BASKETS)).decoder.mark_law
    offsets = (np.arange(600) + 0.5) / 600
    for size in (1, 4, 7, 10):
        event = Event(1.0, 0, details=Details(items=jnp.asarray(as_items(np.arange(MARKS)[None] < size)[0])))
        marks, is_real, stands_for = jax.vmap(functools.partial(law.spread_items, event))(offsets)
        counted = np.bincount(np.ravel(marks), np.ravel(is_real * stands_for[:, None]), MARKS) / len(offsets)
        np.testing.assert_allclose(counted, np.arange(MARKS) < size, atol=0.01)


def test_the_list_of_purchases_matches_a_plain_dictionary():
    rng, capacity = np.random.default_rng(0), 6
    held = rng.random((40, MARKS)) < rng.choice([0.05, 0.15, 0.5], (40, 1))
    held[np.arange(40), rng.integers(3, size=40)] = True
    after, purchases = jax.jit(Purchases.after, static_argnums=2), Purchases.none(capacity)
    bought, now = {}, 0.0  # for each product, with the latest first: the number, time and size of its baskets
    for number, (items, gap) in enumerate(zip(as_items(held), rng.exponential(size=40), strict=True)):
        purchases, now = after(purchases, items, MARKS, np.float32(gap)), now + gap
        marks = items[items < MARKS].tolist()
        latest = {mark: [*bought.get(mark, []), (number, now, len(marks))] for mark in marks}
        others = {mark: past for mark, past in bought.items() if mark not in latest}
        bought = dict(list((latest | others).items())[:capacity])

        found = jax.device_get(purchases)
        assert found.marks.tolist() == [*bought, *[0] * (capacity - len(bought))]
        for place, past in enumerate(bought.values()):
            numbers, times, sizes = np.transpose(past)
            close(found.counts[:, place], (COUNT_FACTORS[:, None] ** (number - numbers)).sum(1))
            close(found.shares[place], (1 / sizes).sum())
            close(found.baskets_since[place], number - numbers[-1])
            close([found.time_since[place], found.span[place]], [now - times[-1], times[-1] - times[0]])


def test_dropout_acts_only_in_training_and_keeps_the_mean():
    dropout, ones = Dropout(0.25), jnp.ones(20_000)
    assert (dropout(ones) == 1).all()
    draw_training_noise(dropout, KEY)
    assert ((dropout(ones) == 0).mean(), dropout(ones).mean()) == pytest.approx((0.25, 1), abs=0.015)


def test_a_run_that_gains_marks_keeps_the_parameters_of_its_law():
    few = replace(TIED, num_marks=5)
    assert continuing.with_marks(few, MARKS).groups and not continuing.with_marks(few, 5).groups
    assert continuing.with_marks(TIED, 50_000).shapes.keys() == TIED.shapes.keys()
    assert replace(TIED, num_marks=50_000).groups


def test_a_run_learns_that_nobody_repeats_a_mark():
    """Each user has 12 of 16 films in a random order, so only their own past tells which are left."""
    rng, users, films, seen = np.random.default_rng(0), 200, 16, 12
    marks = rng.random((users, films)).argsort(1)[:, :seen]
    log = pd.DataFrame({"user": np.arange(marks.size) // seen, "mark": marks.ravel()})
    data = tpp_jax.load_events(log.assign(time=np.arange(marks.size) % seen), window=4)
    model = SIZES | {"common_marks": 4, "time_law": "hazard", "cell": "residual"}
    train = {"epochs": 8, "learning_rate": 0.01, "warmup_steps": 5, "shards": 1, "progress": False}
    found = tpp_jax.evaluate(tpp_jax.fit(data, model=model, train=train), data)["likelihood"]["sce"]
    best, without_lowering = np.log(films - np.arange(1, seen)).mean(), np.log(films)
    assert best - 0.02 < found < best + 0.2 * (without_lowering - best)


@pytest.mark.slow
def test_a_run_learns_which_product_is_due(tmp_path):
    """Each user buys four products of their own, each on every fourth day. All have the same count."""
    rng, users, days = np.random.default_rng(0), 200, 16
    own = rng.random((users, 40)).argsort(1)[:, :4]
    user, day = np.divmod(np.arange(users * days), days)
    log = pd.DataFrame({"user": user, "time": day, "mark": own[user, day % 4]})
    log = pd.concat([log, log.assign(mark=100 + rng.integers(10, size=len(log)))])
    data = tpp_jax.load_events(log, window=4, baskets=True)
    train = {"epochs": 6, "learning_rate": 0.01, "warmup_steps": 5, "progress": False}
    tpp_jax.fit(data, out=tmp_path / "run", model=SIZES | {"time_law": "hazard"}, train=train)
    run = tpp_jax.load(tmp_path / "run")
    run.track(log).save(tmp_path / "users.states")
    found = tables.predict(run, tmp_path / "users.states", top=1)
    assert (found["mark_1"].astype(int) == own[found["user"].astype(int), days % 4]).mean() > 0.9
