"""Which data settings describe a file, and so may change with each new one, and which belong to the run."""

from dataclasses import replace
from typing import Any

from tpp_jax.errors import InputError
from tpp_jax.events.config import SIDE_TABLES, DataConfig
from tpp_jax.inference.trained import Trained
from tpp_jax.runs.side_tables import latest_side_table

# How a file is written. A new file is taken to be like the training file, unless the caller says otherwise.
INHERITED = (
    *("user", "time", "mark", "epoch_unit", "time_format", "decimal", "encoding", "separator", "quote"),
    *("skip_rows", "header", "incomplete_rows", "ties", "timezone", "aware_times", "amount"),
    *("time_of_day", "sheet", "tick_zone", "event_id", "ignore_users", "amount_of"),
)
# All the settings that a caller may give with a new file.
READING = (*INHERITED, *SIDE_TABLES, "start", "end", "tick", "cache", "use_cache")
# What the run takes an event to be. These always come from the run.
MEANING = ("features", "user_features", "baskets", "final_marks")


def settings_for_file(run: Trained, given: dict[str, Any]) -> dict[str, Any]:
    """The settings with which to read a new file: those that are given, and else the run's."""
    own = run.config.data
    for key in given:
        if key in vars(own) and key not in READING:
            raise InputError(f"data.{key} belongs to the run and cannot change here: leave it out.")
    settings = {key: getattr(own, key) for key in (*INHERITED, *MEANING, "use_cache")}
    if "users_path" not in given:
        settings["users_path"] = latest_side_table(run, "users_path")
    if "epoch_unit" in given:
        settings["time_format"] = None
    if "timezone" in given:
        del settings["aware_times"]
    elif own.aware_times is None:
        # Passing on the run's default zone must not count as asking for dates that carry a zone.
        settings["aware_times"] = own.timezone != "UTC"
    return settings | given


def as_history(run: Trained, config: DataConfig) -> DataConfig:
    """A file's settings, with the run's own for how a model reads a user's past."""
    own = run.config.data
    return replace(
        config,
        window=run.clock.spell_duration(run.model.window),
        entry=own.entry,
        seed=own.seed,
        max_references=own.max_references,
        references="earlier",  # A state can only look back, whatever the run referred to in training.
    )
