"""A trained model with all that is needed to use it."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tpp_jax.config import Config
from tpp_jax.events.clock import Clock
from tpp_jax.events.first_events import FirstEvents
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.inference.common_factor import CommonFactor
from tpp_jax.models.model import Model, Params

FORMAT = 3  # of the run folders that this version writes


@dataclass(frozen=True, eq=False, repr=False)
class Trained:
    """The data of a `Run`, without its methods."""

    config: Config
    model: Model
    params: Params
    vocabulary: Vocabulary
    clock: Clock = field(default_factory=Clock)
    fingerprint: str = ""  # of the training data
    history: list[dict[str, Any]] = field(default_factory=list)  # a record for each epoch
    folder: Path | None = None
    origin: float | None = None  # where the training log's grid of windows began
    first_format: int = FORMAT  # in which its folder was first written
    trained_until: float | None = None  # where the training and validation splits of a flat log end
    common_factor: CommonFactor | None = None
    first_events: FirstEvents | None = None
    side_tables: dict[str, pa.Table] = field(default_factory=dict)  # by the setting that names each

    @property
    def marks(self) -> list[str]:
        """The labels, in column order. The last is the reserved mark, which all unseen labels share."""
        return list(self.vocabulary.labels)

    @cached_property
    def digest(self) -> str:
        """Tells this run from any other, wherever its folder lies."""
        return digest_of(self, sorted(self.params))

    def __repr__(self) -> str:
        model = self.model.config
        parts = {name: getattr(model, name) for name in ("cell", "time_law", "mark_law", "amount_law")}
        own_parts = "".join(f", {name}={part}" for name, part in parts.items() if ":" in part)
        marks = f"{len(self.marks)} marks with {self.marks[-1]}"
        return f"Run(decoder={model.decoder}, encoder={model.encoder}{own_parts}, {marks})"


def digest_of(run: Trained, parameter_order: list[str]) -> str:
    digest = hashlib.sha256(json.dumps([run.marks, run.model.window, run.origin]).encode())
    for name in parameter_order:
        digest.update(np.asarray(run.params[name]).tobytes())
    return digest.hexdigest()[:32]
