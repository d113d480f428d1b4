"""How what earlier releases stored maps to today's names."""

from typing import Any

import jax

from tpp_jax.inference.trained import Trained


def digests_of(run: Trained) -> tuple[str, ...]:
    """Every digest by which a states file, of any format, may name this run."""
    return (run.digest,)


def state_arrays_of_format_1(run: Trained, matrices: list[Any]) -> dict[str, Any]:
    """A states file of format 1 held a stream's state by position, as matrices with a row for each user."""
    paths = jax.tree.leaves_with_path(jax.eval_shape(lambda: run.model.bind(run.params).fresh_state()))
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths]
    return dict(zip(names, matrices, strict=True))
