"""Comparing integration rules, each with several numbers of points."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from tpp_jax.errors import InputError, require_whole
from tpp_jax.evaluation.integrals.measurement import Bench
from tpp_jax.evaluation.integrals.problem import of_known, of_run
from tpp_jax.events.dataset import EventData
from tpp_jax.inference.trained import Trained
from tpp_jax.io.files import replacing
from tpp_jax.models.model import full_precision
from tpp_jax.process.base import HasIntegral
from tpp_jax.process.integrators import RULES, ClosedForm, Integrator

Rule = Integrator | ClosedForm

# Points per gap, or per sequence for `uniform`. The paper trains on 150 and evaluates on 500.
BUDGETS = {
    "uniform": (25, 150, 500),
    "stratified": (2, 8, 24),
    "trapezoid": (4, 20, 48),
    "gauss_legendre": (2, 4, 8, 12, 24, 48),
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Row i of `table`, a pandas frame, measures `rules[i]`. Errors are in nats per sequence."""

    title: str
    rules: tuple[Rule, ...]
    table: Any
    uncertainty: float  # of the float64 reference, in nats per sequence

    def cheapest(self, tolerance: float) -> Rule | None:
        """The quickest rule that is accurate enough.

        Args:
            tolerance: The largest RMS error, in nats per sequence.

        Returns:
            That rule, or `None` if there is none.

        Examples:
            >>> comparison.cheapest(0.01)
            GaussLegendre(points=24, warp=True)
        """
        good = self.table[self.table.rms_error <= tolerance]
        return self.rules[good.microseconds_per_sequence.idxmin()] if len(good) else None

    def save(self, folder: str | os.PathLike[str], tolerance: float = 0.01) -> tuple[Path, Path]:
        """Write the table and a plot of error against cost.

        Args:
            folder: Where to write them. It is created if necessary.
            tolerance: The plot has a line at this error, and marks the cheapest rule within it.

        Returns:
            The paths of the two files.

        Examples:
            >>> [path.name for path in comparison.save("integrals")]
            ['integrals.csv', 'integrals.png']
        """
        from tpp_jax.evaluation.integrals.plot import error_against_cost

        Path(folder).mkdir(parents=True, exist_ok=True)
        table = Path(folder, "integrals.csv")
        plot = Path(folder, "integrals.png")
        with replacing(table) as scratch:
            self.table.to_csv(scratch, index=False, float_format="%.6g")
        best = self.cheapest(tolerance)
        row = None if best is None else self.rules.index(best)
        figure = error_against_cost(self.table, self.title, tolerance, row)
        with replacing(plot) as scratch:
            figure.savefig(scratch, dpi=130)
        return table, plot

    def __repr__(self) -> str:
        headings = {
            "points_per_sequence": "points/seq",
            "bias_standard_error": "±",
            "rms_error": "RMS error",
            "max_error": "max error",
            "gradient_variance": "grad variance",
            "microseconds_per_sequence": "µs/seq",
            "megabytes": "MB",
        }
        shown = self.table.astype({"points": object}).fillna({"points": ""}).rename(columns=headings)
        text = shown.to_string(
            index=False, float_format=lambda x: f"{x:.0f}" if 100 <= x < 1e6 else f"{x:.3g}"
        )
        return f"{self.title}. Errors are in nats per sequence.\n{text}"


def _built_in_rules(closed_form: bool) -> list[Rule]:
    rules: list[Rule] = [ClosedForm()] if closed_form else []
    for name, budgets in BUDGETS.items():
        rules += [RULES[name](points, warp) for warp in (False, True) for points in budgets]
    return rules


def _describe(rule: Rule) -> dict[str, Any]:
    """The columns that name a rule. A built-in one has its name in a config, and a user's its class name."""
    names: dict[Any, str] = {ClosedForm: "closed_form"} | {kind: name for name, kind in RULES.items()}
    return {
        "rule": names.get(type(rule), type(rule).__name__),
        "warp": getattr(rule, "warp", False),
        "points": getattr(rule, "points", None),
    }


@full_precision
def compare(
    run: Trained | str = "hawkes",
    data: EventData | None = None,
    *,
    extra: Sequence[Integrator] = (),
    rules: Sequence[Rule] | None = None,
    sequences: int = 128,
    repeats: int = 8,
    seed: int = 0,
    progress: bool = False,
) -> Comparison:
    """Measure integrators against the closed form in float64, or else against converged quadrature.

    Args:
        run: A trained run, or a built-in process: `hawkes` or `self_correcting`.
        data: For a run, the data whose test split supplies the sequences.
        extra: Your own integrators, which join the others.
        rules: Rules to measure in place of the built-in ones.
        sequences: The most sequences to measure on.
        repeats: How often to repeat each random rule.
        seed: Seeds the choice of sequences, and the random rules.
        progress: Show a progress bar.

    Returns:
        The error and the cost of each rule.

    Examples:
        >>> rules = [integrators.GaussLegendre(24)]
        >>> comparison = integrators.compare("hawkes", rules=rules, sequences=8)
        >>> comparison.table["rule"].tolist()
        ['gauss_legendre']
    """
    import pandas as pd

    require_whole("sequences", sequences, 1)
    require_whole("repeats", repeats, 2)
    require_whole("seed", seed, 0)
    for rule in (*(rules or ()), *extra):
        if isinstance(rule, type) or not isinstance(rule, Integrator | ClosedForm):
            raise InputError(f"{rule!r} is not an integrator: give an object with `nodes(gaps, key)`.")
    if rules is not None and not (rules or extra):
        raise InputError("`rules` and `extra` are both empty: give at least one integrator.")
    if isinstance(run, str):
        problem = of_known(run, sequences, seed)
    elif isinstance(data, EventData):
        problem = of_run(run, data, sequences, seed)
    else:
        raise InputError("A run needs sequences to integrate: pass the result of load_events as `data`.")

    if rules is None:
        rules = _built_in_rules(isinstance(problem.process(problem.params), HasIntegral))
    all_rules = (*rules, *extra)
    bench = Bench(problem, repeats, seed)
    bar = tqdm(all_rules, "Rules", leave=False, disable=None if progress else True)
    table = pd.DataFrame([_describe(rule) | bench.measure(rule) for rule in bar]).astype({"points": "Int64"})
    events = np.count_nonzero(problem.slots.event)
    title = f"Integrals of {problem.title}: {problem.num_sequences:,} sequences, {events:,} events"
    return Comparison(title, all_rules, table, bench.uncertainty)
