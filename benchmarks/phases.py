"""Where the time of a warm command goes, on the files of commands.py.

python benchmarks/phases.py --data DATA
"""

import argparse
import functools
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from commands import RETAIL, write_files
from measure import command_cost, median_seconds, print_table, seconds

import tpp_jax
from tpp_jax.cli.runtime import start_jax

WORK = [("predict", "flights", "small"), ("predict", "retail", "retail"), ("forecast", "flights", "year")]


def row(table: str, run_name: str, log_name: str, folder: Path) -> list[str]:
    """Time the command's second run, its imports, and the table alone from states once it is compiled."""
    run_path = folder / "runs" / run_name
    log = folder.parent / f"{log_name}.csv"
    words = [sys.executable, "-X", "importtime", "-m", "tpp_jax", table, run_path, log, "--out", "table.csv"]
    printed = []
    for _ in range(2):
        whole = seconds(
            lambda: printed.append(subprocess.run(words, cwd=folder, capture_output=True, check=True))
        )
    importing = sum(map(int, re.findall(rb"import time: +(\d+)", printed[-1].stderr))) / 1e6
    run = tpp_jax.load(run_path)
    answer = functools.partial(getattr(tpp_jax.tables, table), run, run.track(log))
    alone = median_seconds(answer, 3)
    parts = whole, importing, alone, whole - importing - alone
    return [f"`{table}`, {log.name}", *(f"{part:.1f}" for part in parts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="A folder that holds online_retail.csv.gz.")
    data = parser.parse_args().data
    start_jax()
    with tempfile.TemporaryDirectory() as scratch:
        write_files(Path(scratch), data)
        (folder := Path(scratch, "now")).mkdir()
        for command in ("train", f"train --data.path ../retail.csv {RETAIL} --train.epochs 2"):
            command_cost(command, folder)
        header = ["Seconds", "The command", "Importing", "The table", "The rest"]
        print_table(header, (row(*work, folder) for work in WORK))


if __name__ == "__main__":
    main()
