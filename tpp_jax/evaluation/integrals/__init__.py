"""The error and cost of every integrator, on a trained model or on a process with a known integral."""
