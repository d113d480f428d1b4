"""The runs behind the accuracy tables. Each is trained once and kept, so tables share them."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from measure import load

import tpp_jax
from tpp_jax.events.dataset import EventData
from tpp_jax.io.files import write_json

CONFIGS = Path(__file__).parents[1] / "configs" / "benchmarks"
SEEDS = range(3)

PAPER = {
    "MoE-NHP": {"decoder": "nhp", "encoder": "mixture"},
    "NHP": {"decoder": "nhp", "encoder": "none"},
    "MoE-RMTPP": {"decoder": "rmtpp", "encoder": "mixture"},
    "RMTPP": {"decoder": "rmtpp", "encoder": "none"},
}
EMBEDDINGS = {
    f"RMTPP, {name}": PAPER["RMTPP"] | {"time_embedding": name}
    for name in ("soft_one_hot", "time_mask", "scalar")
}
WINDOWED = {
    "Hazard": {"decoder": "hazard"},
    "Hazard, no copying": {"decoder": "hazard", "copy": False},
    "Hazard, no references": {"decoder": "hazard", "encoder": "none"},
    "Hazard, mixture encoder": {"decoder": "hazard", "encoder": "mixture"},
    "Log-normal": {"decoder": "lognormal"},
}
STREAMS = {"Stream": {}, "Stream, no calendar": {"calendar": False}}
MODELS = STREAMS | WINDOWED | PAPER | EMBEDDINGS


@dataclass(frozen=True)
class Experiments:
    data_folder: Path | None
    runs_folder: Path

    @functools.cache  # noqa: B019
    def data(self, name: str, **settings: Any) -> EventData:
        return load(name, self.data_folder, **settings)

    def run(self, data: str, name: str, seed: int = 0, **settings: Any) -> tpp_jax.Run:
        """`name` is one of MODELS, with all else at its default, or a file in configs/benchmarks.

        After a file's name and a comma may come another decoder. Windowed models score whole windows, as
        in the paper.
        """
        if name in MODELS:
            sections = {"model": MODELS[name]}
        else:
            file, _, decoder = name.partition(", ")
            sections = yaml.safe_load((CONFIGS / f"{file}.yaml").read_text())
            sections["model"] |= {"decoder": decoder} if decoder else {}
        words = [data, *name.lower().replace(",", "").split(), *map(str, settings.values()), str(seed)]
        folder = self.runs_folder / "-".join(words)
        config = tpp_jax.Config.from_dict(sections)
        entry = "first_event" if name in STREAMS else "window"
        return tpp_jax.fit(self.data(data, entry=entry, **settings), config, out=folder, train={"seed": seed})

    def metrics(
        self, data: str, name: str, seed: int = 0, split: str = "test", tasks: str = "likelihood"
    ) -> dict:
        run = self.run(data, name, seed)
        path = run.folder / f"{split}-{tasks}.json"
        if not path.exists():
            write_json(path, tpp_jax.evaluate(run, self.data(data), split=split, tasks=tasks))
        return json.loads(path.read_text())


def spread(values: list[float]) -> str:
    """The mean over seeds, with their standard deviation if there are several."""
    return f"{np.mean(values):.3f}" + (f" ± {np.std(values, ddof=1):.3f}" if len(values) > 1 else "")
