"""Reading a log's details, which are its features and amounts, and joining the users' table to them."""

import unicodedata

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import AMOUNT, FEATURE, NO_NUMBER, USER_FEATURE, Table
from tpp_jax.events.labels import folded
from tpp_jax.events.report import Report
from tpp_jax.events.rows import Rows
from tpp_jax.io.formats.base import Source
from tpp_jax.io.staging import Staging
from tpp_jax.io.time_formats import number_sql


class DetailColumns:
    """Where each detail comes from. A user feature comes from the users' table if that has it."""

    def __init__(self, config: DataConfig, users: Table | None) -> None:
        self.config = config
        self.users = users
        of_users = () if users is None else tuple(users.column_names[1:])
        by_folded_name = {folded(column): column for column in of_users}
        self.user_features = config.user_features or of_users
        # The column that holds each detail. Those of the log are staged as detail0, detail1, ...
        self.in_log = {FEATURE + name: name for name in config.features}
        self.in_users = {}
        for name in self.user_features:
            column = name if name in of_users else by_folded_name.get(folded(name))
            if column:
                self.in_users[USER_FEATURE + name] = column
            else:
                self.in_log[USER_FEATURE + name] = name
        if config.amount is not None:
            self.in_log[AMOUNT] = config.amount

    def require(self, source: Source) -> list[str]:
        """The source's column for each detail of `in_log`."""
        return [source.require(name, _remedy(detail)) for detail, name in self.in_log.items()]

    def read(self, staging: Staging, report: Report) -> Table | None:
        """The details of every staged row. Features stay text, and a missing amount is NaN."""
        select = {detail: f"nfc_normalize(detail{n})" for n, detail in enumerate(self.in_log)}
        if not select:
            return None
        if text := select.get(AMOUNT):
            amount = _amount_sql(text, self.config.decimal)
            missing = f"({text} IS NULL OR lower({text}) IN {NO_NUMBER})"
            finite = f"coalesce(abs({amount}) < 1e30, false)"
            if found := staging.first(f"time IS NOT NULL AND NOT {missing} AND NOT {finite}", text):
                row, written = found
                raise InputError(
                    f"{staging.locate(row)}: the amount {written[:40]!r} in column {self.config.amount!r} is "
                    "not a finite number. Remove any currency and thousands separators, or set data.decimal."
                )
            if count := staging.count(f"time IS NOT NULL AND {missing}"):
                report.notes.append(f"{count:,} rows have no amount, so their events' amounts are unknown.")
            select[AMOUNT] = f"coalesce({amount}, 'nan')"
        table = staging.arrow(f"SELECT {', '.join(select.values())} FROM rows ORDER BY rowid")
        return table.rename_columns(list(select)).combine_chunks()

    def join_users(self, rows: Rows) -> Table | None:
        """The details of the rows with those of their users. The columns are sorted by name."""
        import pyarrow as pa
        import pyarrow.compute as pc

        details = rows.details
        joined = {} if details is None else dict(zip(details.column_names, details.columns, strict=True))
        if self.users is not None and self.in_users:
            ids = pa.array([unicodedata.normalize("NFC", user_id) for user_id in rows.user_ids], pa.string())
            row_of_user = pc.index_in(ids, self.users[0].combine_chunks())
            rows.report.unlisted_users = row_of_user.null_count
            row_of_event = row_of_user.take(rows.user)
            joined |= {detail: self.users[name].take(row_of_event) for detail, name in self.in_users.items()}
        return pa.table(dict(sorted(joined.items()))) if joined else None


def _remedy(detail: str) -> str:
    if detail.startswith(USER_FEATURE):
        return "data.user_features names it, so give that column here or in data.users_path"
    return f"data.{'amount' if detail == AMOUNT else 'features'} names it, so give that column"


def _amount_sql(text: str, decimal: str) -> str:
    """A number as accounts write it: (12.50) and 12.50- are negative, and thousands may be separated.

    A thousands separator is accepted only before a decimal mark, since 1,200 alone could also be 1.2.
    """
    thousands = "," if decimal == "." else "."
    signed = rf"regexp_replace(replace({text}, '−', '-'), '^\(([\d.,]+)\)$|^([\d.,]+)-$', '-\1\2')"
    is_grouped = rf"regexp_full_match({signed}, '-?\d{{1,3}}([{thousands}]\d{{3}})+[{decimal}]\d+')"
    ungrouped = f"CASE WHEN {is_grouped} THEN replace({signed}, '{thousands}', '') ELSE {signed} END"
    return number_sql(ungrouped, decimal)
