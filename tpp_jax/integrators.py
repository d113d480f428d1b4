"""Rules for the integral in the likelihood. Any hashable object with `nodes(gaps, key)` is one too."""

from tpp_jax.evaluation.integrals.comparison import Comparison, compare
from tpp_jax.process.integrators import (
    ClosedForm,
    Gaps,
    GaussLegendre,
    Integrator,
    Nodes,
    Stratified,
    Trapezoid,
    UniformMonteCarlo,
)

__all__ = [
    "ClosedForm",
    "Comparison",
    "Gaps",
    "GaussLegendre",
    "Integrator",
    "Nodes",
    "Stratified",
    "Trapezoid",
    "UniformMonteCarlo",
    "compare",
]
