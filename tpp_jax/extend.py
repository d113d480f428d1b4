"""The contracts of a decoder and of its parts, and every type that their methods name."""

from tpp_jax.config import ModelConfig
from tpp_jax.events.codebook import Codebook
from tpp_jax.events.slots import Details, Event, Example, Instant, Slots
from tpp_jax.models.amount_laws.base import AmountLaw
from tpp_jax.models.blueprint import Blueprint
from tpp_jax.models.calendar import Calendar
from tpp_jax.models.checking import check
from tpp_jax.models.decoders.base import Decoder
from tpp_jax.models.encoders.posterior import Posterior
from tpp_jax.models.fades import Fades
from tpp_jax.models.histories.base import History
from tpp_jax.models.layers.dense import Vector
from tpp_jax.models.layers.embeddings import FromLatent
from tpp_jax.models.mark_groups import MarkGroups
from tpp_jax.models.mark_laws.base import MarkInputs, MarkLaw
from tpp_jax.models.model import Params
from tpp_jax.models.references import References
from tpp_jax.models.scales import Scales
from tpp_jax.models.summary import Summary
from tpp_jax.models.time_laws.base import HasDepartures, ObservedGap, Presence, TimeLaw
from tpp_jax.process.base import (
    AmountDistribution,
    Complete,
    HasBound,
    HasBreakpoints,
    HasCache,
    HasClock,
    HasGapSampler,
    HasIntegral,
    HasInverse,
    HasNextEvent,
    HasSharedScan,
    Mark,
    PointProcess,
    Scalar,
    State,
)
from tpp_jax.process.baskets import BasketDistribution
from tpp_jax.process.next_event import NextEvent
from tpp_jax.process.rates import Rate
from tpp_jax.process.sampling import Path
from tpp_jax.process.thinning import Status

__all__ = [
    "AmountDistribution",
    "AmountLaw",
    "BasketDistribution",
    "Blueprint",
    "Calendar",
    "Codebook",
    "Complete",
    "Decoder",
    "Details",
    "Event",
    "Example",
    "Fades",
    "FromLatent",
    "HasBound",
    "HasBreakpoints",
    "HasCache",
    "HasClock",
    "HasDepartures",
    "HasGapSampler",
    "HasIntegral",
    "HasInverse",
    "HasNextEvent",
    "HasSharedScan",
    "History",
    "Instant",
    "Mark",
    "MarkGroups",
    "MarkInputs",
    "MarkLaw",
    "ModelConfig",
    "NextEvent",
    "ObservedGap",
    "Params",
    "Path",
    "PointProcess",
    "Posterior",
    "Presence",
    "Rate",
    "References",
    "Scalar",
    "Scales",
    "Slots",
    "State",
    "Status",
    "Summary",
    "TimeLaw",
    "Vector",
    "check",
]
