"""Personalised neural point processes in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from tpp_jax.config import Config, EvalConfig, ModelConfig, TrainConfig
from tpp_jax.errors import InputError, InputWarning, NumericalError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.sequences import EventSequence
from tpp_jax.io.loading import load_events

if TYPE_CHECKING:
    from tpp_jax import extend, functional, integrators, tables
    from tpp_jax.evaluation.evaluating import evaluate
    from tpp_jax.models.model import Model
    from tpp_jax.runs.fitting import fit
    from tpp_jax.runs.run import Run, load
    from tpp_jax.runs.states import States
    from tpp_jax.tuning import tune

__version__ = "0.4.0"
__all__ = [
    "Config",
    "DataConfig",
    "EvalConfig",
    "EventSequence",
    "InputError",
    "InputWarning",
    "Model",
    "ModelConfig",
    "NumericalError",
    "Run",
    "States",
    "TrainConfig",
    "evaluate",
    "extend",
    "fit",
    "functional",
    "integrators",
    "load",
    "load_events",
    "tables",
    "tune",
]

_HOMES = {
    "evaluate": "evaluation.evaluating",
    "fit": "runs.fitting",
    "Model": "models.model",
    "Run": "runs.run",
    "load": "runs.run",
    "States": "runs.states",
    "tune": "tuning",
}


def __getattr__(name: str) -> Any:
    # JAX loads on first use, so that reading a file or refusing a flag is quick.
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
