"""Each kind of decoder supports every task. The decoders' contract covers the others of each kind."""

import numpy as np
import pytest
from known_process import random_run, write_windows

import tpp_jax

ENCODERS = {"hazard": "pooled", "rmtpp": "mixture"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tpp_jax.load_events(
        write_windows(tmp_path_factory.mktemp("few") / "few.jsonl", 10, 4), test_share=0.6
    )


def missing(figures, path=()):
    if isinstance(figures, dict):
        return [found for key, value in figures.items() for found in missing(value, (*path, key))]
    return [path] if figures is None or (isinstance(figures, list) and figures[-1:] == [None]) else []


@pytest.mark.parametrize(
    "decoder",
    ["stream", *(pytest.param(name, marks=pytest.mark.slow) for name in ("hazard", "rmtpp", "thp"))],
)
def test_every_task_gives_figures(data, decoder):
    run = random_run(data, decoder=decoder, encoder=ENCODERS.get(decoder, "none"))
    metrics = tpp_jax.evaluate(run, data, tasks="all", config={"draws": 2})
    # These need more events, a quadrature, a flat log, and several users for each mark.
    may_lack = {"first_20", "integral_check", "tied_share", "by_mark"}
    assert [path for path in missing(metrics) if not may_lack & set(path)] == []
    for key in ("sce", "pp_plus", "pp_minus"):
        assert metrics["over_time"][key][-1] == pytest.approx(metrics["likelihood"][key], rel=1e-4)
    assert (metrics["likelihood"]["integral_check"] is None) == (decoder != "thp")
    assert (metrics["identification"]["whole"]["tied_share"] == 1) == (decoder not in (*ENCODERS, "stream"))
    assert 1 <= metrics["next_event"]["after_every"]["mean_rank"] <= 4
    assert np.all(np.diff([metrics["fit"]["intervals"][f"coverage_{n}"] for n in (10, 50, 95)]) > 0)
    assert metrics["horizon"]["otd"] > 0 and 0 < metrics["horizon"]["t_map"] < 1
    assert metrics["sampling"]["rho_10"]["events"] > 0
