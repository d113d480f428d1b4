"""The classical methods that a model has to beat."""
