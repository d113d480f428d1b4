import json
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from zoo import as_rows, hawkes_data, hawkes_paths, over, trained

from tpp_jax import InputError
from tpp_jax.cli import main
from tpp_jax.evaluation.integrals import comparison
from tpp_jax.evaluation.integrals.known import KNOWN, WINDOW
from tpp_jax.integrators import ClosedForm, GaussLegendre, Stratified, UniformMonteCarlo, compare


@dataclass(frozen=True)
class Scaled:
    """Exact quadrature, times a factor, with each sequence's own noise on top."""

    factor: float
    noise: float = 0.0

    def nodes(self, gaps, key):
        nodes = GaussLegendre().nodes(gaps, key)
        factors = self.factor + self.noise * jax.random.normal(key, (gaps.num_sequences,))
        return nodes._replace(weights=nodes.weights * factors[gaps.sequence, None])


def test_rules_with_known_faults_are_measured_as_they_should_be():
    rules = [ClosedForm(), Scaled(2.0), Scaled(1.0, noise=0.1)]
    exact, doubled, noisy = compare("self_correcting", rules=rules, repeats=64).table.itertuples()
    assert exact.rms_error < 1e-4
    # The integral's mean is the mean number of events, and this process keeps close to one a unit of time.
    assert doubled.bias == pytest.approx(WINDOW, rel=0.1)
    assert doubled.gradient_variance == doubled.bias_standard_error == 0
    assert noisy.rms_error == pytest.approx(0.1 * doubled.rms_error, rel=0.05)
    assert abs(noisy.bias) < 4 * noisy.bias_standard_error
    # Over a window, ∂/∂μ ≈ ∫ t dt and ∂/∂α ≈ −∫ N(t) dt, each near WINDOW² / 2.
    assert noisy.gradient_variance == pytest.approx(0.1**2 * 2 * (WINDOW**2 / 2) ** 2, rel=0.3)
    assert noisy.points_per_sequence == pytest.approx(24 * (WINDOW + 1), rel=0.1)


@pytest.mark.parametrize("name", KNOWN)
def test_a_built_in_process_s_integral_is_that_of_its_intensity(name):
    kind, params, state = KNOWN[name]
    process, state = kind({key: jnp.asarray(value) for key, value in params.items()}), jnp.array(state) + 1
    times = np.geomspace(1e-5, 2, 5000)
    heights = jax.jit(jax.vmap(process.total_intensity, (None, 0)))(state, times)
    assert jax.jit(process.integral)(state, 1e-5, 2.0) == pytest.approx(
        np.trapezoid(heights, times), rel=1e-4
    )


@over("nhp")
@pytest.mark.slow
def test_on_a_trained_nhp_quadrature_is_a_thousand_times_closer_than_the_paper_s_rule(decoder):
    found = compare(
        trained(decoder), hawkes_data(), rules=[UniformMonteCarlo(500), GaussLegendre()], sequences=16
    )
    paper, default = found.table.itertuples()
    assert 1000 * default.rms_error < paper.rms_error
    assert default.points_per_sequence < paper.points_per_sequence == 500
    assert paper.gradient_variance > 0 and found.uncertainty < 1e-7
    assert found.cheapest(0.01) == GaussLegendre() and found.cheapest(1e-12) is None


@over("hazard")
@pytest.mark.slow
def test_a_decoder_that_copies_is_measured_against_its_closed_form(decoder):
    found = compare(trained(decoder), hawkes_data(), rules=[ClosedForm(), GaussLegendre(1)], sequences=16)
    assert found.table.rms_error[0] < 1e-4 < 0.1 < found.table.rms_error[1]


def test_the_command_writes_a_table_and_a_plot_and_names_a_rule(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(comparison, "BUDGETS", {"trapezoid": (2,)})
    main(["integrals", "--out", str(tmp_path / "new"), "--tolerance", "0.001"])
    assert "within 0.001 nats per sequence is ClosedForm()" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "new" / "integrals.csv")
    assert table.rule.tolist() == ["closed_form", "trapezoid", "trapezoid"]
    assert table.warp.tolist() == [False, False, True] and (table.bias[1:] > 0).all()
    assert (tmp_path / "new" / "integrals.png").read_bytes().startswith(b"\x89PNG")


@over("hawkes")
def test_the_command_measures_a_run_on_the_file_that_it_is_given(decoder, tmp_path, capsys, monkeypatch):
    data, folder, file = hawkes_data(), str(trained(decoder).folder), tmp_path / "paths.jsonl"
    with pytest.raises(SystemExit):
        main(["integrals", folder])
    assert "--data.path" in capsys.readouterr().err

    file.write_text("".join(json.dumps(row) + "\n" for row in as_rows(hawkes_paths())))
    monkeypatch.setattr(comparison, "BUDGETS", {"gauss_legendre": (1,)})
    main(["integrals", folder, "--data.path", str(file), "--out", str(tmp_path), "--sequences", "16"])
    assert f"16 sequences, {16 * len(data.sequences[0])} events" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "integrals.csv").rms_error[0] < 1e-4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tolerance", "0"], "above 0"),
        (["--repeats", "1"], "`repeats`"),
        (["--process", "poisson"], "hawkes or self_correcting"),
        (["nowhere"], "not a run"),
        (["nowhere", "--process", "hawkes"], "choose one"),
    ],
)
def test_the_command_refuses_bad_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(["integrals", *arguments])
    assert message in capsys.readouterr().err


def test_a_class_is_not_an_integrator():
    with pytest.raises(InputError, match="not an integrator"):
        compare(extra=[Stratified])
