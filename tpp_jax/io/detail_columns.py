"""Reading a log's details, which are its features and amounts, and joining the users' table to them."""

import unicodedata
from typing import Any

from tpp_jax.events.config import DataConfig, DecimalMark
from tpp_jax.events.details import AMOUNT, FEATURE, USER_FEATURE, Table
from tpp_jax.events.labels import folded
from tpp_jax.events.limits import require_few_features
from tpp_jax.events.rows import Rows
from tpp_jax.io.amounts import read_amounts
from tpp_jax.io.formats.base import Source
from tpp_jax.io.staging import Staging


class DetailColumns:
    """Where each detail comes from. A user feature comes from the users' table if that has it."""

    def __init__(self, config: DataConfig, users: Table | None) -> None:
        self.config = config
        self.users = users
        of_users = () if users is None else tuple(users.column_names[1:])
        by_folded_name = {folded(column): column for column in of_users}
        self.user_features = config.user_features or of_users
        require_few_features(len(config.features) + len(self.user_features), "The log and its users have")
        # The column that holds each feature. Those of the log are staged as detail0, detail1, ...
        self.in_log = {FEATURE + name: name for name in config.features}
        self.in_users = {}
        for name in self.user_features:
            column = name if name in of_users else by_folded_name.get(folded(name))
            if column:
                self.in_users[USER_FEATURE + name] = column
            else:
                self.in_log[USER_FEATURE + name] = name

    def require(self, source: Source) -> dict[str, str]:
        """The source's column for each staged column of details."""
        columns = {
            f"detail{n}": source.require(name, _remedy(detail))
            for n, (detail, name) in enumerate(self.in_log.items())
        }
        if self.config.amount is not None:
            columns["amount"] = source.require(self.config.amount, _remedy(AMOUNT))
        return columns

    def read(self, staging: Staging) -> tuple[Table | None, DecimalMark | None]:
        """The details of every staged row, and the decimal mark of the amounts. Features stay text."""
        import pyarrow as pa

        columns = {}
        if self.in_log:
            select = ", ".join(f"nfc_normalize(detail{n})" for n in range(len(self.in_log)))
            table = staging.arrow(f"SELECT {select} FROM rows ORDER BY rowid").combine_chunks()
            columns = dict(zip(self.in_log, table.columns, strict=True))
        decimal = self.config.decimal
        if self.config.amount is not None:
            columns[AMOUNT], decimal = read_amounts(staging, self.config)
        return pa.table(columns) if columns else None, decimal

    def of_users(self, user_ids: tuple[str, ...]) -> dict[str, Any]:
        """Each detail of the users' table as an Arrow array, with a value or a null for each of the ids."""
        if self.users is None or not self.in_users:
            return {}
        row_of_user = _rows_in(self.users, user_ids)
        return {detail: self.users[name].take(row_of_user) for detail, name in self.in_users.items()}

    def join_users(self, rows: Rows) -> Table | None:
        """The details of the rows with those of their users. The columns are sorted by name."""
        import pyarrow as pa

        details = rows.details
        joined = {} if details is None else dict(zip(details.column_names, details.columns, strict=True))
        if self.users is not None and self.in_users:
            rows.report.unlisted_users = _rows_in(self.users, rows.user_ids).null_count
            joined |= {
                detail: values.take(rows.user) for detail, values in self.of_users(rows.user_ids).items()
            }
        return pa.table(dict(sorted(joined.items()))) if joined else None


def _rows_in(users: Table, user_ids: tuple[str, ...]) -> Any:
    """Each id's row in the users' table, or null."""
    import pyarrow as pa
    import pyarrow.compute as pc

    ids = pa.array([unicodedata.normalize("NFC", user_id) for user_id in user_ids], pa.string())
    return pc.index_in(ids, users[0].combine_chunks())


def _remedy(detail: str) -> str:
    if detail.startswith(USER_FEATURE):
        return "data.user_features names it, so give that column here or in data.users_path"
    return f"data.{'amount' if detail == AMOUNT else 'features'} names it, so give that column"
