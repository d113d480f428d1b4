"""A run's metrics.json and report.html, and whether they still describe it."""

import hashlib
import inspect
import itertools
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tpp_jax import __version__
from tpp_jax.evaluation.evaluating import run_tasks
from tpp_jax.evaluation.held_out import HeldOut
from tpp_jax.evaluation.names import PLAIN, TASKS
from tpp_jax.hardware.devices import is_first_host, on_any_host
from tpp_jax.io.files import write_text


def bring_up_to_date(
    held_out: HeldOut, tasks: tuple[str, ...], *, reuse: bool, progress: bool = False
) -> dict[str, Any]:
    """Run the tasks, store their results with those that are still valid, and return all of them.

    With `reuse`, a task whose stored result is valid is not run again.
    """
    folder = held_out.run.folder
    if folder is None:
        return run_tasks(held_out, tasks)
    suffix = "" if held_out.split == "test" else f"-{held_out.split}"
    path = folder / f"metrics{suffix}.json"
    page = folder / f"report{suffix}.html"

    valid = _still_valid(held_out, path)
    reusable = valid if reuse else {}
    # All hosts must run the same tasks, even if they do not see the same files.
    missing = on_any_host(*(task not in reusable for task in tasks))
    to_run = tuple(itertools.compress(tasks, missing))
    found = valid | run_tasks(held_out, to_run, progress=progress and is_first_host())
    metrics = {task: found[task] for task in TASKS if task in found}

    written = []
    if to_run and is_first_host():
        text = json.dumps(metrics, indent=1, allow_nan=False) + "\n"
        write_text(path, text)
        write_text(_stamp_file(path), _stamp(held_out, text))
        written.append(path)
    if tasks != PLAIN and (to_run or any(on_any_host(not page.exists()))):
        from tpp_jax.evaluation.report.page import report_page

        # Every host takes part, because the page's examples run the model.
        html = report_page(held_out, metrics)
        if is_first_host():
            write_text(page, html)
            written.append(page)
    elif written and not valid and page.exists():
        print(f"{page} is from an earlier evaluation: renew it with --tasks all.", file=sys.stderr)
    if written:
        print(f"Wrote {' and '.join(map(str, written))}", file=sys.stderr)
    return metrics


def _stamp_file(path: Path) -> Path:
    return path.with_name(f".{path.stem}.stamp")


def _stamp(held_out: HeldOut, text: str) -> str:
    """A digest of the text of metrics.json, and of everything that its figures depend on."""
    data = held_out.data
    run = held_out.run
    settings = (
        asdict(held_out.config),
        held_out.effort,
        data.config.references,
        data.config.max_references,
        data.config.entry,
    )
    digest = hashlib.sha256(repr((__version__, text, data.fingerprint, settings, run.model)).encode())
    for array in (data.split, *(run.params[name] for name in sorted(run.params))):
        digest.update(np.asarray(array).tobytes())
    for part in run.model.own_parts:  # the user may have edited them
        digest.update(Path(inspect.getfile(part)).read_bytes())
    return digest.hexdigest()


def _still_valid(held_out: HeldOut, path: Path) -> dict[str, Any]:
    """The stored results if their stamp matches, and otherwise none."""
    try:
        text = path.read_text(encoding="utf-8")
        stamp = _stamp_file(path).read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError):
        return {}
    return json.loads(text) if stamp == _stamp(held_out, text) else {}
