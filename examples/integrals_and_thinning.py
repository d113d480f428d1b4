"""Monte Carlo integrals against quadrature, and thinning with its dominance check.

python examples/integrals_and_thinning.py
"""

import numpy as np

from tpp_jax import EventSequence, ModelConfig, Run, integrators


def main(sequences: int = 128, futures: int = 2000) -> tuple[integrators.Comparison, dict[str, float]]:
    # The paper draws 150 or 500 uniform times for each sequence. The other two rules work gap by gap.
    rules = [
        integrators.UniformMonteCarlo(150, warp=False),
        integrators.Stratified(2, warp=True),
        integrators.GaussLegendre(12, warp=True),
    ]
    comparison = integrators.compare("hawkes", rules=rules, sequences=sequences)
    print(comparison)

    # Thinning proposes events at a rate that must dominate the intensity. `bound` gets that rate from the
    # decoder. `checked` guesses it, as the paper does, and draws a path again if its check fails.
    run = Run.untrained(ModelConfig(decoder="hawkes", encoder="none"), marks=["a", "b"])
    history = EventSequence([0.2, 0.9], ["a", "b"], end=1.0)
    mean_counts = {}
    for method in ("bound", "checked"):
        samples = run.sample(history, until=6.0, num_samples=futures, method=method)
        mean_counts[method] = float(np.mean([len(sample) for sample in samples]))
        print(
            f"{method}: {mean_counts[method]:.2f} events in a future, from {samples.proposals / futures:.1f} "
            f"proposals. {samples.redrawn} futures were drawn again."
        )
    return comparison, mean_counts


if __name__ == "__main__":
    main()
