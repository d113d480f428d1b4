"""Reading a log's details, which are its features and amounts, and joining the users' table to them."""

import unicodedata
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import AMOUNT, FEATURE, NO_NUMBER, USER_FEATURE, Table
from tpp_jax.events.labels import folded
from tpp_jax.events.report import Report
from tpp_jax.io.formats.base import Source
from tpp_jax.io.numbers import amount_sql
from tpp_jax.io.staging import Staging


@dataclass(frozen=True)
class DetailColumns:
    """Where each detail comes from."""

    in_log: dict[str, str]  # The log's column for each detail. They are staged as detail0, detail1, ...
    in_users: dict[str, str]  # The column of the users' table for each other detail
    user_features: tuple[str, ...]  # `data.user_features`, with its default filled in

    @classmethod
    def of(cls, config: DataConfig, users: Table | None) -> "DetailColumns":
        """A user feature comes from the users' table if that has it, and otherwise from the log."""
        of_users = () if users is None else tuple(users.column_names[1:])
        by_folded_name = {folded(column): column for column in of_users}
        user_features = config.user_features or of_users
        in_log = {FEATURE + name: name for name in config.features}
        in_users = {}
        for name in user_features:
            if column := name if name in of_users else by_folded_name.get(folded(name)):
                in_users[USER_FEATURE + name] = column
            else:
                in_log[USER_FEATURE + name] = name
        if config.amount is not None:
            in_log[AMOUNT] = config.amount
        return cls(in_log, in_users, user_features)

    def require(self, source: Source) -> list[str]:
        """The source's column for each detail of `in_log`."""
        return [source.require(name, _remedy(detail)) for detail, name in self.in_log.items()]


def _remedy(detail: str) -> str:
    if detail.startswith(USER_FEATURE):
        return "data.user_features names it, so give that column here or in data.users_path"
    return f"data.{'amount' if detail == AMOUNT else 'features'} names it, so give that column"


def read_details(
    staging: Staging, columns: DetailColumns, config: DataConfig, report: Report
) -> Table | None:
    """The details of every staged row. Features stay text, and a missing amount is NaN."""
    select = {detail: f"nfc_normalize(detail{n})" for n, detail in enumerate(columns.in_log)}
    if not select:
        return None
    if text := select.get(AMOUNT):
        amount = amount_sql(text, config.decimal)
        missing = f"({text} IS NULL OR lower({text}) IN {NO_NUMBER})"
        finite = f"coalesce(abs({amount}) < 1e30, false)"
        if found := staging.first(f"time IS NOT NULL AND NOT {missing} AND NOT {finite}", text):
            row, written = found
            raise InputError(
                f"{staging.locate(row)}: the amount {written[:40]!r} in column {config.amount!r} is not a "
                "finite number. Remove any currency and thousands separators, or set data.decimal."
            )
        if count := staging.count(f"time IS NOT NULL AND {missing}"):
            report.notes.append(f"{count:,} rows have no amount, so their events' amounts are unknown.")
        select[AMOUNT] = f"coalesce({amount}, 'nan')"
    table = staging.arrow(f"SELECT {', '.join(select.values())} FROM rows ORDER BY rowid")
    return table.rename_columns(list(select)).combine_chunks()


def join_users(
    details: Table | None,
    columns: DetailColumns,
    users: Table | None,
    user: Int[np.ndarray, " events"],
    user_ids: tuple[str, ...],
    report: Report,
) -> Table | None:
    """Give each event its user's row. The columns are sorted by name, wherever they came from."""
    import pyarrow as pa
    import pyarrow.compute as pc

    joined = {} if details is None else dict(zip(details.column_names, details.columns, strict=True))
    if users is not None and columns.in_users:
        ids = pa.array([unicodedata.normalize("NFC", user_id) for user_id in user_ids], pa.string())
        row_of_user = pc.index_in(ids, users[0].combine_chunks())
        report.unlisted_users = row_of_user.null_count
        row_of_event = row_of_user.take(user)
        joined |= {detail: users[name].take(row_of_event) for detail, name in columns.in_users.items()}
    return pa.table(dict(sorted(joined.items()))) if joined else None
