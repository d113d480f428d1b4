"""How much is computed at once. A CPU wants what fits its cache, and an accelerator few, large kernels."""

import functools
from typing import NamedTuple

import jax

BYTES_PER_NUMBER = 256  # of device memory, for each number in a block; a program holds several such arrays
ASSUMED_MEMORY = 2**34  # bytes, for an accelerator that does not report its memory


class Sizes(NamedTuple):
    block: int  # numbers in one pass over slots and marks, or in the states of one call
    rows: int  # users in one call
    lanes: int  # paths that are sampled side by side
    pack: int  # slots in a pack that is only scored
    unrolled: bool  # whether a parallel scan's rounds are written out, which a CPU is too slow to compile

    @classmethod
    def of_accelerator(cls, memory: int) -> "Sizes":
        """For so many bytes. Sizes are powers of two, so that similar devices compile the same programs."""
        block = 2 ** (memory // BYTES_PER_NUMBER).bit_length() // 2
        return cls(
            block=block,
            rows=min(block // 2**14, 2**12),
            lanes=min(block // 2**12, 2**14),
            pack=min(block // 2**11, 2**15),
            unrolled=True,
        )


CPU = Sizes(block=2**19, rows=128, lanes=256, pack=512, unrolled=False)


def sizes() -> Sizes:
    return CPU if jax.default_backend() == "cpu" else _of_own_device()


@functools.cache
def _of_own_device() -> Sizes:
    statistics = jax.local_devices()[0].memory_stats() or {}
    return Sizes.of_accelerator(statistics.get("bytes_limit", ASSUMED_MEMORY))
