"""A trained run, its folder, and the states of its users."""
