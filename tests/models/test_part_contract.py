"""Every registered history, time law, mark law and amount law against its contract, and in a whole model."""

import functools
import sys
import types
import warnings
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from scipy import stats

import tpp_jax
from tpp_jax import InputError, InputWarning, Model, ModelConfig, Run, extend
from tpp_jax.models import registry
from tpp_jax.process.base import take, unroll
from tpp_jax.process.filtering import filter_slots
from tpp_jax.process.likelihood import Likelihood
from tpp_jax.process.marks import log_amount, marks_at

pytestmark = pytest.mark.xdist_group("parts")

KEY, MARKS, DRAWS = jax.random.key(0), 8, 4000
SIZES = {"hidden_size": 5, "mark_size": 3, "time_size": 2, "latent_size": 2}
close = functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4)


class Halving(extend.History):
    """These four write only what their contracts require, so they test every default."""

    def __init__(self, input_size, size, rngs):
        super().__init__(input_size, size, rngs)
        self.layer = nnx.Linear(input_size, size, rngs=rngs)

    def step(self, memory, inputs):
        return memory / 2 + jnp.tanh(self.layer(inputs))


@dataclass(frozen=True)
class WeibullRate(extend.Rate):
    scale: jax.Array
    power: jax.Array

    def at(self, time):
        return self.power / self.scale * (time / self.scale) ** (self.power - 1)

    def integral(self, lower, upper):
        return (upper / self.scale) ** self.power - (lower / self.scale) ** self.power


class Weibull(extend.TimeLaw):
    def rate(self, summary):
        return WeibullRate(jnp.exp(summary.hidden[0]), 0.7 + jnp.tanh(summary.hidden[1]) / 10)


@dataclass(frozen=True)
class Hyperbola(extend.Rate):
    height: jax.Array

    def at(self, time):
        return self.height / (1 + time)

    def integral(self, lower, upper):
        return self.height * jnp.log1p((upper - lower) / (1 + lower))


class Hyperbolic(extend.TimeLaw):
    def rate(self, summary):
        return Hyperbola(1 + summary.hidden[0] ** 2)


class Tallying(extend.MarkLaw):
    def init(self):
        return {"tally": jnp.ones(self.num_marks)}

    def update(self, state, event):
        return {"tally": state["tally"] * jnp.exp(-event.gap) + jax.nn.one_hot(event.mark, self.num_marks)}

    def log_probs(self, summary, state):
        return jax.nn.log_softmax(state["tally"] * summary.hidden[0])


@dataclass(frozen=True)
class Normal(extend.AmountDistribution):
    centre: jax.Array

    def log_prob(self, amount):
        return jax.scipy.stats.norm.logpdf(amount, self.centre)

    def mean(self):
        return self.centre

    def sample(self, key):
        return self.centre + jax.random.normal(key)


class NormalAmounts(extend.AmountLaw):
    def distribution(self, summary, mark):
        return Normal(5 + mark + summary.hidden[0])


def every(names, own):
    return [*names, f"{__name__}:{own.__name__}"]


@functools.cache
def shop(baskets=False):
    rng, rows = np.random.default_rng(0), 600
    hours = pd.to_timedelta(rng.integers(30 * 24, size=rows // 2).repeat(2), "h")
    log = pd.DataFrame({"user": np.arange(rows) // 2 % 20, "time": pd.Timestamp("2024-01-01") + hours})
    log = log.assign(
        mark=rng.integers(MARKS - 1, size=rows), paid=rng.lognormal(size=rows), web=log["user"] % 2
    )
    return tpp_jax.load_events(log, window="7d", amount="paid", features=["web"], baskets=baskets)


@functools.cache
def fitted_to_the_shop(baskets):
    return Run.untrained(ModelConfig(knots=8, **SIZES), data=shop(baskets)).model


def model_with(**settings):
    """The default model, with a calendar, features and amounts; and parameters of no special value."""
    if settings.get("mark_law") == "grouped":
        settings["common_marks"] = 2
    model = fitted_to_the_shop(settings.pop("baskets", settings.get("mark_law") in ("baskets", "repurchase")))
    if "common_marks" in settings:
        amount = replace(model.codebook.amount, of_marks=())
        model = replace(model, codebook=replace(model.codebook, amount=amount))
    if "decoder" in settings:
        model = replace(model, codebook=None, calendar=None)
    model = replace(model, config=ModelConfig(**{"decoder": "stream", "encoder": "none"} | SIZES | settings))
    rng = np.random.default_rng(0)
    return model, {name: np.float32(0.3 * rng.normal(size=shape)) for name, shape in model.shapes.items()}


def some_summary(fades=9):
    hidden = jnp.linspace(0.5, -1, SIZES["hidden_size"])
    return extend.Summary(
        hidden,
        hidden / 2,
        jnp.array(3.0),
        jnp.array(4.0),
        jnp.zeros(fades),
        jnp.array(0.2),
        wait=jnp.ones(()),
    )


def random_slots():
    """Rows with silences and resets, and with instants that follow from the gaps."""
    rng, shape = np.random.default_rng(1), (24, 2)
    gap = np.float32(rng.exponential(size=shape))
    event = rng.random(shape) < 0.8
    first = rng.random(shape) < 0.1
    mark = np.int32(rng.integers(MARKS, size=shape) * event)
    clock = extend.Instant.of(19_730 + np.cumsum(gap, 0, float) - gap)
    details = extend.Details(
        features=np.float32(rng.integers(4, size=(*shape, 1))),
        amount=np.float32(rng.lognormal(size=shape)),
        basket=rng.random((*shape, MARKS)) < 0.2,
    )
    slots = extend.Slots(gap, 0 * gap, mark, event, event, first, np.zeros(shape, np.int32), clock, details)
    return jax.tree.map(jnp.asarray, slots)


@pytest.mark.parametrize("name", every(registry.HISTORIES, Halving))
def test_a_history_scans_as_it_steps(name):
    history = registry.find_class("cell", name, extend.History)(3, 4, nnx.Rngs(0))
    slots, rng = random_slots(), np.random.default_rng(0)
    inputs = np.float32(rng.normal(size=(*slots.gap.shape, 3)))
    fresh = np.float32(rng.uniform(-1, 1, (*slots.gap.shape, history.memory_size)))
    carry = np.stack([history.init()] * 2)
    last, before = jax.jit(history.scan)(carry, fresh, slots.first, inputs, slots.event)

    step, memory = jax.jit(jax.vmap(history.step)), carry
    for n, (first, event) in enumerate(zip(np.array(slots.first), np.array(slots.event), strict=True)):
        memory = np.where(first[:, None], fresh[n], memory)
        close(np.asarray(before)[n], memory)
        memory = np.where(event[:, None], step(memory, inputs[n]), memory)
    close(last, memory)


@pytest.mark.parametrize("name", every(registry.TIME_LAWS, Hyperbolic))
def test_a_time_law_s_methods_describe_one_rate(name):
    model, params = model_with(time_law=name)
    lower, targets, is_built_in = 0.3, jnp.array([0.01, 0.5, 2.0]), ":" not in name
    times = lower + np.append(0, np.geomspace(1e-4, 30, 2000))

    @jax.jit
    def describe(params):
        law = model.bind(params).decoder.time_law
        rate, start = law.rate(some_summary()._replace(time_state=law.init())), jnp.asarray(lower)
        integral_to = jax.vmap(lambda upper: rate.integral(start, upper))
        waits = jax.vmap(lambda key: rate.sample(start, key))(jax.random.split(KEY, DRAWS))
        return {
            "at": jax.vmap(rate.at)(jnp.asarray(times)),
            "log_at": jax.vmap(rate.log_at)(jnp.asarray(times)),
            "integral": integral_to(jnp.asarray(times)),
            "inverted": integral_to(lower + jax.vmap(lambda target: rate.invert(start, target))(targets)),
            "sampled": integral_to(lower + waits),
            "bound": rate.bound(jnp.asarray(times[::100])) if is_built_in else None,
        }

    found = jax.device_get(describe(params))
    at = np.float64(found["at"])
    close(found["log_at"], np.log(at))
    close(found["integral"][1:], np.cumsum(np.diff(times) * (at[1:] + at[:-1]) / 2))
    close(found["inverted"], targets)
    assert (
        stats.kstest(found["sampled"], "expon").pvalue
        > 0.01
        > stats.kstest(1.2 * found["sampled"], "expon").pvalue
    )
    if is_built_in:
        assert (found["bound"] >= at[:-1].reshape(-1, 100).max(1) * (1 - 1e-4)).all()


@pytest.mark.parametrize("name", every(registry.MARK_LAWS, Tallying))
def test_a_mark_law_s_methods_describe_one_distribution(name):
    model, params = model_with(mark_law=name)

    @jax.jit
    def describe(params):
        law = model.bind(params).decoder.mark_law
        fades = extend.Fades.of_stream(model.scales)
        state, mass, gap = law.init(), jnp.zeros(len(fades)), jnp.array(0.5)
        for mark in (1, 5, 1):
            state = law.update(state, extend.Event(gap, jnp.array(mark)))
            mass = mass * jnp.exp(-fades.decay(gap)) + 1
        summary = some_summary()._replace(mass=mass)
        other = summary._replace(hidden=-summary.hidden, wait=jnp.array(3.0))
        both = summary._replace(hidden=jnp.stack([summary.hidden, other.hidden]), wait=jnp.array([1.0, 3.0]))
        return {
            "log_probs": law.log_probs(summary, state),
            "log_prob": jax.vmap(lambda mark: law.log_prob(summary, state, mark))(jnp.arange(MARKS)),
            "probs": jnp.stack([law.probs(summary, state), law.probs(other, state)]),
            "mean_probs": law.mean_probs(both, state, jnp.array([0.25, 0.75])),
            "sampled": jax.vmap(lambda key: law.sample(summary, state, key))(jax.random.split(KEY, DRAWS)),
        }

    found = jax.device_get(describe(params))
    probs = np.exp(np.float64(found["log_probs"]))
    assert probs.sum() == pytest.approx(1, abs=1e-4)
    close(found["log_prob"], np.log(probs))
    close(found["probs"][0], probs)
    close(found["mean_probs"], [0.25, 0.75] @ found["probs"])
    seen, expected = np.bincount(found["sampled"], minlength=MARKS), DRAWS * probs / probs.sum()
    assert stats.chisquare(seen, expected).pvalue > 0.01 > stats.chisquare(seen, np.roll(expected, 1)).pvalue


@pytest.mark.parametrize("name", every(registry.AMOUNT_LAWS, NormalAmounts))
def test_an_amount_law_s_density_mean_and_samples_agree(name):
    model, params = model_with(amount_law=name)
    sizes = np.geomspace(1e-4, 1e3, 4000)
    amounts = np.float32(np.append(-sizes[::-1], sizes))

    @jax.jit
    def describe(params):
        law = model.bind(params).decoder.amount_law
        distribution = law.distribution(some_summary(), jnp.array(2))
        sampled = jax.vmap(distribution.sample)(jax.random.split(KEY, DRAWS))
        return (
            jax.vmap(distribution.log_prob)(amounts),
            distribution.mean(),
            law.means(some_summary()),
            sampled,
        )

    log_density, mean, means, sampled = jax.device_get(describe(params))
    masses = np.exp(np.float64(log_density)) * np.gradient(np.float64(amounts))
    assert (masses.sum(), masses @ amounts, means[2]) == pytest.approx(
        (1, float(mean), float(mean)), rel=1e-3
    )
    right, wrong = (
        stats.kstest(np.interp(x * sampled, amounts, np.cumsum(masses)), "uniform") for x in (1, 1.2)
    )
    assert right.pvalue > 0.01 > wrong.pvalue


OWN = {"cell": Halving, "time_law": Hyperbolic, "mark_law": Tallying, "amount_law": NormalAmounts}
OWN = {setting: f"{__name__}:{part.__name__}" for setting, part in OWN.items()}


@pytest.mark.parametrize(
    "settings",
    [
        OWN,
        OWN | {"baskets": True, "calendar": False},
        {"cell": "lstm", "time_law": "lognormal", "mark_law": "grouped"},
        {"cell": "gru", "time_law": "hazard", "mark_law": "baskets"},
        {"decoder": "hazard", "cell": "linear", "time_law": "steps", "mark_law": OWN["mark_law"]},
    ],
    ids=["own", "own with baskets", "grouped", "baskets", "windowed"],
)
def test_any_parts_together_are_filtered_as_they_step(settings):
    (model, params), slots = model_with(**settings), random_slots()
    if not model.has_baskets:
        slots = slots._replace(details=slots.details._replace(basket=None))
    if model.windowed:  # a silence ends a window
        slots = slots._replace(first=jnp.roll(~slots.event, 1, 0), clock=None, details=None)

    @jax.jit
    def both_ways(params, slots):
        network = model.bind(params)
        decoder, fresh = network.decoder, take(network.fresh_state(), None)

        def terms(state, slot):
            own = marks_at(decoder, state, slot.gap).log_intensity(slot.events)
            return own, decoder.integral(state, slot.skip, slot.gap), log_amount(decoder, state, slot.events)

        stepped = unroll(decoder, take(fresh, slots.sequence[0]), fresh, slots, jax.vmap(terms))
        return stepped, filter_slots(decoder, fresh, slots, KEY, Likelihood())

    (last, (own, integral, amount)), filtered = jax.device_get(both_ways(params, slots))
    close(filtered.outputs.log_intensity, own * np.asarray(slots.event))
    close(filtered.outputs.integral, integral)
    if model.has_amounts:
        close(filtered.outputs.log_amount, amount * np.asarray(slots.event))
    jax.tree.map(close, filtered.states, last)


@pytest.mark.parametrize("calendar", [True, False])
def test_a_rate_that_is_infinite_at_zero_has_a_finite_gradient(calendar):
    model, params = model_with(time_law=f"{__name__}:Weibull", calendar=calendar)

    def log_likelihood_of_a_tie(params):
        network, zero = model.bind(params), jnp.zeros(())
        state, decoder = network.fresh_state(), network.decoder
        return decoder.log_intensity(state, zero, jnp.array(0)) - decoder.integral(state, zero, zero + 1)

    gradient = jax.jit(jax.grad(log_likelihood_of_a_tie))(params)
    assert all(np.isfinite(part).all() for part in gradient.values())
    assert np.any(gradient["decoder.time_hidden.bias"])


def test_a_calendar_multiplies_the_mean_of_any_rate_between_knots():
    model, params = model_with(time_law=OWN["time_law"])
    knots = jnp.array(model.scales.knots)

    @functools.partial(jax.jit, static_argnums=0)
    def integrals(model, params):
        network = model.bind(params)
        state = network.fresh_state()  # its instant is unknown, so the calendar's factor is 1
        state = state._replace(backbone=state.backbone._replace(memory=jnp.ones_like(state.backbone.memory)))
        return jax.vmap(network.decoder.integral, (None, 0, 0))(state, knots[:-1], knots[1:])

    ratios = integrals(model, params) / np.diff(np.log1p(np.float64(knots)))
    close(ratios, ratios[0])


@pytest.mark.parametrize("setting", ["cell", "time_law", "mark_law", "amount_law"])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("nosuch", "choose one of auto"),
        ("nosuch:Thing", "cannot be imported"),
        ("json:JSONDecoder", "subclass"),
    ],
)
def test_a_part_that_does_not_exist_is_refused(setting, name, words):
    with pytest.raises(InputError, match=f"model.{setting} .*{words}"):
        Model(ModelConfig(decoder="stream", **{setting: name}), 3)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"mark_law": "grouped", "decoder": "hazard"}, "needs the stream decoder"),
        ({"mark_law": "baskets", "baskets": False}, "set data.baskets"),
        ({"mark_law": "copying", "baskets": True}, "choose repurchase"),
        ({"mark_law": "repurchase", "baskets": False}, "set data.baskets"),
        ({"mark_law": "tied", "decoder": "hazard"}, "needs the stream decoder"),
    ],
)
def test_a_mark_law_that_does_not_suit_the_data_is_refused(settings, words):
    with pytest.raises(InputError, match=words):
        model_with(**settings)


def test_a_preset_given_by_its_class_is_the_same_model():
    by_name, by_class = (
        Model(ModelConfig(decoder=decoder, common_marks=2, **SIZES), MARKS)
        for decoder in ("stream", "tpp_jax.models.decoders.stream:Stream")
    )
    assert by_class.shapes == by_name.shapes and by_class.mark_law.SORTS_MARKS and not by_class.personalised


def test_a_redefined_part_makes_another_model(monkeypatch):
    notebook = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    config = ModelConfig(decoder="rmtpp", encoder="none", cell="notebook:Cell")
    notebook.Cell = Halving
    before = Model(config, 3).shapes
    notebook.Cell = registry.find_class("cell", "gru", extend.History)
    assert "decoder.cell.layer.bias" in before.keys() - Model(config, 3).shapes.keys()


def test_each_setting_that_the_model_does_not_use_is_named():
    tiny = {"hidden_size": 2, "encoder": "none"}
    with pytest.warns(InputWarning, match=r"does not use model\.cell, model\.knots, model\.time_law\."):
        Run.untrained(ModelConfig(decoder="nhp", cell="lstm", time_law="steps", knots=9, **tiny), ["a"])
    with warnings.catch_warnings(action="error"):
        Run.untrained(ModelConfig(decoder="lognormal", cell="lstm", components=2, **tiny), ["a"])
