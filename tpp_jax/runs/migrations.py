"""How what earlier releases stored maps to today's names. Nothing else knows the older formats.

Run folder 1 lacks the settings that came with the stream decoder. Run folders 1 and 2, and states file 1, are
from before the factored decoders were made of parts, so their parameters and state arrays have other names.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Final

import numpy as np

from tpp_jax.config import Config
from tpp_jax.events.config import Entry
from tpp_jax.inference.trained import Trained, digest_of
from tpp_jax.models.decoders.factored import FactoredDecoder
from tpp_jax.models.model import Model, Params, resolved

# The only setting that format 1 lacks and whose default today is not how its runs behave.
ENTRY_OF_FORMAT_1: Final = "window"

# Today's prefix of a parameter's name, and the one that it had in formats 1 and 2. The first match counts.
_OLD_PREFIXES = {
    r"decoder\.mark_law\.(draws\.)?mixture\.": "decoder.",
    r"decoder\.(backbone|calendar|time_law|mark_law(\.draws)?)\.": "decoder.",
}
_OLD_PREFIXES_IN_WINDOWS = {r"decoder\.backbone\.history\.": "decoder.cell."} | _OLD_PREFIXES
_OLD_PREFIXES_IN_A_STREAM = {
    r"decoder\.backbone\.details\.": "decoder.notes.",
    r"decoder\.time_law\.": "decoder.steps.",
    r"decoder\.mark_law\.(?=place|group)": "decoder.rare.",
    r"decoder\.amount_law\.": "decoder.amounts.",
} | _OLD_PREFIXES

# Today's name of each array in a stream's state, and its name before.
_OLD_STATE_NAMES = {
    "backbone.memory": "memory",
    "backbone.mass": "mass",
    "backbone.repeats": "repeats",
    "backbone.age": "age",
    "backbone.details": "notes",
    "marks": "counts",
    "marks.counts": "counts",
    "marks.draws": "counts",
    "marks.owners": "holders",
    "silence": "silence",
    "clock.minute": "clock_minute",
    "clock.fraction": "clock_fraction",
}


def upgraded_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """The content of a `run.json` of any format, as today's format would hold it."""
    version = manifest["format"]
    if version >= 3:
        return manifest
    settings = {section: dict(values) for section, values in manifest["config"].items()}
    if version == 1:
        settings["data"]["entry"] = ENTRY_OF_FORMAT_1
        for section in ("model", "train", "eval"):
            settings[section] = _with_true_types(settings[section], vars(getattr(Config(), section)))
    settings["data"].pop("legacy_reading", None)
    if settings["data"].get("baskets"):
        settings["data"]["amount_of"] = "line"  # these runs were trained on the sums of lines
    if settings["model"]["decoder"] in ("stream", "nhp", "ssm", "thp", "attnhp", "hawkes"):
        settings["model"]["cell"] = "auto"  # these ignored whatever it was
    if re.search(r"^stream$|:Stream$", settings["model"]["decoder"]):
        settings["model"]["time_law"] = "steps"  # the only one that a stream had
        settings["model"]["mark_law"] = _mark_law_of_a_stream(settings, len(manifest["marks"]))
    absent: dict[str, Any] = dict.fromkeys(
        ["origin", "trained_until", "calendar", "codebook", "first_events"]
    )
    absent["side_tables"] = []
    changed = {"config": settings, "first_format": version, "common_factor": manifest.get("shocks")}
    return absent | manifest | changed


def _mark_law_of_a_stream(settings: dict[str, Any], num_marks: int) -> str:
    """The law that format 2 had for such data, where today's `auto` would choose another."""
    model = settings["model"]
    if settings["data"]["baskets"]:
        return "baskets" if model["copy"] else "auto"
    return "grouped" if num_marks - 1 > model["common_marks"] else "auto"


def _with_true_types(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Format 1 took any value for a switch, and a truth value for a number."""
    typed = dict(values)
    for name, value in values.items():
        if isinstance(defaults.get(name), bool):
            typed[name] = bool(value)
        elif isinstance(value, bool):
            typed[name] = int(value)
    return typed


def with_defaults_of_format_1(config: Config) -> Config:
    """The command that began a run of format 1 left out settings whose defaults have since changed."""
    entry: Entry = ENTRY_OF_FORMAT_1 if config.data.entry == "first_event" else config.data.entry
    # Such a run has no calendar, so a zone that changed its times would show in the fingerprint.
    data = replace(config.data, timezone="UTC", entry=entry, tick_zone=None)
    return replace(config, data=data, model=resolved(config.model, flat_log=False))


def _old_parameter_names(model: Model) -> dict[str, str]:
    """For each of the model's parameters, its name in formats 1 and 2."""
    prefixes = _OLD_PREFIXES_IN_WINDOWS if model.windowed else _OLD_PREFIXES_IN_A_STREAM

    def old_name(name: str) -> str:
        for pattern, old_prefix in prefixes.items():
            if match := re.match(pattern, name):
                return old_prefix + name[match.end() :]
        return name

    is_factored = isinstance(model.decoder, FactoredDecoder)
    return {name: old_name(name) if is_factored else name for name in model.shapes}


def stored_parameters(model: Model, stored: Mapping[str, np.ndarray]) -> Params:
    """The model's parameters from a `params.npz` of any format.

    The names in the file decide, and not the manifest, which a resumed training rewrites first.
    """
    if all(name in stored for name in model.shapes):
        return {name: stored[name] for name in model.shapes}
    return {name: stored[old_name] for name, old_name in _old_parameter_names(model).items()}


def _old_parameter_order(model: Model) -> list[str]:
    """Today's names, in the order of a flat vector in a checkpoint of formats 1 and 2."""
    old_names = _old_parameter_names(model)
    return sorted(old_names, key=old_names.__getitem__)


def digests_of(run: Trained) -> tuple[str, ...]:
    """Every digest by which a states file, of any format, may name this run."""
    return run.digest, digest_of(run, _old_parameter_order(run.model))


def state_arrays_of_format_1(run: Trained, matrices: list[Any]) -> dict[str, Any]:
    """A states file of format 1 held a stream's state by position, as matrices with a row for each user."""
    model = run.model
    names = ["memory", "counts", "mass", "repeats", "age", "silence"]
    if model.timed:
        names += ["clock_minute", "clock_fraction"]
    if "backbone.details" in model.state_shapes:
        names.append("notes")
    if model.groups:
        names.append("holders")
    return _renamed_state(model, dict(zip(names, matrices, strict=True)))


def upgraded_checkpoint(model: Model, content: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint of formats 1 and 2, with its vectors in today's order and its states by today's names."""
    sizes = {name: int(np.prod(model.shapes[name])) for name in _old_parameter_order(model)}
    old_positions = dict(
        zip(sizes, np.split(np.arange(sum(sizes.values())), np.cumsum([*sizes.values()])[:-1]), strict=True)
    )
    reordering = np.concatenate([old_positions[name] for name in sorted(sizes)])

    latest, carried = {}, {}
    for name, array in content["latest"].items():
        if name.startswith("carry_"):
            carried[name.removeprefix("carry_")] = array
        else:  # a counter, or a vector with an entry for each parameter
            latest[name] = array[reordering] if np.ndim(array) else array
    if carried:
        packs, rows = carried["age"].shape
        matrices = _renamed_state(
            model, {name: array.reshape(packs * rows, -1) for name, array in carried.items()}
        )
        for name, shape in model.state_shapes.items():
            latest["carry_" + name.replace(".", "_")] = matrices[name].reshape(packs, rows, *shape)
    return {"latest": latest, "best": content["best"][reordering]}


def _renamed_state(model: Model, matrices: dict[str, Any]) -> dict[str, Any]:
    names = model.state_shapes
    renamed = {name: matrices[_OLD_STATE_NAMES[name]] for name in names if name in _OLD_STATE_NAMES}
    if "marks.items" in names:  # it used to be summed from the counts whenever it was needed
        fades = matrices["mass"].shape[1]
        over_marks = np.repeat(np.eye(fades, dtype=np.float32), model.num_marks, axis=0)
        renamed["marks.items"] = matrices["counts"] @ over_marks
    return renamed
