"""How much is computed at once. A CPU wants what fits its cache, and an accelerator few, large kernels."""

from typing import NamedTuple

import jax


class Sizes(NamedTuple):
    block: int  # numbers in one pass over slots and marks
    rows: int  # users in one call
    lanes: int  # paths that are sampled side by side
    pack: int  # slots in a pack that is only scored
    unrolled: bool  # whether a parallel scan's rounds are written out, which a CPU is too slow to compile


CPU = Sizes(block=2**19, rows=128, lanes=256, pack=512, unrolled=False)
ACCELERATOR = Sizes(block=2**29, rows=4096, lanes=16_384, pack=2**15, unrolled=True)


def sizes() -> Sizes:
    return CPU if jax.default_backend() == "cpu" else ACCELERATOR
