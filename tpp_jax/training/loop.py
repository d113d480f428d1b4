"""Epochs, early stopping, and stopping and resuming without changing the result."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tpp_jax.config import TrainConfig
from tpp_jax.errors import InputError, NumericalError
from tpp_jax.events.batching.streams import StreamBatcher
from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import Batch
from tpp_jax.events.statistics import TrainingStatistics
from tpp_jax.hardware.cores import thread_count
from tpp_jax.hardware.devices import Devices, on_any_host, warn_of_an_idle_accelerator
from tpp_jax.models.model import Model, Params
from tpp_jax.training.batches import batcher_for
from tpp_jax.training.checkpoints import Checkpoints, Position
from tpp_jax.training.gradient import unflatten
from tpp_jax.training.reporting import Reporter
from tpp_jax.training.step import Stepper, empty_tally
from tpp_jax.training.validation import Validator, per_event

FEWEST_SKIPPED, MOST_SKIPPED = 4, 20  # an epoch of skipped steps in a row, within these, stops a run
STREAM_IMPATIENCE = 24  # a stream's tolerance is multiplied by this many times the nats that it has gained
STEPS_BETWEEN_AGREEMENTS = 100  # hosts wait for each other to agree, so they do so seldom


class Trainer:
    """Trains from the folder's checkpoint, if it has one.

    Args:
        publish: Gets the best parameters at each save.
        start: Turns fresh parameters into those with which training begins.
    """

    def __init__(
        self,
        model: Model,
        config: TrainConfig,
        data: EventData,
        statistics: TrainingStatistics,
        folder: Path | None = None,
        checkpoints: Checkpoints | None = None,
        publish: Callable[[Params], None] = lambda params: None,
        start: Callable[[Params], Params] = lambda params: params,
    ) -> None:
        self.config, self.data, self.statistics, self.publish = config, data, statistics, publish
        self.devices = Devices(config.shards)
        self.batcher = batcher_for(model, data, self.devices.shards, config)
        params = start(model.init(jax.random.key(config.seed), statistics.mark_shares.astype(np.float32)))
        self.stepper = Stepper(
            model, config, params, self.devices, self.batcher.steps, self.batcher.slots_a_step
        )
        self.validate = Validator(self.stepper, data, statistics.columns)
        self.checkpoints = checkpoints
        fresh = self.stepper.initial_state(
            params, self.batcher.rows if isinstance(self.batcher, StreamBatcher) else 0
        )
        restored = self.checkpoints and self.checkpoints.restore(fresh)
        state, self.best, self.position = restored or (fresh, np.array(fresh.params), Position())
        layout = [config.batch_size, config.max_length, self.devices.shards]
        shapes = [jax.tree.map(np.shape, each.carry) for each in (state, fresh)]
        if self.position.layout not in (None, layout) or shapes[0] != shapes[1]:
            # The epoch's steps are now other ones, so it starts again, from the parameters that it reached.
            state, self.position.steps = state._replace(carry=fresh.carry, tally=fresh.tally), 0
        self.state, self.position.layout = self.stepper.place(state), layout
        self.reporter = Reporter(config, folder, self.batcher.steps)
        self.saved_at = time.monotonic()
        self.signals: list[int] = []

    def train(
        self, introduction: str = "", on_epoch: Callable[[dict[str, Any]], None] | None = None
    ) -> tuple[Params, list[dict[str, Any]]]:
        """The parameters of the best epoch, and the record of every epoch."""
        position, config = self.position, self.config
        warn_of_an_idle_accelerator()
        if introduction:
            self.reporter.say(introduction)
        if (count := self.devices.mesh.size) > 1 or jax.default_backend() != "cpu":
            self.reporter.say(f"Training on {count} {jax.default_backend()} device{'s' * (count > 1)}.")
        if position.history or position.steps:
            self.reporter.say(f"Resuming after {len(position.history)} epochs and {position.steps} steps.")
        with contextlib.ExitStack() as stack:
            stack.callback(self.reporter.close)
            stack.enter_context(_naming_the_remedy_for_memory())
            self.reporter.begin(position.history)
            if self.checkpoints:
                stack.callback(self.checkpoints.close)
                stack.enter_context(_deferring_signals(self.signals))
            if len(position.history) < config.epochs and not self._improving():
                self.reporter.say("It had stopped improving: to go on all the same, raise train.patience.")
            elif len(position.history) < config.epochs and thread_count() > 1:
                # Tracing the step leaves a core idle, on which validation can compile.
                stack.enter_context(ThreadPoolExecutor(1)).submit(self.validate.compile, self.best)
            while len(position.history) < config.epochs and self._improving():
                self.run_epoch()
                if on_epoch:
                    on_epoch(dict(position.history[-1]))
            self.save()
        if not position.best_epoch:
            raise NumericalError("The validation score was never finite: lower train.learning_rate.")
        return unflatten(self.stepper.model, self.best), position.history

    def _improving(self) -> bool:
        """Whether the last `patience` epochs beat the earlier ones by more than the tolerance."""
        history, patience = self.position.history, self.config.patience
        scores = np.array([record["validation_ll_per_event"] for record in history], float)
        scores = np.nan_to_num(scores, nan=-np.inf)
        # The cap keeps a large log, with its many steps, from stopping while it still gains.
        steps = min(sum(record["steps"] for record in history[-patience:]), 5000)
        earlier, wanted = scores[:-patience].max(initial=-np.inf), self.config.tolerance * steps / 1000
        if not self.stepper.model.windowed and np.isfinite(scores[:1] + earlier).any():
            # A calendar can go on gaining a little for hundreds of epochs.
            wanted *= max(1, STREAM_IMPATIENCE * (earlier - scores[0]))
        to_beat = earlier + wanted
        return len(history) < patience or scores[-patience:].max() > to_beat

    def batches(self, epoch: int) -> Iterator[Batch]:
        """The rest of an epoch. It depends on the seed and the epoch alone, so that a run can resume."""
        rng = np.random.default_rng([self.config.seed, epoch])
        columns = self.statistics.hide_rare_marks(rng)
        start = self.position.steps
        for number, batch in enumerate(self.batcher.batches(columns, self.devices.share, rng, start), start):
            if number == 0 and self.devices.share.start == 0:
                # Where no mark is rare, this one event keeps the reserved mark's rate off zero.
                batch.slots.mark.flat[np.argmax(batch.slots.scored)] = self.stepper.model.num_marks - 1
            yield self.devices.distribute(batch)

    def run_epoch(self) -> None:
        position, began = self.position, time.monotonic()
        epoch = len(position.history) + 1
        self.reporter.begin_epoch(epoch, position.steps)
        for batch in self.batches(epoch):
            self.state = self.stepper.advance(self.state, batch)
            position.steps += 1
            self.reporter.bar.update()
            if jax.process_count() == 1 or position.steps % STEPS_BETWEEN_AGREEMENTS == 0:
                self._attend()
        self._stop_if_diverged()

        validation, tally = self.validate(self.state.average), jax.device_get(self.state.tally)
        best = (
            position.history[position.best_epoch - 1]["validation_ll_per_event"]
            if position.best_epoch
            else None
        )
        improved = bool(np.isfinite(validation) and (best is None or validation > best))
        if improved:
            self.best, position.best_epoch = np.array(self.state.average), epoch
        train = per_event(tally.totals, self.stepper.model.scales.unit)
        position.history.append(
            {
                "epoch": epoch,
                "train_ll_per_event": train if tally.totals.events and np.isfinite(train) else None,
                "validation_ll_per_event": validation if np.isfinite(validation) else None,
                "kl_per_event": float(tally.totals.kl / max(float(tally.totals.events), 1)),
                "steps": position.steps,
                "skipped_steps": int(tally.skipped),
                "seconds": time.monotonic() - began,
            }
        )
        position.steps = 0
        self.state = self.state._replace(tally=self.devices.replicate(empty_tally()))
        if epoch == 1:
            self.save()
        self.reporter.end_epoch(position.history, improved)
        self._attend()

    def _attend(self) -> None:
        """Save if it is time to, and stop if a signal asked."""
        overdue = time.monotonic() - self.saved_at >= self.config.checkpoint_seconds
        due, stopping = on_any_host(overdue, bool(self.signals))
        if due or stopping:
            self._stop_if_diverged()
            self.save()
        if stopping:
            self.reporter.say("Saved. Run the same command to go on.")
            raise KeyboardInterrupt if signal.SIGINT in self.signals else SystemExit(128 + signal.SIGTERM)

    def _stop_if_diverged(self) -> None:
        tally = self.state.tally
        if int(tally.longest_streak) >= np.clip(self.batcher.steps, FEWEST_SKIPPED, MOST_SKIPPED):
            self.save()
            kept = " The best epoch so far is kept." if self.position.best_epoch else ""
            raise NumericalError(
                f"{int(tally.longest_streak)} steps in a row were not finite.{kept} "
                "Train into a new folder with a lower train.learning_rate."
            )

    def save(self) -> None:
        if self.checkpoints:
            state = self.state._replace(carry=self.devices.collect(self.state.carry))
            self.checkpoints.save(state, self.best, self.position)
        if self.position.best_epoch:
            self.publish(unflatten(self.stepper.model, self.best))
        self.saved_at = time.monotonic()


@contextlib.contextmanager
def _naming_the_remedy_for_memory() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise InputError(
            "A step of training ran out of memory: run the command again with a smaller train.batch_size, "
            "and it goes on from its last checkpoint."
        ) from error


@contextlib.contextmanager
def _deferring_signals(received: list[int]) -> Iterator[None]:
    """Note Ctrl-C and SIGTERM, for the loop to act on between steps."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
