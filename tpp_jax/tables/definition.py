"""How a table is defined, and the helpers that several tables share.

The file `NAME_table.py` holds a function `NAME`, which is marked with `@table` and returns `Rows`. In Python
it gives one pandas frame. The command `tpp-jax NAME` writes the same rows a part at a time, and takes its
flags from the function's signature and its help from the docstring.
"""

import difflib
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from tpp_jax.errors import InputError
from tpp_jax.events.config import names_in
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.io.local_output import to_frame
from tpp_jax.runs.snapshots import Snapshot, Users

if TYPE_CHECKING:
    from pandas import DataFrame

# Kinds of argument that take several types in Python. Each carries the options of its flag for argparse.
Log = Annotated[Any, {"help": "A file or quoted glob, like the training one."}]
LogOrStates = Annotated[Any, {"help": "A file or quoted glob, like the training one; or saved states."}]
EarlierStates = Annotated[Any, {"metavar": "OLD"}]
Duration = Annotated[Any, {"metavar": "DURATION"}]
Time = Annotated[Any, {"metavar": "TIME"}]
Times = Annotated[Any, {"metavar": "TIME", "nargs": "+"}]
Marks = Annotated[Any, {"metavar": "MARK", "nargs": "+"}]

_Arguments = ParamSpec("_Arguments")


@dataclass(frozen=True)
class Rows:
    """A table's rows, and the snapshot that they describe.

    There must be at least one part, even if it has no rows, and all parts have the same columns.
    """

    snapshot: Snapshot
    parts: Iterable[pa.Table]

    @classmethod
    def of_open_users(cls, snapshot: Snapshot, parts_of: Callable[[Users], Iterable[pa.Table]]) -> "Rows":
        """The rows of the users who have had no final mark."""
        if len(snapshot.open_users):
            return cls(snapshot, parts_of(snapshot.open_users))
        # A table without rows still has columns, so compute the first user's rows and then drop them.
        return cls(snapshot, (part.slice(0, 0) for part in parts_of(np.arange(1))))


def table(definition: Callable[_Arguments, Rows]) -> Callable[_Arguments, "DataFrame"]:
    """Make a table's public function. `inspect.unwrap` gives the definition back."""

    @functools.wraps(definition)
    def as_frame(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> "DataFrame":
        return to_frame(pa.concat_tables(definition(*args, **kwargs).parts))

    signature = inspect.signature(definition).replace(return_annotation="DataFrame")
    as_frame.__signature__ = signature  # type: ignore[attr-defined]
    return as_frame


def text_column(names: Sequence[str], codes: Int[np.ndarray, " rows"]) -> pa.Array:
    """The names at these positions. Only those in use are converted, since there may be millions."""
    used, position = np.unique(codes, return_inverse=True)
    return pa.array([names[code] for code in used], pa.string()).take(position)


def interval_quantiles(interval: Any) -> tuple[float, float]:
    """The quantiles at the ends of a central interval."""
    if not (isinstance(interval, Real) and 0 < float(interval) < 1):
        raise InputError(f"`interval` is {interval!r}: give a share between 0 and 1, such as 0.9.")
    return (1 - float(interval)) / 2, (1 + float(interval)) / 2


def marks_named(vocabulary: Vocabulary, given: Any, argument: str) -> tuple[int, ...]:
    """The model's numbers for one label or several, which the run must know."""
    if not (labels := names_in(given)):
        raise InputError(f"`{argument}` is empty: name at least one mark.")
    for label in labels:
        if not vocabulary.known([label]):
            nearest = difflib.get_close_matches(label, vocabulary.labels[:-1], n=1, cutoff=0)[0]
            raise InputError(
                f"`{argument}` names {label!r}, which the run does not know. Did you mean {nearest!r}?"
            )
    return vocabulary.known(labels)
