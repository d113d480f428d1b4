"""The objective, the step, the loop and its checkpoints."""
