"""What a person sees of training: the progress bar, the history file and TensorBoard."""

import sys
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tpp_jax.config import TrainConfig
from tpp_jax.hardware.devices import is_first_host
from tpp_jax.io.files import write_history


class Reporter:
    """Only the first host shows or writes anything."""

    def __init__(self, config: TrainConfig, folder: Path | None, steps_per_epoch: int) -> None:
        self.folder = folder if is_first_host() else None
        self.shown = config.progress and is_first_host()
        # With `disable=None`, tqdm draws the bar only on a terminal.
        self.bar = tqdm(total=steps_per_epoch, unit="step", leave=False, disable=None if self.shown else True)
        self.wants_board = config.tensorboard
        self.board: Any = None

    def begin(self, history: list[dict[str, Any]]) -> None:
        """Rewrite the records from the checkpoint's history. A killed run's files may not agree with it."""
        if self.wants_board and self.folder:
            from tensorboardX import SummaryWriter

            for earlier in self.folder.glob("tensorboard/events.out.tfevents.*"):
                earlier.unlink()
            self.board = SummaryWriter(str(self.folder / "tensorboard"), flush_secs=10)
        self._record(history, history)

    def say(self, text: str) -> None:
        if self.shown:
            self.bar.write(text, file=sys.stderr)

    def begin_epoch(self, epoch: int, steps_done: int) -> None:
        self.bar.reset()
        self.bar.set_description(f"epoch {epoch}")
        self.bar.update(steps_done)

    def end_epoch(self, history: list[dict[str, Any]], improved: bool) -> None:
        last = history[-1]
        train = _spelled(last["train_ll_per_event"])
        validation = _spelled(last["validation_ll_per_event"])
        line = f"epoch {last['epoch']:3}  train {train}  validation {validation}  {last['seconds']:.1f} s"
        if improved:
            line += "  *"
        if last["skipped_steps"]:
            line += f"  skipped {last['skipped_steps']} steps"
        self.say(line)
        self._record(history, [last])

    def _record(self, history: list[dict[str, Any]], new: list[dict[str, Any]]) -> None:
        if self.folder:
            write_history(self.folder, history)
        if self.board is None:
            return
        for record in new:
            for name, value in record.items():
                if name != "epoch" and value is not None:
                    self.board.add_scalar(name, value, record["epoch"])

    def close(self) -> None:
        self.bar.close()
        if self.board:
            self.board.close()


def _spelled(score: float | None) -> str:
    return "not finite" if score is None else f"{score:.4f}"
