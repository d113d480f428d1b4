"""The parts from which to write a decoder, and every type that their methods name."""

from tpp_jax.config import ModelConfig
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.slots import Details, Event, Example, Instant, Slots
from tpp_jax.models.calendar import Calendar
from tpp_jax.models.decoders.base import Blueprint, Decoder, FromLatent, References
from tpp_jax.models.decoders.factored import FactoredDecoder, FactoredState
from tpp_jax.models.decoders.hazard import Hazard
from tpp_jax.models.decoders.lognormal import LogNormalMixture
from tpp_jax.models.encoders.posterior import Posterior
from tpp_jax.models.layers.recurrence import History, Vector
from tpp_jax.models.mark_groups import MarkGroups
from tpp_jax.models.model import Params
from tpp_jax.models.scales import Scales
from tpp_jax.process.base import Complete, Mark, PointProcess, Scalar, State
from tpp_jax.process.next_event import NextEvent
from tpp_jax.process.sampling import Path
from tpp_jax.process.thinning import Status

__all__ = [
    "Blueprint",
    "Calendar",
    "Codebook",
    "Complete",
    "Decoder",
    "Details",
    "Event",
    "Example",
    "FactoredDecoder",
    "FactoredState",
    "FromLatent",
    "Hazard",
    "History",
    "Instant",
    "LogNormalMixture",
    "Mark",
    "MarkGroups",
    "ModelConfig",
    "NextEvent",
    "Params",
    "Path",
    "PointProcess",
    "Posterior",
    "References",
    "Scalar",
    "Scales",
    "Slots",
    "State",
    "Status",
    "Vector",
]
