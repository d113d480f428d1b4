import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from textbook import Hawkes, Poisson, hawkes_log_likelihood, hawkes_terms, simulate_hawkes

from tpp_jax import InputError
from tpp_jax.events.slots import Slots
from tpp_jax.integrators import ClosedForm, Gaps, GaussLegendre, Stratified, Trapezoid, UniformMonteCarlo
from tpp_jax.process.filtering import filter_slots
from tpp_jax.process.likelihood import Likelihood, integrate

pytestmark = pytest.mark.xdist_group("integrators")

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 2000)
# Two sequences with padding between them, an empty gap, and a gap whose start is not scored.
LOWER = jnp.array([0.0, 0.0, 0.0, 0.0, 0.2, 0.0])
UPPER = jnp.array([0.05, 2.0, 0.0, 0.0, 1.0, 0.4])
OWNER = jnp.array([1, 1, 1, -1, 0, 0])
EXCITATION = jnp.array([[3.0, 1.0], [8.0, 2.0], [1.0, 1.0], [5.0, 5.0], [9.0, 0.0], [0.5, 4.0]])
EXACT = np.array(
    [
        hawkes_terms([], [], float(upper), state)[1][0] - hawkes_terms([], [], float(lower), state)[1][0]
        for lower, upper, state in zip(LOWER, UPPER, np.asarray(EXCITATION), strict=True)
    ]
)


def integrals(rule, key, process=None, states=EXCITATION):
    owners = {"sequence": OWNER, "num_sequences": 2}
    return integrate(process or Hawkes(), states, LOWER, UPPER, key, integrator=rule, **owners)


@functools.cache
def errors(rule):
    return np.asarray(jax.jit(jax.vmap(functools.partial(integrals, rule)))(KEYS), np.float64) - EXACT


def rms(rule):
    return np.sqrt(np.mean(errors(rule).sum(1) ** 2))


@pytest.mark.parametrize(
    "rule",
    [ClosedForm(), GaussLegendre(8), Trapezoid(2, False), Stratified(1, False), UniformMonteCarlo(7)],
    ids=repr,
)
def test_constant_rates_of_one_two_and_three_integrate_to_six_times_the_length(rule):
    rates = jnp.tile(jnp.array([1.0, 2.0, 3.0]), (6, 1))
    found = np.asarray(jax.jit(lambda key: integrals(rule, key, Poisson(), rates))(KEY))
    np.testing.assert_allclose(
        [found[:3].sum(), found[3], found[4:].sum()], [6 * 2.05, 0, 6 * 1.2], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("coarse", "fine", "order"),
    [
        (UniformMonteCarlo(16), UniformMonteCarlo(64), 0.5),
        (Stratified(8), Stratified(32), 1.5),
        (Trapezoid(9), Trapezoid(33), 2),
        (Trapezoid(17, False), Trapezoid(65, False), 2),
    ],
    ids=repr,
)
def test_errors_fall_at_the_rule_s_order(coarse, fine, order):
    assert np.log(rms(coarse) / rms(fine)) / np.log(4) == pytest.approx(order, abs=0.1)


def test_gauss_legendre_converges_faster_than_any_power():
    one, two, four, eight = (np.abs(errors(GaussLegendre(points))).max() for points in (1, 2, 4, 8))
    assert one / two < two / four < four / eight
    assert eight < 1e-5


def test_warping_resolves_a_spike_at_the_start_of_a_long_gap():
    gaps = Gaps(jnp.zeros(1), jnp.array([1e4]), jnp.array([1e-2]), jnp.zeros(1, int), 1)
    warped, plain = (GaussLegendre(24, warp).nodes(gaps, KEY) for warp in (True, False))

    def spike(nodes):
        return (np.asarray(nodes.weights) * 100 * np.exp(-100 * np.asarray(nodes.times))).sum()

    assert spike(warped) == pytest.approx(1, abs=1e-4)
    assert spike(plain) < 0.01


def is_unbiased(errors):
    return (np.abs(errors.mean(0)) <= 4 * errors.std(0) / np.sqrt(len(errors)) + 1e-6).all()


@pytest.mark.parametrize(
    "rule",
    [UniformMonteCarlo(16), UniformMonteCarlo(16, True), Stratified(1), Stratified(2, False)],
    ids=repr,
)
def test_random_rules_are_unbiased_on_every_gap(rule):
    assert is_unbiased(errors(rule))


def test_a_rule_that_leans_toward_the_start_of_a_gap_is_found_biased():
    class Leaning(Stratified):
        def nodes(self, gaps, key):
            return self._place(gaps, jax.random.uniform(key, (len(gaps.lower), 1)) ** 1.3, 1.0)

    assert not is_unbiased(errors(Leaning(1, False)))


def test_the_gradient_of_a_warped_random_rule_is_unbiased():
    class Decaying(Poisson):
        def log_intensities(self, state, elapsed):
            return -state * elapsed

        def time_scale(self, state):
            return 1 / state[0]

    def total(rate, key):
        return integrals(Stratified(2), key, Decaying(), jnp.full((6, 1), rate)).sum()

    def exact(rate):
        return ((jnp.exp(-rate * LOWER) - jnp.exp(-rate * UPPER)) / rate).sum()

    gradients = jax.jit(jax.vmap(jax.grad(total), (None, 0)))(3.0, KEYS)
    assert is_unbiased(np.asarray(gradients) - float(jax.jit(jax.grad(exact))(3.0)))


def test_the_likelihood_of_a_hawkes_path_matches_numpy():
    times, marks = simulate_hawkes(np.random.default_rng(0), 20)
    end, position = times[-1] + 3, np.arange(21)
    gaps, event = np.diff(times, prepend=0, append=end), position < 20
    fields = gaps, 0 * gaps, np.append(marks, 0), event, event, position == 0, 0 * position
    slots = Slots(*(field[:, None] for field in fields))
    _, scores = jax.jit(functools.partial(filter_slots, Hawkes(), measure=Likelihood()))(
        jnp.zeros((1, 2)), slots, KEY
    )
    assert scores.log_likelihood.sum() == pytest.approx(hawkes_log_likelihood(times, marks, end), abs=1e-4)


def test_unusable_rules_are_refused():
    with pytest.raises(InputError, match="1 or more"):
        GaussLegendre(0)
    with pytest.raises(InputError, match="both ends"):
        Trapezoid(1)
    with pytest.raises(InputError, match="no closed-form"):
        integrals(ClosedForm(), KEY)
