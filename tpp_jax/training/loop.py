"""The loop over epochs. It can be stopped and resumed at any step without changing the result."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tpp_jax.config import TrainConfig
from tpp_jax.errors import InputError, NumericalError
from tpp_jax.events.batching.masking import give_one_event_the_reserved_mark
from tpp_jax.events.dataset import EventData
from tpp_jax.events.slots import Batch
from tpp_jax.events.statistics import TrainingStatistics
from tpp_jax.hardware.cores import one_off_compilation
from tpp_jax.hardware.devices import Devices, on_any_host, warn_of_an_idle_accelerator
from tpp_jax.models.model import Model, Params
from tpp_jax.training.checkpoints import Checkpoints, Position
from tpp_jax.training.gradient import unflatten
from tpp_jax.training.policies import policy_for
from tpp_jax.training.reporting import Reporter
from tpp_jax.training.step import Stepper, TrainState, empty_tally
from tpp_jax.training.stopping import deferring_signals, still_improving
from tpp_jax.training.validation import Validator

# A run has diverged once it skips a whole epoch's steps in a row, where that number is kept within these.
FEWEST_SKIPPED = 4
MOST_SKIPPED = 20
STEPS_BETWEEN_AGREEMENTS = 100  # several hosts must wait for each other to agree on saving or stopping


class Trainer:
    """Trains a model, from the latest of the `checkpoints` if there is one.

    Args:
        folder: Where the history and TensorBoard's records go.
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
        self.model = model
        self.config = config
        self.statistics = statistics
        self.checkpoints = checkpoints
        self.publish = publish
        self.policy = policy_for(model)
        self.devices = Devices(config.shards)
        self.batcher = self.policy.training_batcher(data, config, self.devices.shards)
        self.validate = Validator(model, data, statistics.columns, self.devices)

        init = jax.jit(Model.init, static_argnums=0, compiler_options=one_off_compilation())
        params = start(init(model, jax.random.key(config.seed), statistics.mark_shares.astype(np.float32)))
        self.stepper = Stepper(model, config, self.devices, self.batcher.steps, self.batcher.slots_per_step)
        fresh = self.stepper.initial_state(params, self.batcher.carried_rows)
        state, self.best, self.position = self._restore(fresh)
        self.state = self.stepper.place(state)
        self.reporter = Reporter(config, folder, self.batcher.steps)
        self.saved_at = time.monotonic()
        self.signals: list[int] = []

    def _restore(self, fresh: TrainState) -> tuple[TrainState, np.ndarray, Position]:
        """The state, the best parameters and the position from which training goes on."""
        restored = self.checkpoints.restore(fresh) if self.checkpoints else None
        state, best, position = restored or (fresh, np.array(fresh.params), Position())
        layout = [self.config.batch_size, self.config.max_length, self.devices.shards]
        same_carry = jax.tree.map(np.shape, state.carry) == jax.tree.map(np.shape, fresh.carry)
        if position.layout not in (None, layout) or not same_carry:
            # The epoch is now cut into other steps, so it starts again, from the parameters that it reached.
            state = state._replace(carry=fresh.carry, tally=fresh.tally)
            position.steps = 0
        position.layout = layout
        return state, best, position

    def train(
        self, introduction: str = "", on_epoch: Callable[[dict[str, Any]], None] | None = None
    ) -> tuple[Params, list[dict[str, Any]]]:
        """The parameters of the best epoch, and the record of every epoch."""
        history = self.position.history
        warn_of_an_idle_accelerator()
        self._introduce(introduction)
        with contextlib.ExitStack() as stack:
            stack.callback(self.reporter.close)
            stack.enter_context(_explaining_lack_of_memory())
            self.reporter.begin(history)
            if self.checkpoints:
                stack.callback(self.checkpoints.close)
                stack.enter_context(deferring_signals(self.signals))
            while len(history) < self.config.epochs and self._improving():
                self.run_epoch()
                if on_epoch:
                    on_epoch(dict(history[-1]))
            self.save()
        if not self.position.best_epoch:
            raise NumericalError("The validation score was never finite: lower train.learning_rate.")
        return unflatten(self.model, self.best), history

    def _introduce(self, introduction: str) -> None:
        say = self.reporter.say
        epochs = len(self.position.history)
        device_count = self.devices.mesh.size
        if introduction:
            say(introduction)
        if device_count > 1:
            say(f"Training on {device_count} {jax.default_backend()} devices.")
        elif jax.default_backend() != "cpu":
            say(f"Training on 1 {jax.default_backend()} device.")
        if epochs or self.position.steps:
            say(f"Resuming after {epochs} epochs and {self.position.steps} steps.")
        if epochs < self.config.epochs and not self._improving():
            say("It had stopped improving: to go on all the same, raise train.patience.")
        elif epochs < self.config.epochs:
            say("Scores are log-likelihoods per event, so higher is better. A * marks the best so far.")

    def _improving(self) -> bool:
        return still_improving(self.position.history, self.config, self.policy.impatience)

    def batches(self, epoch: int) -> Iterator[Batch]:
        """The rest of an epoch. It depends on the seed and the epoch alone, so that a run can resume."""
        rng = np.random.default_rng([self.config.seed, epoch])
        columns = self.statistics.hide_rare_marks(rng)
        start = self.position.steps
        for number, batch in enumerate(self.batcher.batches(columns, self.devices.share, rng, start), start):
            if number == 0 and self.devices.share.start == 0:
                give_one_event_the_reserved_mark(batch.slots, self.model.num_marks - 1)
            yield self.devices.distribute(batch)

    def run_epoch(self) -> None:
        position = self.position
        began = time.monotonic()
        epoch = len(position.history) + 1
        self.reporter.begin_epoch(epoch, position.steps)
        for batch in self.batches(epoch):
            self.state = self.stepper.advance(self.state, batch)
            position.steps += 1
            self.reporter.bar.update()
            if jax.process_count() == 1 or position.steps % STEPS_BETWEEN_AGREEMENTS == 0:
                self._save_or_stop_if_due()
        self._stop_if_diverged()

        validation = self.validate(self.state.average)
        improved = bool(np.isfinite(validation) and validation > self._best_score())
        if improved:
            self.best = np.array(self.state.average)
            position.best_epoch = epoch
        position.history.append(self._record(epoch, validation, time.monotonic() - began))
        position.steps = 0
        self.state = self.state._replace(tally=self.devices.replicate(empty_tally()))
        if epoch == 1:
            self.save()  # the run can be loaded from now on
        self.reporter.end_epoch(position.history, improved)
        self._save_or_stop_if_due()

    def _best_score(self) -> float:
        if not self.position.best_epoch:
            return -np.inf
        return self.position.history[self.position.best_epoch - 1]["validation_ll_per_event"]

    def _record(self, epoch: int, validation: float, seconds: float) -> dict[str, Any]:
        """An epoch's line of the history. JSON has no NaN, so a score that is not finite is None."""
        tally = jax.device_get(self.state.tally)
        train = tally.totals.nats_per_event(self.model.scales.unit)
        return {
            "epoch": epoch,
            "train_ll_per_event": train if tally.totals.events and np.isfinite(train) else None,
            "validation_ll_per_event": validation if np.isfinite(validation) else None,
            "kl_per_event": float(tally.totals.kl / max(float(tally.totals.events), 1)),
            "steps": self.position.steps,
            "skipped_steps": int(tally.skipped),
            "seconds": seconds,
        }

    def _save_or_stop_if_due(self) -> None:
        """Save if it is time to. If any host has had a signal, save and stop."""
        overdue = time.monotonic() - self.saved_at >= self.config.checkpoint_seconds
        due, stopping = on_any_host(overdue, bool(self.signals))
        if due or stopping:
            self._stop_if_diverged()
            self.save()
        if stopping:
            self.reporter.say("Saved. Run the same command to go on.")
            raise KeyboardInterrupt if signal.SIGINT in self.signals else SystemExit(128 + signal.SIGTERM)

    def _stop_if_diverged(self) -> None:
        streak = int(self.state.tally.longest_streak)
        if streak >= np.clip(self.batcher.steps, FEWEST_SKIPPED, MOST_SKIPPED):
            self.save()
            kept = " The best epoch so far is kept." if self.position.best_epoch else ""
            raise NumericalError(
                f"{streak} steps in a row were not finite.{kept} "
                "Train into a new folder with a lower train.learning_rate. If the model has a part of your "
                "own, check that its values and gradients are finite."
            )

    def save(self) -> None:
        if self.checkpoints:
            state = self.state._replace(carry=self.devices.collect(self.state.carry))
            self.checkpoints.save(state, self.best, self.position)
        if self.position.best_epoch:
            self.publish(unflatten(self.model, self.best))
        self.saved_at = time.monotonic()


@contextlib.contextmanager
def _explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise InputError(
            "A step of training ran out of memory: run the command again with a smaller train.batch_size, "
            "and it goes on from its last checkpoint."
        ) from error
