"""The commands of docs/walkthrough.md print what the page says, and end in a sound forecast."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from tiny_run import status_of

PAGE = Path(__file__).parents[2] / "docs" / "walkthrough.md"


def test_the_walkthrough_runs_as_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        if language == "python":
            exec(block, {})
        elif language == "yaml":
            Path("orders.yaml").write_text(block)
        for typed, shown in re.findall(r"\$ tpp-jax (.*)\n([^$]*)", block):
            assert status_of(shlex.split(typed)) == shown.startswith("tpp-jax")
            assert set(shown.splitlines()) - {"..."} <= set("".join(capsys.readouterr()).splitlines())

    forecast = pd.read_csv("forecast.csv", dtype={"user": str})
    assert forecast["user"].tolist() == [f"{customer:03}" for customer in range(60)]
    assert forecast["expected_count"].sum() == pytest.approx(855 * 14 / 120, rel=0.2)
    assert set(pd.read_parquet("products.parquet")["mark"]) >= {"Café", "Tea", "Cocoa"}
