"""q(z | references): a mixture of diagonal Gaussians for each target sequence."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray


class Posterior(NamedTuple):
    """An equal-weight mixture of the components that are present, which are the last ones."""

    means: Float[Array, "... components latent"]
    log_scales: Float[Array, "... components latent"]
    present: Bool[Array, "... components"]

    @property
    def mean(self) -> Float[Array, "... latent"]:
        return (self.means * self.present[..., None]).sum(-2) / self.present.sum(-1, keepdims=True)

    def sample(self, key: PRNGKeyArray) -> Float[Array, "... latent"]:
        """One draw, through which gradients reach the chosen component."""
        component_key, noise_key = jax.random.split(key)
        count = self.present.sum(-1)
        from_last = (jax.random.uniform(component_key, count.shape) * count).astype(jnp.int32)
        chosen = (jnp.arange(self.present.shape[-1])[::-1] == from_last[..., None])[..., None]
        mean, log_scale = (self.means * chosen).sum(-2), (self.log_scales * chosen).sum(-2)
        return mean + jnp.exp(log_scale) * jax.random.normal(noise_key, mean.shape)

    def log_ratio(self, z: Float[Array, "... latent"]) -> Float[Array, "..."]:
        """log q(z) − log N(z; 0, I), whose mean under q is the KL divergence from the prior."""
        scores = (z[..., None, :] - self.means) * jnp.exp(-self.log_scales)
        components = jnp.where(self.present, -(scores**2 / 2 + self.log_scales).sum(-1), -jnp.inf)
        return jax.nn.logsumexp(components, -1) - jnp.log(self.present.sum(-1)) + (z**2).sum(-1) / 2
