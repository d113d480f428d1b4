"""What an event holds, given its time: one mark or a basket of marks, and perhaps an amount."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from tpp_jax.events.slots import Details, Event
from tpp_jax.process.base import PointProcess, Scalar, State
from tpp_jax.process.baskets import BasketDistribution, basket_of

MarkSet = Bool[Array, " marks"]


@dataclass(frozen=True)
class OneMark:
    """The mark of an event that comes `elapsed` after a state was made."""

    process: PointProcess
    state: State
    elapsed: Scalar

    def log_intensity(self, event: Event) -> Scalar:
        """The log of the rate of events that hold what this one does."""
        return self.process.log_intensity(self.state, self.elapsed, event.mark)

    def rank(self, event: Event) -> Float[Array, " 2"]:
        """The chances of a mark that is less likely than the event's, and of one that is no more likely."""
        # Without the barrier XLA may compute the chances twice, and the mark's own would not equal itself.
        chances = jax.lax.optimization_barrier(self._chances())
        own = chances[event.mark]
        return jnp.stack([chances < own, chances <= own]) @ chances

    def chances_of(self, wanted: MarkSet, barring: MarkSet) -> Float[Array, " 2"]:
        """The chances that the event has a wanted mark and no barring one, and that it has either."""
        return jnp.stack([wanted, wanted | barring]) @ self._chances()

    def draw_basket(self, first: Array, key: PRNGKeyArray) -> MarkSet | None:
        return None

    def _chances(self) -> Float[Array, " marks"]:
        return jax.nn.softmax(self.process.log_intensities(self.state, self.elapsed))


@dataclass(frozen=True)
class SeveralMarks(OneMark):
    """The same questions for a process whose events are baskets."""

    basket: BasketDistribution

    def log_intensity(self, event: Event) -> Scalar:
        log_rate = jnp.log(self.process.total_intensity(self.state, self.elapsed))
        return log_rate + self.process.log_basket(self.state, self.elapsed, event)

    def rank(self, event: Event) -> Float[Array, " 2"]:
        return self.basket.rank(basket_of(event, self.process.num_marks))

    def chances_of(self, wanted: MarkSet, barring: MarkSet) -> Float[Array, " 2"]:
        shares = jnp.stack([barring, wanted | barring]) @ jnp.exp(self.basket.log_chances)
        barred, either = self.basket.chance_of_any(shares)
        return jnp.stack([either - barred, either])

    def draw_basket(self, first: Array, key: PRNGKeyArray) -> MarkSet | None:
        return self.basket.complete(first, key)


def marks_at(process: PointProcess, state: State, elapsed: Scalar) -> OneMark:
    basket = process.basket(state, elapsed)
    if basket is None:
        return OneMark(process, state, elapsed)
    return SeveralMarks(process, state, elapsed, basket)


def log_amount(process: PointProcess, state: State, event: Event) -> Scalar | None:
    """The log density of the event's amount, which is 0 if the amount is unknown. None without amounts."""
    distribution = process.amount(state, event.mark)
    if distribution is None or event.details is None or event.details.amount is None:
        return None
    known = ~jnp.isnan(event.details.amount)
    # A NaN would spoil the gradient even in the branch that is not taken.
    amount = jnp.where(known, event.details.amount, 1)
    return jnp.where(known, distribution.log_prob(amount), 0)


def draw_event(process: PointProcess, state: State, gap: Scalar, key: PRNGKeyArray) -> Event:
    """Draw what an event holds, given that it comes after `gap`. Its features stay unknown."""
    mark = process.draw_mark(state, gap, key)
    amount_key, basket_key = jax.random.split(jax.random.fold_in(key, 1))
    amounts = process.amount(state, mark)
    amount = None if amounts is None else amounts.sample(amount_key)
    basket = marks_at(process, state, gap).draw_basket(mark, basket_key)
    if amount is None and basket is None:
        return Event(gap, mark)
    return Event(gap, mark, details=Details(amount=amount, basket=basket))
