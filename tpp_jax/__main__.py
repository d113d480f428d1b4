from tpp_jax.cli import main

main()
