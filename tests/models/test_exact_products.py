"""`train.precision` may round the products of the network's layers, and no others."""

from pathlib import Path

import jax
import jax.extend
import pytest
from test_part_contract import KEY, model_with, random_slots

from tpp_jax.events.slots import Batch
from tpp_jax.training.objective import Objective, stream_totals

pytestmark = pytest.mark.xdist_group("parts")

# Each of these multiplies by a matrix of learned weights or embeddings.
LAYERS = ("nnx/nn/linear.py", "layers/dense.py", "histories/")
LINES_OF_LAYERS = ("hidden @ kernel", "@ self.waves", "@ knots", "@ embedding.embedding", "@ self.table")


def products(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield equation
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from products(inner)


def source_of(equation):
    """The file and the line that asked for a product."""
    frame = next(frame for frame in equation.source_info.traceback.frames if "/jax/" not in frame.file_name)
    return frame.file_name, Path(frame.file_name).read_text().splitlines()[frame.line_num - 1].strip()


@pytest.mark.parametrize("settings", [{}, {"time_law": "steps", "mark_law": "baskets"}], ids=str)
@pytest.mark.slow
def test_only_the_layers_round_their_products(settings):
    model, params = model_with(**settings)
    assert model.calendar.season is not None
    objective = Objective(model, "auto", points=4, warp=True, draws=1, reference_dropout=None)
    batch = Batch(random_slots(), None)
    with jax.default_matmul_precision("bfloat16"):
        traced = jax.make_jaxpr(lambda params: stream_totals(objective, params, batch, KEY, None))(params)
    is_exact = {
        equation: equation.params["precision"] == (jax.lax.Precision.HIGHEST,) * 2
        for equation in products(traced.jaxpr)
    }
    rounded = {source_of(equation) for equation, exact in is_exact.items() if not exact}
    of_layers = {
        (file, line)
        for file, line in rounded
        if any(name in file for name in LAYERS) or any(text in line for text in LINES_OF_LAYERS)
    }
    assert of_layers and rounded - of_layers == set()
