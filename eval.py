"""The same as `tpp-jax eval`."""

import sys

from tpp_jax.cli import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
