"""Whether a training command may go on in a folder that already holds a run."""

from dataclasses import asdict, replace
from pathlib import Path

from tpp_jax.config import Config
from tpp_jax.errors import InputError
from tpp_jax.inference.trained import Trained
from tpp_jax.models.model import resolved
from tpp_jax.runs import migrations

# Settings that cannot change what training makes of the same data.
INCIDENTAL = {
    "data": {
        "path",
        "validation_path",
        "test_path",
        "users_path",
        "calendar_path",
        "aware_times",
        "cache",
        "use_cache",
        # Reading fills these in, and the fingerprint covers the amounts that they lead to.
        "decimal",
        "amount_of",
    },
    "train": {"checkpoint_seconds", "tensorboard", "progress"},
}

# Raising one of these settings under `train` lets a training go on.
RAISABLE = ("epochs", "patience")
# These may change in an unfinished run, which may have run out of memory.
SIZES_OF_A_STEP = ("batch_size", "max_length", "shards")


def completed_config(config: Config, stored: Trained, flat_log: bool) -> Config:
    """Fill in what a command leaves open, as it was filled in when the stored run began."""
    shards = config.train.shards or stored.config.train.shards
    config = replace(config, train=replace(config.train, shards=shards))
    if stored.first_format == 1:
        return migrations.with_defaults_of_format_1(config)
    # What `auto` means for these depends on the data and on the release.
    parts = {name: getattr(stored.config.model, name) for name in ("cell", "time_law", "mark_law")}
    left_open = {name: part for name, part in parts.items() if getattr(config.model, name) == "auto"}
    return replace(config, model=resolved(replace(config.model, **left_open), flat_log))


def asks_for_more(config: Config, stored: Trained) -> bool:
    return any(getattr(config.train, name) > getattr(stored.config.train, name) for name in RAISABLE)


def refuse_other_run(folder: Path, stored: Trained, config: Config, fingerprint: str, finished: bool) -> None:
    changes = _changes(stored.config, config, finished)
    if not changes and fingerprint == stored.fingerprint:
        return
    cause = "; ".join(changes[:3]) or "it was trained on other data"
    remedy = "Choose another --out, or delete that folder."
    if fingerprint != stored.fingerprint:
        remedy += (
            " To go on from its parameters with this data, give it as train.init_from, with another --out."
        )
        if stored.first_format == 1:
            cause += ". It began under format 1, whose rules read the times of some files differently"
    raise InputError(f"{folder} holds another run: {cause}. {remedy}")


def _changes(stored: Config, given: Config, finished: bool) -> list[str]:
    """The differences that make the given settings those of another run."""
    old_sections, new_sections = asdict(stored), asdict(given)
    changes = []
    for section in ("data", "model", "train"):
        for name, new in new_sections[section].items():
            old = old_sections[section][name]
            raised = name in RAISABLE and new > old
            resized = name in SIZES_OF_A_STEP and not finished
            if new != old and not (raised or resized or name in INCIDENTAL.get(section, ())):
                changes.append(f"{section}.{name} was {old!r} and is now {new!r}")
    return changes
