"""Several devices and several hosts train as one device does, and take over each other's checkpoints."""

import json
import os
import threading
from importlib.metadata import EntryPoint
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from tiny_run import command, finish, history_of, on_two_hosts, params_of, start, status_of

from tpp_jax import InputError
from tpp_jax.cli import runtime
from tpp_jax.hardware import cores, devices


def assert_trained_alike(folder, other):
    found, expected = pd.DataFrame(history_of(folder)), pd.DataFrame(history_of(other))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5)
    np.testing.assert_allclose(params_of(folder), params_of(other), atol=1e-5)
    scores = [json.loads((run / "metrics.json").read_text())["likelihood"] for run in (folder, other)]
    np.testing.assert_allclose(*(score["ll_per_event"] for score in scores), rtol=1e-5)


def test_calls_run_side_by_side_and_their_results_keep_their_order():
    """The order fixes the sum of the gradients, whatever the number of cores."""
    if cores.thread_count() == 1:
        pytest.skip("There is one core.")
    second_has_run = threading.Event()

    def call(number):
        if number == 0:
            assert second_has_run.wait(60)
        second_has_run.set()
        return number

    assert list(cores.map_on_cores(call, ((number,) for number in range(100)))) == list(range(100))


def test_two_devices_finish_what_one_began(log, unfinished, left_alone):
    """With the compiler's optimisation on, as users have it."""
    [(status, _, errors)] = finish(start(command(log, unfinished), JAX_NUM_CPU_DEVICES="2", XLA_FLAGS=""))
    assert status == 0 and "Resuming" in errors and "on 2 cpu devices" in errors, errors
    assert_trained_alike(unfinished, left_alone)


@pytest.mark.slow
def test_two_hosts_stop_together_and_any_number_of_devices_goes_on(log, left_alone, tmp_path):
    folder = tmp_path / "run"
    (first, _, errors), (second, _, _) = on_two_hosts(command(log, folder), stop_second_at=2)
    assert (first, second) == (143, 143), errors
    assert len(history_of(folder)) == 1

    assert status_of(command(log, folder)) == 0
    assert_trained_alike(folder, left_alone)

    # The hosts list their devices backwards, and each score must still meet its own sequence.
    (folder / "metrics.json").unlink()
    assert [status for status, *_ in on_two_hosts(command(log, folder))] == [0, 0]
    found, wanted = (
        json.loads((run / "metrics.json").read_text())["likelihood"] for run in (folder, left_alone)
    )
    for key in ("ll_per_event", "ll_per_event_se", "sce"):
        assert found[key] == pytest.approx(wanted[key], rel=1e-4)


def test_a_job_that_is_described_wrongly_is_refused(monkeypatch):
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "127.0.0.1:1")
    monkeypatch.setenv("JAX_NUM_PROCESSES", "two")
    with pytest.raises(InputError, match="JAX_NUM_PROCESSES"):
        runtime._join_hosts()


@pytest.mark.parametrize(
    ("visible", "tasks", "rank", "others", "own"),
    [
        ("0,1,2,3", "1(x2)", 0, {}, [0, 1, 2, 3]),
        ("4,5,6,7", "4,2(x3)", 1, {}, [2, 3]),
        ("3", "4(x2)", 3, {}, [0]),
        ("2,3", "2(x2)", 1, {"SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        ("0,1", "1(x2)", 0, {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
    ],
)
def test_under_slurm_a_process_takes_its_share_of_the_node_s_gpus(visible, tasks, rank, others, own):
    job = {"CUDA_VISIBLE_DEVICES": visible, "SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_LOCALID": str(rank)}
    with (
        mock.patch.dict(os.environ, job | others, SLURM_NODEID="1"),
        mock.patch("jax.distributed.initialize") as join,
    ):
        runtime._join_hosts()
    assert join.call_args.kwargs["local_device_ids"] == own


def test_a_plug_in_that_found_no_device_is_reported(monkeypatch):
    monkeypatch.setattr(devices, "entry_points", lambda group: [EntryPoint("xla_cuda13", "", group)])
    monkeypatch.setattr(
        devices,
        "jax",
        mock.Mock(default_backend=lambda: "cpu", config=mock.Mock(values={"jax_platforms": None})),
    )
    with pytest.warns(RuntimeWarning, match="xla_cuda13 is installed but found no device"):
        devices.warn_of_an_idle_accelerator()
