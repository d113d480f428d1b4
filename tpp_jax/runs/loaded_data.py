"""Fitting the result of `load_events` to a run, which may have been trained with other settings."""

from dataclasses import replace
from typing import Any

from tpp_jax.errors import InputError, warn
from tpp_jax.events.config import DataConfig
from tpp_jax.events.dataset import EventData
from tpp_jax.events.details import AMOUNT, BASKET, FEATURE, USER_FEATURE, Table
from tpp_jax.events.entry import with_entry_rule
from tpp_jax.inference.trained import Trained
from tpp_jax.runs.side_tables import AnyRun, with_calendar


def require_prepared(data: Any) -> None:
    if not isinstance(data, EventData):
        raise InputError("This call takes prepared data: pass the result of tpp_jax.load_events.")


def ready_for(run: AnyRun, data: EventData) -> tuple[AnyRun, EventData]:
    """The run with the data's calendar table, and the data as the run would have trained on it."""
    require_prepared(data)
    if data.clock.unit != run.clock.unit:
        raise InputError(
            f"The run measures time in {run.clock.unit} but the data in {data.clock.unit}: "
            "load the data with the settings that it was trained with."
        )
    data = with_entry_rule(as_the_run_reads(run, data), run.config.data.entry)
    run = with_calendar(run, data, {})
    run.model.require_calendar_until(data.end)
    return run, data


def as_the_run_reads(run: Trained, data: EventData) -> EventData:
    """The data in the run's time zone, with exactly the details that the run reads."""
    own = run.config.data
    _require_same_events(own, data.config)
    data = _in_zone_of(run, data)
    log = data.log and replace(
        data.log, clock=data.clock, config=data.config, details=_details_read(own, data.log.details)
    )
    sequences = replace(data.sequences, details=_details_read(own, data.sequences.details))
    return replace(data, sequences=sequences, log=log)


def _require_same_events(own: DataConfig, given: DataConfig) -> None:
    """Refuse data whose events lack something that the run's had, or were formed in another way."""
    lacking = [
        f"{key}={list(getattr(own, key))}"
        for key in ("features", "user_features")
        if not set(getattr(own, key)) <= set(getattr(given, key))
    ]
    if own.amount is not None and given.amount is None:
        lacking.append(f"amount={own.amount!r}")
    if own.baskets != given.baskets:
        lacking.append(f"baskets={own.baskets}")
    if set(own.final_marks) != set(given.final_marks):
        lacking.append(f"final_marks={list(own.final_marks)}")
    if lacking:
        raise InputError(f"The run was trained with {' and '.join(lacking)}: load the data with that too.")


def _details_read(own: DataConfig, details: Table | None) -> Table | None:
    """Only the columns that a run with these settings reads."""
    if details is None:
        return None
    read = {BASKET}
    read.update(FEATURE + name for name in own.features)
    read.update(USER_FEATURE + name for name in own.user_features)
    if own.amount is not None:
        read.add(AMOUNT)
    kept = [name for name in details.column_names if name in read]
    return details.select(kept) if kept else None


def _in_zone_of(run: Trained, data: EventData) -> EventData:
    """Data that was loaded without a zone takes the run's, though its instants stay as they were read."""
    zone = run.clock.timezone
    if not data.clock.dated or data.clock.timezone != "UTC" or zone == "UTC":
        return data
    if data.report.local_times:
        warn(
            f"{data.report.local_times:,} times without a zone were loaded as UTC, but the run's are in "
            f"{zone}. If these are too, pass timezone={zone!r} to load_events."
        )
    # `start` and `end` were read as UTC. Spelling them with their offset keeps them the same instants.
    bounds: dict[str, Any] = {
        key: data.clock.spell_instant(data.clock.instant(value))
        for key in ("start", "end")
        if (value := getattr(data.config, key)) is not None
    }
    return replace(data, clock=replace(data.clock, timezone=zone), config=replace(data.config, **bounds))
