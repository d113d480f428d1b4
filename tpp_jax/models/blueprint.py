"""What every decoder, encoder and part is built from."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tpp_jax.config import ModelConfig
from tpp_jax.events.codebook import Codebook
from tpp_jax.models.calendar import Calendar
from tpp_jax.models.fades import WINDOW_FACTORS, Fades
from tpp_jax.models.mark_groups import MarkGroups
from tpp_jax.models.scales import Scales

AMPLE_EVENTS = 100  # with so many training events for each mark, on average, nothing is damped
STRONGEST_DAMPING = 0.15


@dataclass(frozen=True)
class Blueprint:
    """The sizes and training statistics from which a network is built.

    Attributes:
        config: The settings under `model`.
        scales: Statistics of the training gaps, in the network's unit of time.
        mark_shares: Each mark's share of the training events. The reserved mark is last.
        calendar: The week and the dates that a stream sees, if the log has a clock.
        codebook: The scales of the features, amounts and baskets, if the log has any.
        groups: How rare marks share parameters, if they do.
        windowed: Whether the decoder's state resets at each window.
    """

    config: ModelConfig
    scales: Scales
    mark_shares: Float[Array, " marks"]
    calendar: Calendar | None = None
    codebook: Codebook | None = None
    groups: MarkGroups | None = None
    windowed: bool = True

    @property
    def num_marks(self) -> int:
        return len(self.mark_shares)

    @property
    def mark_rates(self) -> Float[Array, " marks"]:
        """The rates of the best Poisson process, from which decoders start."""
        return self.mark_shares / self.scales.mean

    @property
    def entry_shares(self) -> Float[Array, " entries"]:
        """The shares of the entries: the marks that have their own parameters, and the groups of the rest."""
        if self.groups is None:
            return self.mark_shares
        entry = self.groups.entry(jnp.arange(self.num_marks))
        return jax.ops.segment_sum(self.mark_shares, entry, self.groups.entries)

    @property
    def latent_size(self) -> int:
        """The width of z."""
        return 0 if self.config.encoder == "none" else self.config.latent_size

    @property
    def has_baskets(self) -> bool:
        return self.codebook is not None and self.codebook.baskets is not None

    @property
    def has_amounts(self) -> bool:
        return self.codebook is not None and self.codebook.amount is not None

    @property
    def fades(self) -> Fades:
        """The paces at which the counts of a user's events fade."""
        return Fades(WINDOW_FACTORS) if self.windowed else Fades.of_stream(self.scales)

    @property
    def mark_damping(self) -> float:
        """A factor, up to 1, on what the parameters of single marks contribute.

        Adam moves every parameter at the same pace. Where marks have few events each, their parameters would
        overfit before the rest of the network had learned, so this slows them.
        """
        entries = self.num_marks if self.groups is None else self.groups.entries
        return float(np.clip(self.scales.events / entries / AMPLE_EVENTS, STRONGEST_DAMPING, 1))
