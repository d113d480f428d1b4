"""The encoders, which read a user's references into a distribution over z."""
