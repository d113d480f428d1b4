"""Whether a row's amount is that of its line or of its whole order, and so what a basket's amount is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events.config import AmountOf
from tpp_jax.events.report import Report
from tpp_jax.events.segments import run_starts

PerBasket = Float[np.ndarray, " baskets"]
Mask = Bool[np.ndarray, " baskets"]

# With dates alone, two orders of one day make a basket whose amounts differ. So a few may.
_SHARE_OF_TOTALS = 0.9


@dataclass(frozen=True)
class Lines:
    """Rows that are sorted by basket. A basket is one user's rows at one time."""

    opens_basket: Bool[np.ndarray, " lines"]
    user: Int[np.ndarray, " lines"]
    mark: Int[np.ndarray, " lines"]
    amount: Float[np.ndarray, " lines"]  # NaN where it is missing

    @cached_property
    def first(self) -> Int[np.ndarray, " baskets"]:
        return np.flatnonzero(self.opens_basket)

    @cached_property
    def sizes(self) -> Int[np.ndarray, " baskets"]:
        return np.diff(self.first, append=len(self.amount))

    @cached_property
    def num_known(self) -> Int[np.ndarray, " baskets"]:
        return np.add.reduceat(~np.isnan(self.amount), self.first, dtype=int)

    @cached_property
    def largest(self) -> PerBasket:
        return np.fmax.reduceat(self.amount, self.first)

    @cached_property
    def differing(self) -> Mask:
        """The baskets whose lines have different amounts."""
        return np.fmin.reduceat(self.amount, self.first) < self.largest

    @cached_property
    def given_once(self) -> Mask:
        """The baskets of several lines, of which just one has an amount."""
        return (self.sizes > 1) & (self.num_known == 1)

    @cached_property
    def several_marks(self) -> Mask:
        return np.minimum.reduceat(self.mark, self.first) < np.maximum.reduceat(self.mark, self.first)

    @cached_property
    def repeated(self) -> Mask:
        """The baskets with one amount on several lines. If marks are products, equal lines show nothing."""
        is_equal = (self.num_known > 1) & ~self.differing & (self.largest != 0)
        return is_equal & self.several_marks if self.several_marks.any() else is_equal

    def amount_follows(self, key: Int[np.ndarray, " lines"]) -> bool:
        """Whether the user, or the mark, settles the amount: each has just one, in several baskets."""
        is_known = ~np.isnan(self.amount)
        basket = np.cumsum(self.opens_basket)[is_known]
        order = np.argsort(key[is_known], kind="stable")
        key, amount, basket = key[is_known][order], self.amount[is_known][order], basket[order]
        num_keys = run_starts(key).sum()
        return run_starts(key, amount).sum() == num_keys < run_starts(key, basket).sum()


def infer_amount_of(lines: Lines, name: str) -> AmountOf | None:
    """What the amounts of the file `name` are of, or None if no basket shows it."""
    if _holds_totals(lines):
        return "basket"
    like_totals = np.count_nonzero(lines.given_once | lines.repeated)
    differing = np.count_nonzero(lines.differing)
    if not like_totals and not differing:
        return None
    has_price_list = not lines.given_once.any() and lines.amount_follows(lines.mark)
    if differing >= like_totals or has_price_list:
        return "line"
    raise InputError(
        f"{name}: {like_totals:,} basket(s) of several lines have an amount on one line only, or the same on "
        "all. Set data.amount_of to basket if that is the order's total, or to line if each line has its own."
    )


def _may_hold_totals(lines: Lines) -> bool:
    """Whether nearly all baskets look like totals, and neither flat prices nor flat fares explain that."""
    like_totals = np.count_nonzero(lines.given_once | lines.repeated)
    if like_totals < _SHARE_OF_TOTALS * (like_totals + lines.differing.sum()):
        return False
    if lines.given_once.sum() >= 2:
        return True
    totals_vary = len(np.unique(lines.largest[lines.repeated])) >= 2
    return totals_vary and not lines.amount_follows(lines.mark) and not lines.amount_follows(lines.user)


def _holds_totals(lines: Lines) -> bool:
    """Equal amounts on lines of one mark settle nothing, since they may be several of one product."""
    return bool(lines.given_once.sum() >= 2 or lines.several_marks.any()) and _may_hold_totals(lines)


def refuse_totals(lines: Lines, name: str) -> None:
    """Without baskets each line is an event, so an order's total would be taken for what each line brings."""
    if lines.opens_basket.mean() > 0.75:  # Then fewer than half of the rows share a basket.
        return
    # Amounts may also be missing because some marks, such as views, never have one, or many events lack one.
    is_missing = np.isnan(lines.amount)
    mark_explains_gaps = not np.isin(lines.mark[is_missing], lines.mark[~is_missing]).any()
    orders_have_totals = (lines.num_known > 0).mean() >= _SHARE_OF_TOTALS and not mark_explains_gaps
    orders = lines.repeated | (lines.given_once & orders_have_totals)
    if orders.sum() >= 3 and 2 * lines.sizes[orders].sum() >= len(lines.amount) and _may_hold_totals(lines):
        raise InputError(
            f"{name}: in {orders.sum():,} cases a user's rows at one time have a single amount, on one row "
            "or on all, as if it were the order's total. Set data.baskets to count it once, or "
            "data.amount_of to line if each row has its own."
        )


def sums_of_lines(lines: Lines, report: Report) -> PerBasket:
    """A basket's amount is unknown if that of any line is."""
    if _holds_totals(lines):
        report.doubts.append(
            "The amounts look like totals of orders, but data.amount_of is line, so a basket's lines are "
            "summed. If they are totals, set it to basket."
        )
    return np.add.reduceat(lines.amount, lines.first)


def totals_of_orders(lines: Lines, report: Report) -> PerBasket:
    """A basket with several totals holds as many orders, which are summed."""
    basket = np.cumsum(lines.opens_basket) - 1
    amount = lines.amount[np.lexsort((lines.amount, basket))]
    is_total = ~np.isnan(amount)
    # Where totals are written once, an equal one is another order. Elsewhere it is the same total again.
    like_totals = np.count_nonzero(lines.given_once | lines.repeated)
    if not like_totals or lines.given_once.sum() < _SHARE_OF_TOTALS * like_totals:
        is_total &= run_starts(basket, amount)
    if several := np.count_nonzero(lines.differing):
        report.doubts.append(
            f"{several:,} basket(s) have several totals, which are summed as separate orders. If each line "
            "has its own amount, set data.amount_of to line."
        )
    totals = np.add.reduceat(np.where(is_total, amount, 0), lines.first)
    return np.where(lines.num_known > 0, totals, np.nan)
