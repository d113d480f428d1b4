"""The held-out log-likelihood and its parts (supplement B.2)."""

from typing import Any

from tpp_jax.evaluation.subject import Subject
from tpp_jax.evaluation.terms import pool


def measure(subject: Subject) -> dict[str, Any]:
    return {"split": subject.split} | _pooled(subject, "model")


def measure_baselines(subject: Subject) -> dict[str, Any]:
    return {name: _pooled(subject, name) for name in subject.baselines}


def _pooled(subject: Subject, source: str) -> dict[str, Any]:
    return pool(subject.terms(source), subject.data.user, subject.run.vocabulary.reserved)
