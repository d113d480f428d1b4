import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from tpp_jax.extend import Status
from tpp_jax.integrators import GaussLegendre

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"


def test_the_examples_run_and_give_what_the_page_says(monkeypatch):
    page = types.ModuleType("extending_page")
    monkeypatch.setitem(sys.modules, page.__name__, page)
    for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(example, vars(page))

    assert np.isfinite(page.value) and page.gradient.keys() == page.run.params.keys()
    background = page.echo.intensity(page.sequences[1], [0.5]).sum()
    assert page.scores[1] == pytest.approx(-background, rel=1e-5)
    np.testing.assert_allclose(page.by_midpoints, page.scores, atol=1e-4)
    assert page.messages == [Status.DONE.message] * 2
    assert page.comparison.table.rule.tolist() == ["gauss_legendre", "Midpoint"]
    assert page.comparison.cheapest(0.01) == GaussLegendre(24)
