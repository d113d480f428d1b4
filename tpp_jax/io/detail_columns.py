"""Reading a log's features and amounts, and joining the users' table to it."""

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from tpp_jax.errors import InputError
from tpp_jax.events.config import DataConfig
from tpp_jax.events.details import AMOUNT, FEATURE, NO_NUMBER, USER_FEATURE, Table
from tpp_jax.events.labels import folded
from tpp_jax.events.report import Report
from tpp_jax.io.sources import RowNames, Source, as_arrow


@dataclass(frozen=True)
class DetailColumns:
    """For each column of the details, the column that it comes from."""

    of_log: dict[str, str]
    of_users: dict[str, str]
    user_features: tuple[str, ...]

    def require(self, source: Source, detail: str) -> str:
        key = "amount" if detail == AMOUNT else "features" if detail.startswith(FEATURE) else "user_features"
        elsewhere = " here or in data.users_path" * (key == "user_features")
        return source.require(self.of_log[detail], f"data.{key} names it, so give that column{elsewhere}")


def detail_columns(config: DataConfig, users: Table | None) -> DetailColumns:
    in_table = () if users is None else tuple(users.column_names[1:])
    user_features = config.user_features or in_table
    spelt = {folded(name): name for name in in_table}
    listed = {name: name if name in in_table else spelt.get(folded(name)) for name in user_features}
    of_log = {FEATURE + name: name for name in config.features}
    of_log |= {USER_FEATURE + name: name for name in user_features if not listed[name]}
    of_log |= {} if config.amount is None else {AMOUNT: config.amount}
    of_users = {USER_FEATURE + name: column for name, column in listed.items() if column}
    return DetailColumns(of_log, of_users, user_features)


def read_details(
    connection: Any, wanted: DetailColumns, config: DataConfig, row_name: RowNames, report: Report
) -> Table | None:
    """The columns x0, x1, ... of every row of `rows`."""
    select = {detail: f"nfc_normalize(x{n})" for n, detail in enumerate(wanted.of_log)}
    if text := select.get(AMOUNT):
        number = _as_amount(text, config.decimal)
        missing = f"({text} IS NULL OR lower({text}) IN {NO_NUMBER})"
        unread = f"time IS NOT NULL AND NOT {missing} AND NOT coalesce(abs({number}) < 1e30, false)"
        if found := connection.execute(f"SELECT rowid, {text} FROM rows WHERE {unread} LIMIT 1").fetchone():
            raise InputError(
                f"{row_name(found[0])}: the amount {found[1][:40]!r} in column {config.amount!r} is not a "
                "finite number. Remove any currency and thousands separators, or set data.decimal."
            )
        (count,) = connection.execute(f"SELECT count(time) FROM rows WHERE {missing}").fetchone()
        report.notes += [f"{count:,} rows have no amount, so their events' amounts are unknown."] * (
            count > 0
        )
        select[AMOUNT] = f"coalesce({number}, 'nan')"
    if not select:
        return None
    table = as_arrow(connection, f"SELECT {', '.join(select.values())} FROM rows ORDER BY rowid")
    return table.rename_columns(list(select)).combine_chunks()


def _as_amount(text: str, decimal: str) -> str:
    """SQL for a number as accounts write it. Thousands are separated only where a decimal mark shows it."""
    thousands = "," if decimal == "." else "."
    text = rf"regexp_replace(replace({text}, '−', '-'), '^\(([\d.,]+)\)$|^([\d.,]+)-$', '-\1\2')"
    grouped = rf"regexp_full_match({text}, '-?\d{{1,3}}([{thousands}]\d{{3}})+[{decimal}]\d+')"
    text = f"CASE WHEN {grouped} THEN replace({text}, '{thousands}', '') ELSE {text} END"
    with_comma = f"CASE WHEN NOT contains({text}, '.') THEN replace({text}, ',', '.') END"
    return f"try_cast({text if decimal == '.' else with_comma} AS DOUBLE)"


def with_users(
    details: Table | None,
    wanted: DetailColumns,
    users: Table | None,
    user: Int[np.ndarray, " events"],
    user_ids: tuple[str, ...],
    report: Report,
) -> Table | None:
    """Each event gains its user's row. The columns end up in one order, wherever they came from."""
    import pyarrow as pa

    columns = {} if details is None else dict(zip(details.column_names, details.columns, strict=True))
    if users is not None and wanted.of_users:
        import pyarrow.compute as pc

        ids = [unicodedata.normalize("NFC", name) for name in user_ids]
        row = pc.index_in(pa.array(ids, pa.string()), users[0].combine_chunks())
        report.unlisted_users = row.null_count
        columns |= {detail: users[name].take(row.take(user)) for detail, name in wanted.of_users.items()}
    return pa.table(dict(sorted(columns.items()))) if columns else None
