"""The fit of what all users have in common, which comes before the network is trained."""
