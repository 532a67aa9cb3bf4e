"""The training loop of every torch network: mixed precision, checkpoints and early stopping."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from geoliv.core.errors import OutputError
from geoliv.core.files import write_atomically
from geoliv.execution.context import ExecutionContext
from geoliv.execution.device import resolve_device

log = logging.getLogger(__name__)

type History = list[dict[str, float]]
"""For each epoch: its number ``epoch``, its mean batch ``loss``, and the validation metrics."""

_CHECKPOINT_INTERVAL_SECONDS = 60


class TrainingTask(Protocol):
    """The network, data and loss that a `Trainer` optimises. Epochs are numbered from 1."""

    @property
    def network(self) -> nn.Module:
        """The module that contains every parameter."""

    def create_optimiser(self) -> torch.optim.Optimizer:
        """Return a new optimiser for the parameters of `network`."""

    def create_batches(self, rng: np.random.Generator) -> Sequence[Any]:
        """Return the batches of one epoch, shuffled with ``rng``."""

    def compute_loss(self, epoch: int, batch: Any) -> Tensor:
        """Return the scalar training loss of ``batch`` in ``epoch``."""

    def recompute_batch_statistics(self, epoch: int) -> None:
        """Finalise `network` after the last step of the last ``epoch``; by default a no-op."""
        return None

    def validate(self, epoch: int) -> dict[str, float]:
        """Return the metrics to record at the end of ``epoch``; by default none."""
        return {}


@dataclass(frozen=True)
class Trainer:
    """Runs a `TrainingTask`, with mixed precision on CUDA.

    Parameters
    ----------
    epochs
        The maximum number of epochs.
    checkpoint
        The file that is written once a minute, and from which an interrupted training resumes.
        None disables checkpoints.
    context
        Supplies the device, the progress callback and the cancellation event.
    max_stale_epochs
        If set, training stops after this many epochs without a new minimum of the metric
        ``validation_loss``, and the network gets the weights that it had at the minimum.
    seed
        If set, the seed of torch's generator and of one generator that shuffles every epoch.
        By default each epoch is shuffled with its number as the seed. Checkpoints omit generator
        states, so only the default resumes to identical weights.
    single_threaded
        Whether to limit torch to one thread. A small network's step consists of many tiny
        operations, each of which would wait at a barrier for any preempted thread.
    """

    epochs: int
    checkpoint: Path | None
    context: ExecutionContext
    max_stale_epochs: int | None = None
    seed: int | None = None
    single_threaded: bool = False

    def __call__(self, task: TrainingTask) -> History:
        """Train ``task.network`` in place and return the history. It ends on the CPU in eval mode.

        Raises
        ------
        CancelledError
            If the context's cancellation event is set.
        OutputError
            If the checkpoint can't be written.
        """
        with ExitStack() as cleanup:
            if self.single_threaded:
                cleanup.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
            if self.seed is not None:
                cleanup.enter_context(torch.random.fork_rng(devices=[]))
                torch.manual_seed(self.seed)
            history = self._run_epochs(task)
        task.network.cpu().eval()
        return history

    def _run_epochs(self, task: TrainingTask) -> History:
        device = resolve_device(self.context.device, "torch")
        network, optimiser = task.network.to(device), task.create_optimiser()
        autocast = partial(torch.autocast, device, enabled=device == "cuda")
        scaler = torch.amp.GradScaler(enabled=device == "cuda")
        components: dict[str, Any] = {"network": network, "optimiser": optimiser, "scaler": scaler}
        state = self._load_checkpoint(components)
        history, batch_losses = state["history"], state["losses"]
        seeded_rng = None if self.seed is None else np.random.default_rng(self.seed)
        last_save_time = time.monotonic()

        for epoch in range(len(history) + 1, self.epochs + 1):
            rng = seeded_rng or np.random.default_rng(epoch)
            batches = task.create_batches(rng)[len(batch_losses) :]
            label = f"Epoch {epoch} of {self.epochs}"
            with self.context.track_progress(label, len(batches)) as advance:
                for batch in batches:
                    if time.monotonic() - last_save_time >= _CHECKPOINT_INTERVAL_SECONDS:
                        self._save_checkpoint(components, state)
                        last_save_time = time.monotonic()
                    optimiser.zero_grad()
                    with autocast():
                        loss = task.compute_loss(epoch, batch)
                    scaler.scale(loss).backward()
                    scaler.step(optimiser)
                    scaler.update()
                    batch_losses.append(loss.item())
                    advance(1)
            with torch.no_grad(), autocast():
                if epoch == self.epochs:
                    task.recompute_batch_statistics(epoch)
                metrics = task.validate(epoch)
            history.append({"epoch": epoch, "loss": float(np.mean(batch_losses))} | metrics)
            batch_losses.clear()

            if self.max_stale_epochs is not None:
                best_epoch = min(history, key=lambda record: record["validation_loss"])["epoch"]
                if best_epoch == epoch:
                    state["best_weights"] = deepcopy(network.state_dict())
                elif epoch - best_epoch >= self.max_stale_epochs:
                    break
        if "best_weights" in state:
            network.load_state_dict(state["best_weights"])
        return history

    def _load_checkpoint(self, components: dict[str, Any]) -> dict[str, Any]:
        """Restore ``components`` from the checkpoint, if any, and return the loop's own state."""
        if self.checkpoint is None or not self.checkpoint.exists():
            return {"history": [], "losses": []}
        state = torch.load(self.checkpoint, "cpu", weights_only=True)
        for name, component in components.items():
            # A disabled gradient scaler has an empty state, which an enabled one rejects.
            if component_state := state.pop(name):
                component.load_state_dict(component_state)
        log.info(f"Resuming training in epoch {len(state['history']) + 1}.")
        return state

    def _save_checkpoint(self, components: dict[str, Any], state: dict[str, Any]) -> None:
        if self.checkpoint is None:
            return
        content = state | {name: component.state_dict() for name, component in components.items()}
        try:
            write_atomically(self.checkpoint, partial(torch.save, content), "--cache")
        except RuntimeError as error:  # torch.save raises this when the disk is full.
            raise OutputError(
                f"The checkpoint {self.checkpoint} can't be written. Free disk space, or choose "
                "another directory with --cache."
            ) from error
