"""The same as `tpp-jax train`."""

import sys

from tpp_jax.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
