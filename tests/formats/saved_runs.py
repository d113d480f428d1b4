"""Tiny saved runs, one for each decoder. As a script, it saves those that the current format lacks.

A saved run and its expected scores never change once they are committed.
"""

import json
import shutil
from pathlib import Path

import pandas as pd

import tpp_jax
from tpp_jax import EventSequence
from tpp_jax.inference.trained import FORMAT

HERE = Path(__file__).parent
MODELS = {
    "hazard": {"encoder": "pooled"},
    "nhp": {"encoder": "mixture"},
    "rmtpp": {"encoder": "mixture", "time_embedding": "time_mask", "cell": "lstm"},
    "lognormal": {"encoder": "none", "time_embedding": "scalar"},
    "ssm": {"encoder": "none"},
    "hawkes": {"encoder": "none"},
}
SIZES = dict(hidden_size=4, mark_size=2, time_size=2, encoder_size=2, latent_size=2, knots=8, state_size=2)
TRAINING = dict(epochs=3, batch_size=8, learning_rate=0.05, warmup_steps=1, progress=False)
WITH_CHECKPOINT = "hawkes"

SEQUENCE = EventSequence([0.5, 0.75, 3.0, 6.5], ["a", "b", "new", "a"], 9.0)
REFERENCES = [EventSequence([1.0, 4.0], ["b", "b"], 10.0), EventSequence([2.5], ["c"], 10.0)]


def training_data():
    rows = [(n % 10, n * n % 293 / 10, "abc"[n * n % 7 % 3]) for n in range(120)]
    return tpp_jax.load_events(pd.DataFrame(rows, columns=["user", "time", "mark"]), window=10)


def scores(run):
    return {
        "log_likelihood": run.log_likelihood([SEQUENCE], [REFERENCES], draws=0).tolist(),
        "intensity": run.intensity(SEQUENCE, [0.25, 0.8, 8.0], REFERENCES).tolist(),
    }


if __name__ == "__main__":
    for decoder, settings in MODELS.items():
        folder = HERE / str(FORMAT) / decoder
        if not folder.exists():
            model = {"decoder": decoder, "components": 2} | SIZES | settings
            run = tpp_jax.fit(training_data(), out=folder, model=model, train=TRAINING)
            (folder / "expected.json").write_text(json.dumps(scores(run)) + "\n")
            (folder / ".lock").unlink(missing_ok=True)
            if decoder != WITH_CHECKPOINT:
                shutil.rmtree(folder / "checkpoints")
            for marker in folder.rglob("commit_success.txt"):
                marker.write_text("")  # Orbax writes the absolute path there
