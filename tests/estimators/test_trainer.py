from threading import Event

import pytest
import torch
from torch import nn

from geoliv.core.errors import CancelledError
from geoliv.estimators.trainer import Trainer, TrainingTask
from geoliv.execution.context import ExecutionContext


class CountingTask(TrainingTask):
    """Each step adds 1 to a single weight, whose validation loss is its distance from 3."""

    def __init__(self):
        self.module = nn.ParameterList([torch.zeros(())])
        self.thread_counts, self.random_values = [], []

    @property
    def network(self):
        return self.module

    def create_optimiser(self):
        return torch.optim.SGD(self.module.parameters(), lr=1)

    def create_batches(self, rng):
        return [rng.random()]

    def compute_loss(self, epoch, batch):
        self.thread_counts.append(torch.get_num_threads())
        self.random_values.append((batch, torch.rand(()).item()))
        return -self.module[0]

    def validate(self, epoch):
        return {"validation_loss": abs(self.module[0].item() - 3)}


def test_early_stopping_restores_the_best_weights():
    task = CountingTask()
    history = Trainer(99, None, ExecutionContext(), max_stale_epochs=2)(task)
    assert [record["validation_loss"] for record in history] == [2, 1, 0, 1, 2]
    assert task.module[0].item() == 3


def test_seed_and_thread_limit_apply_only_during_training():
    rng_state, thread_count = torch.get_rng_state(), torch.get_num_threads()
    first, second, reseeded = tasks = [CountingTask() for _ in range(3)]
    for task, seed in zip(tasks, (0, 0, 1), strict=True):
        Trainer(2, None, ExecutionContext(), seed=seed, single_threaded=True)(task)
    assert first.random_values == second.random_values != reseeded.random_values
    assert first.thread_counts == [1, 1]
    assert torch.get_num_threads() == thread_count
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_cancellation_stops_after_the_current_step():
    task, cancel = CountingTask(), Event()

    def cancel_after_second_epoch(label, completed, total):
        if (label, completed) == ("Epoch 2 of 9", total):
            cancel.set()

    with pytest.raises(CancelledError):
        Trainer(9, None, ExecutionContext(progress=cancel_after_second_epoch, cancel=cancel))(task)
    assert task.module[0].item() == 2
