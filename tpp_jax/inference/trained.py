"""A trained model with all that is needed to use it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tpp_jax.config import Config
from tpp_jax.data.clock import Clock
from tpp_jax.data.vocabulary import Vocabulary
from tpp_jax.models.model import Model, Params


@dataclass(frozen=True, eq=False, repr=False)
class Trained:
    config: Config
    model: Model
    params: Params
    vocabulary: Vocabulary
    clock: Clock = field(default_factory=Clock)
    fingerprint: str = ""  # of the training data
    history: list[dict[str, Any]] = field(default_factory=list)  # a record for each epoch
    folder: Path | None = None
    origin: float | None = None  # where the training log's grid of windows began

    @property
    def marks(self) -> list[str]:
        """The labels, in column order. The last is the reserved mark, which all unseen labels share."""
        return list(self.vocabulary.labels)

    def __repr__(self) -> str:
        model = self.config.model
        return f"Run(decoder={model.decoder}, encoder={model.encoder}, {len(self.marks)} marks)"
