"""The conversions of `events.zones` as SQL functions, so that DuckDB's own rules for zones are never used."""

from collections.abc import Callable
from typing import Any

from tpp_jax.events import zones
from tpp_jax.io.formats.base import Connection


def define_zone_functions(connection: Connection, timezone: str) -> None:
    """Define `to_utc(microseconds, zone)` and `to_local(microseconds, zone)`. The zone '' is `timezone`."""
    connection.complete()  # An earlier result that was not fetched to its end would block this.
    for convert in (zones.to_utc, zones.to_local):
        function = _on_arrow_columns(convert, timezone)
        connection.create_function(convert.__name__, function, ["BIGINT", "VARCHAR"], "BIGINT", type="arrow")


def _on_arrow_columns(
    convert: Callable[[zones.Microseconds, str], zones.Microseconds], timezone: str
) -> Callable[[Any, Any], Any]:
    import pyarrow as pa

    def converted(times: Any, names: Any) -> Any:
        microseconds = times.to_numpy().copy()  # DuckDB passes no row that has a NULL.
        encoded = names.combine_chunks().dictionary_encode()
        for code, name in enumerate(encoded.dictionary.to_pylist()):
            in_zone = encoded.indices.to_numpy() == code
            zone = zones.zone_names()[name.lower()] if name else timezone
            microseconds[in_zone] = convert(microseconds[in_zone], zone)
        return pa.array(microseconds)

    return converted
