"""What a run keeps of how its users began, so that it can simulate those who have yet to arrive."""

import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from tpp_jax.events.dataset import EventData
from tpp_jax.events.details import AMOUNT, Table, has
from tpp_jax.events.segments import run_starts

KEPT = 512  # events
MARK = "mark"  # the column of labels; the others are the events' details
SHORTEST_STAY = 0.02  # of the log; a user whose events all lie closer together may have had just one visit
CLIPPED_SHARE = 0.001  # of the first amounts at each end, and two at least


@dataclass(frozen=True, eq=False)
class FirstEvents:
    """A model never scores a user's first event, so a simulation draws one from these."""

    events: Table  # a sample of the latest first events, in random order and without their users or times
    mean_amount: float | None  # of all such events, which is steadier than that of the sample
    usual_gap: float  # the median, over the users who return, of their mean gap; 0 if nobody returns
    span: float  # of the log that they come from

    @classmethod
    def of(cls, data: EventData) -> "FirstEvents":
        log = data.log
        assert log is not None
        log = log.before(data.fitted_until)
        first = np.flatnonzero(run_starts(log.user))
        repeats = np.diff(first, append=len(log.user)) - 1
        stay = log.stamp[first + repeats] - log.stamp[first]
        span = float(log.now - log.first_stamp.min())
        returns = stay > SHORTEST_STAY * span
        usual_gap = float(np.median(stay[returns] / repeats[returns])) if returns.any() else 0.0

        # The users who were seen early are mostly old ones, whose first event in the log is an ordinary one.
        latest = first[log.first_stamp >= np.median(log.first_stamp)]
        sample = np.random.default_rng(0).permutation(latest)[:KEPT]
        labels = pa.array([log.labels[mark] for mark in log.mark[sample]], pa.string())
        if log.details is None:
            return cls(pa.table({MARK: labels}), None, usual_gap, span)
        mean_amount = None
        if has(log.details, AMOUNT):
            amounts = log.details[AMOUNT].to_numpy()
            first_amounts = amounts if np.isnan(amounts[latest]).all() else amounts[latest]
            mean_amount = float(np.nanmean(_clipped(first_amounts)))
        return cls(log.details.take(sample).append_column(MARK, labels), mean_amount, usual_gap, span)

    def amounts(self) -> Float[np.ndarray, " events"]:
        """Those of the sample, scaled to have the `mean_amount`, which also stands for an unknown one."""
        assert self.mean_amount is not None
        amounts = _clipped(np.nan_to_num(self.events[AMOUNT].to_numpy(), nan=self.mean_amount))
        if amounts.mean() * self.mean_amount <= 0:  # Refunds cancel the sales, so no scale will do.
            return amounts + self.mean_amount - amounts.mean()
        return amounts * self.mean_amount / amounts.mean()

    def as_table(self) -> Table:
        facts = {"mean_amount": self.mean_amount, "usual_gap": self.usual_gap, "span": self.span}
        return self.events.replace_schema_metadata({"facts": json.dumps(facts)})

    @classmethod
    def from_table(cls, table: Table) -> "FirstEvents":
        return cls(table.replace_schema_metadata(), **json.loads(table.schema.metadata[b"facts"]))


def _clipped(amounts: Float[np.ndarray, " events"]) -> Float[np.ndarray, " events"]:
    """With the largest and the smallest drawn in, so that one mistyped row counts for little."""
    known = np.sort(amounts[~np.isnan(amounts)])
    clipped = min(max(int(CLIPPED_SHARE * len(known)), 2), (len(known) - 1) // 2)
    return amounts.clip(known[clipped], known[-1 - clipped])
