"""The paper's models against their formulas, written out in float64 NumPy."""

import functools
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import expit
from zoo import REFERENCES, SIZES, THREE, log_likelihoods, over, perturbed

from tpp_jax import Config, EventSequence, Model, ModelConfig, Run, functional
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.models.decoders.rmtpp import CEILING
from tpp_jax.models.scales import Scales


def softplus(x):
    return np.logaddexp(0, x)


def part(run, prefix):
    chosen = {name: value for name, value in run.params.items() if name.startswith(prefix)}
    return {name.removeprefix(prefix): np.asarray(value, np.float64) for name, value in chosen.items()}


def events_of(run, seq):
    gaps = np.diff(seq.times, prepend=0) / run.model.scales.unit
    return list(zip(gaps, run.vocabulary.columns(seq.marks), strict=True))


def embedded(run, gap, mark):
    """Equation A of the supplement, then the mark's embedding."""
    size = run.config.model.time_size
    frequencies = np.exp(-np.arange(size // 2) * np.log(run.model.scales.largest) / size)
    table = part(run, "decoder.embedding.")["embedding"]
    return np.r_[np.sin(frequencies * gap), np.cos(frequencies * gap), table[mark]]


def plain(cell, hidden, inputs):
    return np.tanh(inputs @ cell["project.kernel"] + cell["project.bias"] + hidden @ cell["recurrent"])


def gru(cell, hidden, inputs):
    outer = np.split(inputs @ cell["project.kernel"] + cell["project.bias"], 3)
    inner = np.split(hidden @ cell["recurrent"], 3)
    reset, keep = expit(outer[0] + inner[0]), expit(outer[1] + inner[1])
    return keep * hidden + (1 - keep) * np.tanh(outer[2] + reset * inner[2])


def lstm(cell, both, inputs):
    hidden, memory = np.split(both, 2)
    gates = inputs @ cell["project.kernel"] + cell["project.bias"] + hidden @ cell["recurrent"]
    admit, keep, output, candidate = np.split(gates, 4)
    memory = expit(keep) * memory + expit(admit) * np.tanh(candidate)
    return np.r_[expit(output) * np.tanh(memory), memory]


def components(run, references):
    """The mean and the log scale that the mixture encoder gives each reference."""
    encoder, found = part(run, "encoder."), []
    for seq in references:
        inputs = [embedded(run, *event) for event in events_of(run, seq)]
        forward = functools.reduce(
            functools.partial(gru, part(run, "encoder.forward.")), inputs, encoder["starts"][0]
        )
        backward = functools.reduce(
            functools.partial(gru, part(run, "encoder.backward.")), inputs[::-1], encoder["starts"][1]
        )
        heads = [
            np.r_[forward, backward] @ encoder[f"{h}.kernel"] + encoder[f"{h}.bias"]
            for h in ("mean", "log_scale")
        ]
        found.append(heads)
    return np.array(found).swapaxes(0, 1)


def start(run, z):
    return part(run, "decoder.start.")["bias"] + (
        z @ part(run, "decoder.start.linear.")["kernel"] if len(z) else 0
    )


def log_likelihood(run, seq, state, update, intensities):
    unit, total = run.model.scales.unit, 0.0
    for gap, mark in [*events_of(run, seq), ((seq.end - np.append(0, seq.times)[-1]) / unit, None)]:
        breaks = gap * np.geomspace(1e-4, 0.9, 12)
        total -= quad(lambda s, state=state: intensities(state, s).sum(), 0, gap, points=breaks, limit=200)[0]
        if mark is not None:
            total += np.log(intensities(state, gap)[mark] / unit)
            state = update(state, gap, mark)
    return total


def nhp(run, seq, z):
    p, scales = part(run, "decoder."), run.model.scales
    base = np.geomspace(1 / scales.largest, 1 / scales.smallest, run.config.model.hidden_size)

    def decayed(state, s):
        cell, limit, decay, output = state
        cell = limit + (cell - limit) * np.exp(-decay * s)
        return cell, output * np.tanh(cell)

    def update(state, gap, mark):
        cell, hidden = decayed(state, gap)
        gates = np.r_[p["embedding.embedding"][mark], z] @ p["cell.project.kernel"] + p["cell.project.bias"]
        i, f, i_limit, f_limit, o, candidate, decay = np.split(gates + hidden @ p["cell.recurrent"], 7)
        cell = expit(f) * cell + expit(i) * np.tanh(candidate)
        limit = expit(f_limit) * state[1] + expit(i_limit) * np.tanh(candidate)
        return cell, limit, base * softplus(decay), expit(o)

    def intensities(state, s):
        return np.exp(p["head.log_scale"]) * softplus(
            p["head.weight"] @ decayed(state, s)[1] + p["head.bias"]
        )

    cell, limit, decay, output = np.split(start(run, z), 4)
    first = np.tanh(cell), np.tanh(limit), base * softplus(decay), expit(output)
    return log_likelihood(run, seq, first, update, intensities)


def rmtpp(run, seq, z):
    p, cell = part(run, "decoder."), {"plain": plain, "gru": gru, "lstm": lstm}[run.config.model.cell]
    slopes, size = np.sinh(p["slope"]) / run.model.scales.mean, run.config.model.hidden_size

    def update(state, gap, mark):
        return cell(part(run, "decoder.cell."), state, np.r_[embedded(run, gap, mark), z])

    def intensities(state, s):
        return np.exp(np.minimum(p["weight"] @ state[:size] + slopes * s + p["bias"], CEILING))

    return log_likelihood(run, seq, np.tanh(start(run, z)), update, intensities)


def affine(layer, name, inputs):
    return inputs @ layer[f"{name}.kernel"] + layer[f"{name}.bias"]


def attended(query, keys, values, heads, abstains):
    found = []
    for q, k, v in zip(*(np.split(x, heads, -1) for x in (query, keys, values)), strict=True):
        weights = np.exp(k @ q / np.sqrt(len(q)))
        found.append(weights @ v / (weights.sum() + abstains))
    return np.concatenate(found)


def thp(run, seq):
    """The state is every event so far, from which all is computed anew."""
    p, config = part(run, "decoder."), run.config.model
    frequencies = 10_000.0 ** -(np.arange(config.time_size // 2) / (config.time_size // 2))

    def normed(block, number, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * block[f"norms.{number}.scale"] + block[f"norms.{number}.bias"]

    @functools.cache
    def hidden(events):
        if not events:
            return np.tanh(p["start.bias"])
        gaps, marks = map(list, zip(*events, strict=True))
        angles = np.cumsum(gaps)[:, None] * frequencies
        x = affine(p, "entry", np.hstack([p["embedding.embedding"][marks], np.sin(angles), np.cos(angles)]))
        for block in (part(run, f"decoder.blocks.{depth}.") for depth in range(config.layers)):
            q, k, v = np.split(affine(block, "project", x), 3, 1)
            seen = [slice(max(n - config.context, 0), n + 1) for n in range(len(x))]
            read = [attended(q[n], k[past], v[past], config.heads, 0) for n, past in enumerate(seen)]
            x = normed(block, 0, x + affine(block, "merge", np.array(read)))
            x = normed(block, 1, x + affine(block, "narrow", affine(block, "widen", x).clip(min=0)))
        return x[-1]

    def intensities(events, s):
        logits = (
            p["head.weight"] @ hidden(events)
            + p["head.bias"]
            + np.sinh(p["slope"]) / run.model.scales.mean * s
        )
        return np.exp(p["head.log_scale"]) * softplus(logits)

    return log_likelihood(run, seq, (), lambda events, *event: (*events, event), intensities)


def attnhp(run, seq):
    """The state is the last time, and for each event so far what every layer was given of it."""
    p, config, scales = part(run, "decoder."), run.config.model, run.model.scales
    frequencies = np.geomspace(1, 1 / (5 * scales.largest), config.time_size // 2)
    layers = [part(run, f"decoder.layers.{depth}.") for depth in range(config.layers)]

    def through(state, s, event):
        (last, past), given = state, []
        angles, fading = (last + s) * frequencies, np.exp(-s * frequencies / 2)
        place = 2 * np.log1p(s / scales.smallest) / np.log1p(scales.largest / scales.smallest) - 1
        bumps = np.exp(-((4.5 * (place - np.linspace(-1, 1, 10))) ** 2) / 2)
        for depth, layer in enumerate(layers):
            given.append(np.r_[event, np.sin(angles) * fading, np.cos(angles) * fading, bumps])
            earlier = np.reshape([inputs[depth] for inputs in past[-config.context :]], (-1, len(given[0])))
            k, v = np.split(affine(layer, "entry", earlier), 2, 1)
            event = event + np.tanh(attended(affine(layer, "query", given[-1]), k, v, config.heads, 1))
        return event, given

    def update(state, gap, mark):
        return state[0] + gap, [
            *state[1],
            through(state, gap, affine(p, "real", p["embedding.embedding"][mark]))[1],
        ]

    def intensities(state, s):
        logits = p["head.weight"] @ through(state, s, p["possible.bias"])[0] + p["head.bias"]
        return np.exp(p["head.log_scale"]) * softplus(logits)

    return log_likelihood(run, seq, (0.0, []), update, intensities)


def random_run(**settings):
    config, rng = ModelConfig(**SIZES, **settings), np.random.default_rng(0)
    model = Model(config, 3, Scales(unit=0.7, smallest=0.01, mean=1.3, largest=20.0))
    params = {name: np.float32(0.4 * rng.normal(size=shape)) for name, shape in model.shapes.items()}
    return Run(Config(model=config), model, params, Vocabulary.of("01"))


@over("nhp")
def test_the_mixture_encoder(decoder):
    run = perturbed(decoder)
    examples = run.to_arrays([THREE] * 2, [REFERENCES, []])
    found = jax.device_get(
        jax.jit(jax.vmap(functools.partial(functional.encode, run.model, run.params)))(examples)
    )
    means, log_scales = components(run, REFERENCES)
    np.testing.assert_allclose(found.means[0, found.present[0]], means, atol=1e-5)
    np.testing.assert_allclose(found.log_scales[0, found.present[0]], log_scales, atol=1e-5)
    np.testing.assert_allclose(run.embed(REFERENCES), means.mean(0), atol=1e-5)
    # With no references, the one component is the prior.
    assert found.present[1].sum() == 1
    assert not found.means[1, found.present[1]].any() and not found.log_scales[1, found.present[1]].any()


@over("nhp")
def test_nhp_with_the_mixture_encoder(decoder):
    run = perturbed(decoder)
    wanted = nhp(run, THREE, components(run, REFERENCES)[0].mean(0))
    assert log_likelihoods(run, [THREE]) == pytest.approx(wanted, abs=1e-4)


@over("nhp")
def test_draws_of_z_are_averaged_over_the_prior_and_weighted_by_the_history(decoder):
    # One coordinate of z raises or lowers every intensity, so one-dimensional quadrature is exact.
    run, size = perturbed(decoder), SIZES["hidden_size"]
    kernel = np.zeros((SIZES["latent_size"], 4 * size))
    kernel[0, : 2 * size] = 1
    changes = {"start.linear.kernel": kernel, "head.weight": np.full((3, size), 0.3)}
    changes |= {
        "start.bias": np.zeros(4 * size),
        "head.bias": np.full(3, -1.0),
        "head.log_scale": np.zeros(3),
    }
    changes = {f"decoder.{name}": jax.device_put(np.float32(value)) for name, value in changes.items()}
    run = replace(run, params=run.params | changes)
    quiet, longer = (EventSequence([], [], end * run.model.scales.unit) for end in (2.0, 3.0))
    nodes, prior = np.polynomial.hermite_e.hermegauss(24)
    logs, longer_logs = (np.array([nhp(run, seq, np.r_[z, 0, 0]) for z in nodes]) for seq in (quiet, longer))
    prior /= prior.sum()

    [found] = run.log_likelihood([quiet], draws=2000)
    assert found == pytest.approx(np.log(prior @ np.exp(logs)), abs=0.1)
    assert found > prior @ logs + 0.3

    weighted, unweighted = (
        prior @ np.exp(longer_logs) / (prior @ np.exp(logs)),
        prior @ np.exp(longer_logs - logs),
    )
    predicted = run.predict([quiet], horizon=longer.end - quiet.end, draws=256).no_event_prob[0]
    sampled = np.mean([not len(path) for path in run.sample(quiet, longer.end, num_samples=2000)])
    assert [predicted, sampled] == pytest.approx([weighted] * 2, abs=0.05)
    assert weighted > unweighted + 0.15


@pytest.mark.parametrize(("cell", "encoder"), [("lstm", "mixture"), ("plain", "none")])
def test_rmtpp_with_other_cells(cell, encoder):
    run = random_run(decoder="rmtpp", cell=cell, encoder=encoder)
    z = np.zeros(0) if encoder == "none" else components(run, REFERENCES)[0].mean(0)
    assert log_likelihoods(run, [THREE]) == pytest.approx(rmtpp(run, THREE, z), rel=1e-5)


@over("rmtpp")
@pytest.mark.parametrize("slopes", [(-1, 0.3, 0.1), (0, 1e-7, -1e-7), (-6, -0.02, 0.02), (4, 0, -1)], ids=str)
def test_rmtpp_with_level_steep_and_capped_slopes(decoder, slopes):
    run = perturbed(decoder)
    run = replace(run, params=run.params | {"decoder.slope": jax.device_put(np.float32(slopes))})
    for seq in THREE, EventSequence([], [], 3.0):
        assert log_likelihoods(run, [seq]) == pytest.approx(rmtpp(run, seq, np.zeros(0)), rel=1e-4)


@over("thp", "attnhp")
def test_attention_reads_only_earlier_events_and_no_more_than_its_context(decoder):
    # The second is more than one stride, so a full cache is handed on.
    rng, run = np.random.default_rng(0), perturbed(decoder)
    times = np.cumsum(rng.exponential(size=19))
    sequences = [THREE, EventSequence(times, rng.integers(2, size=19), times[-1] + 1)]
    wanted = [{"thp": thp, "attnhp": attnhp}[decoder](run, seq) for seq in sequences]
    assert log_likelihoods(run, sequences) == pytest.approx(wanted, rel=1e-4)
