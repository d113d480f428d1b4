"""Every windowed decoder, and every encoder, with the compiler's optimisation on, as users have it."""

import jax
import numpy as np
import pytest
from zoo import REFERENCES, THREE

import tpp_jax
from tpp_jax import functional
from tpp_jax.events.vocabulary import Vocabulary
from tpp_jax.models.network import ENCODERS, decoder_class
from tpp_jax.models.registry import DECODERS
from tpp_jax.process.base import take

pytestmark = pytest.mark.slow

TINY = {"hidden_size": 3, "mark_size": 2, "time_size": 2, "encoder_size": 2, "latent_size": 2}
TINY |= {"knots": 4, "components": 2, "state_size": 2, "layers": 1, "context": 2}
WINDOWED = [name for name in DECODERS if decoder_class(name).WINDOWED]
# A decoder sees only z, so one decoder can try the other encoders for all.
PAIRS = [(name, "pooled") for name in WINDOWED]
PAIRS += [("hazard", name) for name in ("none", *ENCODERS) if name != "pooled"]


@pytest.mark.parametrize(("decoder", "encoder"), PAIRS)
def test_a_pair_scores_a_sequence_and_reads_references_only_through_an_encoder(decoder, encoder):
    model = tpp_jax.Model(tpp_jax.ModelConfig(decoder=decoder, encoder=encoder, **TINY), num_marks=3)
    rng = np.random.default_rng(0)
    params = {name: 0.3 * rng.normal(size=shape).astype(np.float32) for name, shape in model.shapes.items()}
    run = tpp_jax.Run(tpp_jax.Config(), model, params, Vocabulary.of("01"))
    examples = run.to_arrays([THREE] * 2, [REFERENCES, []])
    score = jax.jit(
        lambda params, example: functional.log_likelihood(model, params, example, jax.random.key(0), draws=0),
        compiler_options={"xla_backend_optimization_level": 3},
    )
    known, new = (float(score(params, take(examples, n))) for n in range(2))
    assert np.isfinite(known + new) and (known == new) == (encoder == "none")
