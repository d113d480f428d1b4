"""The held-out log-likelihood and its parts (supplement B.2)."""

from dataclasses import replace
from typing import Any

from tpp_jax.evaluation.scoring import model_terms
from tpp_jax.evaluation.subject import Subject
from tpp_jax.evaluation.terms import pool
from tpp_jax.models.model import decoder_class


def measure(subject: Subject) -> dict[str, Any]:
    figures = _pooled(subject, "model")
    decoder = decoder_class(subject.run.model.config.decoder)
    exact = subject.config.integrator == "auto" and decoder.has("integral")
    change, events = (0.0, figures["events"]) if exact else _change_on_doubling(subject)
    return {"split": subject.split, **figures, "integral_check": change, "integral_check_events": events}


def measure_baselines(subject: Subject) -> dict[str, Any]:
    return {name: _pooled(subject, name) for name in subject.baselines}


def _pooled(subject: Subject, source: str) -> dict[str, Any]:
    return pool(subject.terms(source), subject.units, subject.run.vocabulary.reserved)


def _change_on_doubling(subject: Subject) -> tuple[float, int]:
    """How far twice the nodes move the log-likelihood an event, at the same z; and the events compared."""
    doubled, most = replace(subject.config, points=2 * subject.config.points), subject.cap(2**14, 2**22)
    usual, finer = (
        model_terms(subject.run, subject.data, subject.index, config, most)
        for config in (subject.config, doubled)
    )
    change, events = 0.0, 0
    for before, after in zip(usual, finer, strict=True):
        change += (after.log_likelihood - before.log_likelihood).sum()
        events += int(before.scored.sum())
    return abs(change) / max(events, 1), events
