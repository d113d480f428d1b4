"""The windowed factored decoder with a log-normal mixture over gaps (Shchur, Biloš and Günnemann, 2020)."""

from tpp_jax.models.decoders.hazard import Hazard


class LogNormal(Hazard):
    TIME_LAW = "lognormal"
