"""What a reader of flat logs hands over to `building`, and the settings that join or drop its rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from tpp_jax.errors import InputError
from tpp_jax.events import basket_amounts, hashing
from tpp_jax.events.clock import Clock
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import AMOUNT, BASKET, Table, has, rows_of
from tpp_jax.events.report import EVENTS_AFTER_END, EVENTS_AFTER_FINAL_MARK, EVENTS_BEFORE_START, Report
from tpp_jax.events.segments import run_starts
from tpp_jax.events.vocabulary import among


@dataclass
class Rows:
    """The complete rows of the training, validation and test files, before any setting has filtered them.

    They are sorted by user, file, stamp and then mark, or by the file's own order in place of the mark if
    `config.ties` asks for that. The steps of `building` change them in place, to save memory.
    """

    user: Int[np.ndarray, " events"]  # positions in `user_ids`
    file: Int[np.ndarray, " events"]  # 0 training, 1 validation, 2 test
    stamp: Float[np.ndarray, " events"]  # microseconds since 1970, or plain numbers
    mark: Int[np.ndarray, " events"]  # positions in `labels`
    user_ids: tuple[str, ...]
    labels: tuple[str, ...]
    clock: Clock
    config: DataConfig
    report: Report
    details: Table | None = None
    event_id: Any = (
        None  # with `config.event_id`, an Arrow array of text, which is null for a row without one
    )

    def keep(self, index: Bool[np.ndarray, " events"] | Int[np.ndarray, " kept"]) -> None:
        """Keep only the rows of a mask, or those at some positions."""
        self.user = self.user[index]
        self.file = self.file[index]
        self.stamp = self.stamp[index]
        self.mark = self.mark[index]
        self.details = rows_of(self.details, index)
        self.event_id = rows_of(self.event_id, index)

    def check_amounts(self) -> None:
        """Settle `config.amount_of` if the rows show it, and note the rows that lack an amount."""
        if not has(self.details, AMOUNT):
            return
        lines = self._lines()
        if self.config.amount_of is None and self.config.baskets:
            amount_of = basket_amounts.infer_amount_of(lines, self.report.files[0])
            self.config = replace(self.config, amount_of=amount_of)
        elif self.config.amount_of is None:
            basket_amounts.refuse_totals(lines, self.report.files[0])
        if self.config.amount_of != "basket" and (missing := np.isnan(lines.amount).sum()):
            self.report.notes.append(
                f"{missing:,} rows have no amount, so their events' amounts are unknown."
            )

    def _lines(self) -> basket_amounts.Lines:
        assert self.details is not None
        opens_basket = run_starts(self.user, self.file, self.stamp)
        return basket_amounts.Lines(opens_basket, self.user, self.mark, self.details[AMOUNT].to_numpy())

    def join_baskets(self) -> None:
        """Join one user's rows at one time into one event, which is called a basket.

        It has the set of their marks, an amount by `config.amount_of` and the first of their features. Where
        an event must have a single mark, that is its final mark if it has one, and else one drawn at random.
        """
        import pyarrow as pa

        opens_basket = run_starts(self.user, self.file, self.stamp)
        first_rows = np.flatnonzero(opens_basket)
        self.report.notes.append(f"{len(opens_basket):,} rows make {len(first_rows):,} baskets.")
        columns = {}  # of the details, for which the first row does not stand
        if has(self.details, AMOUNT):
            has_totals = self.config.amount_of == "basket"
            join = basket_amounts.totals_of_orders if has_totals else basket_amounts.sums_of_lines
            columns[AMOUNT] = join(self._lines(), self.report)

        # The items are the distinct pairs of a basket and a mark, sorted by basket.
        basket_of_row = np.cumsum(opens_basket) - 1
        items = np.unique(basket_of_row * len(self.labels) + self.mark)
        basket, mark = np.divmod(items, len(self.labels))
        first_items = np.flatnonzero(run_starts(basket))
        if self.config.mark is not None:
            offsets = np.append(first_items, len(items)).astype(np.int32)
            columns[BASKET] = pa.ListArray.from_arrays(offsets, pa.array(self.labels, pa.string()).take(mark))
        self.keep(first_rows)
        if self.details is not None:
            columns = {name: self.details[name] for name in self.details.column_names} | columns
        self.details = pa.table(columns) if columns else None

        user_keys = hashing.hash_texts(self.user_ids, self.config.seed, "basket")[self.user]
        mark_keys = hashing.hash_texts(self.labels, self.config.seed, "mark")
        draws = hashing.uniform(user_keys[basket], self.stamp.view(np.uint64)[basket], mark_keys[mark])
        is_final = among(self.labels, self.config.final_marks)[mark]
        preferred_first = np.lexsort((draws, ~is_final, basket))
        self.mark = mark[preferred_first[first_items]].astype(np.int32)

    def keep_between(self, start: float, end: float, scale: float) -> None:
        """Drop the rows before `start` and from `end` on. All times are in fixed point with this `scale`."""
        early = self.stamp < start
        late = self.stamp >= end
        kept = ~(early | late)
        if kept.all():
            return
        if not np.array_equal(np.unique(self.file[kept]), np.unique(self.file)):
            first = self.clock.spell_instant(self.stamp.min() / scale)
            last = self.clock.spell_instant(self.stamp.max() / scale)
            raise InputError(
                f"{', '.join(self.report.files[:3])}: data.start and data.end leave a file with no events. "
                f"The times run from {first} to {last}: move the two apart."
            )
        self.report.drop(EVENTS_BEFORE_START, early.sum())
        self.report.drop(EVENTS_AFTER_END, late.sum())
        self.keep(kept)

    def drop_after_final_marks(self) -> None:
        """A user's life in a file ends at their first final mark. Other marks with its stamp are kept."""
        is_final = among(self.labels, self.config.final_marks)[self.mark]
        life = np.cumsum(run_starts(self.user, self.file)) - 1
        ended, first_final = np.unique(life[is_final], return_index=True)
        final_rows = np.flatnonzero(is_final)[first_final]
        end = np.full(life[-1] + 1, np.inf)
        end[ended] = self.stamp[final_rows]
        kept = (self.stamp <= end[life]) & ~is_final
        kept[final_rows] = True
        self.report.drop(EVENTS_AFTER_FINAL_MARK, (~kept).sum())
        self.keep(kept)
        if absent := [mark for mark in self.config.final_marks if mark not in self.labels]:
            self.report.notes.append(f"No event has the final mark {absent[0]!r}.")
