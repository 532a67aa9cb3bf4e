import itertools
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

from geoliv.core.errors import InputError
from geoliv.encoders.networks import Encoder, build_resnet_encoder
from geoliv.encoders.weights import load_from_hub
from geoliv.estimators import trainer
from geoliv.estimators.paper_network import PaperNetwork, PaperTask
from geoliv.estimators.trainer import Trainer
from geoliv.execution.context import ExecutionContext


def train_on_cpu(task, epochs, checkpoint=None):
    return Trainer(epochs, checkpoint, ExecutionContext(device="cpu"))(task)


def create_task():
    """Return a `PaperTask` with a small ResNet and 11 synthetic patches."""
    torch.manual_seed(0)
    resnet = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4)
    resnet.fc = nn.Identity()
    encoder = Encoder(resnet, {"mean": [0.5] * 3, "std": [0.2] * 3}, (32, 32))
    rng = np.random.default_rng(0)
    features, scores = rng.random((11, 4 * 512), np.float32), rng.normal(60, 9, 11)
    patches = [{"image": torch.randint(0, 256, (3, 32, 32)).byte()} for _ in scores]
    train_mask = np.arange(11) < 9
    return PaperTask(
        PaperNetwork(512, True, True, scores),
        encoder,
        patches,
        features,
        scores,
        train_mask,
        ~train_mask,
        4,
    )


def test_encoder_is_frozen_for_three_epochs(monkeypatch):
    task = create_task()
    states, validate = [deepcopy(task.network.state_dict())], task.validate

    def record_state(epoch):
        states.append(deepcopy(task.network.state_dict()))
        return validate(epoch)

    monkeypatch.setattr(task, "validate", record_state)
    original_features = task.features.copy()
    history = train_on_cpu(task, 5)

    head_keys = {key for key in states[0] if key.startswith("0.")}
    all_keys = set(states[0]) - {"1.mean", "1.scale"}
    # The last epoch resets the batch counters, which then reach their previous values.
    counters = {key for key in all_keys - head_keys if key.endswith("num_batches_tracked")}
    changed = [
        {key for key in before if not torch.equal(before[key], after[key])}
        for before, after in itertools.pairwise(states)
    ]
    assert changed == [head_keys] * 3 + [all_keys, all_keys - counters]
    assert np.array_equal(task.features, original_features)
    assert [set(row) for row in history] == [{"epoch", "loss", "validation_rmse"}] * 5
    assert task.create_optimiser().defaults.items() >= {"lr": 0.001, "weight_decay": 0.001}.items()


def test_final_batch_statistics_match_training_cells():
    task = create_task()
    task.batch_size = 9
    train_on_cpu(task, 2)
    sums = torch.from_numpy(task.features[:9, :512] + task.features[:9, -512:])
    torch.testing.assert_close(task.head.layers[0].running_mean, sums.mean(0))
    torch.testing.assert_close(task.head.layers[0].running_var, sums.var(0))


def test_interrupted_training_resumes_to_identical_weights(monkeypatch):
    monkeypatch.setattr(trainer, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    uninterrupted, interrupted, resumed = create_task(), create_task(), create_task()
    history = train_on_cpu(uninterrupted, 4, Path("uninterrupted.pt"))

    steps = iter([interrupted.compute_loss] * 10)
    monkeypatch.setattr(interrupted, "compute_loss", lambda *step: next(steps)(*step))
    with pytest.raises(StopIteration):
        train_on_cpu(interrupted, 4, Path("interrupted.pt"))
    steps = iter([resumed.compute_loss] * 2)
    monkeypatch.setattr(resumed, "compute_loss", lambda *step: next(steps)(*step))
    assert train_on_cpu(resumed, 4, Path("interrupted.pt")) == history
    torch.testing.assert_close(resumed.network.state_dict(), uninterrupted.network.state_dict())


def test_branches_are_summed_and_absent_branch_is_zero():
    scores, (imagery, photos, rings) = np.array([0.0, 2]), torch.rand(3, 5, 2048)
    both, single = (
        PaperNetwork(2048, True, True, scores).eval(),
        PaperNetwork(2048, True, False, scores).eval(),
    )
    torch.testing.assert_close(
        both(torch.cat([imagery, rings, rings, photos], 1)), single(imagery + photos)
    )
    photos_only = PaperNetwork(2048, False, True, scores).eval()
    torch.testing.assert_close(photos_only(torch.cat([rings, rings, photos], 1)), single(photos))
    shapes = [tuple(weight.shape) for weight in both.parameters()]
    assert shapes == [(2048,), (2048,), (100, 2048), (100,), (1, 100), (1,)]


def test_resnet50_loads_imagenet_or_file_weights():
    default = build_resnet_encoder().network
    assert isinstance(default, torchvision.models.ResNet)
    imagenet = load_from_hub(lambda: timm.create_model("resnet50.tv_in1k", pretrained=True))
    assert torch.equal(default.layer4[2].conv3.weight, imagenet.layer4[2].conv3.weight)
    by_repository = build_resnet_encoder("hf-hub:timm/resnet50.tv_in1k").network
    assert torch.equal(by_repository.conv1.weight, imagenet.conv1.weight)

    scorer = torchvision.models.resnet50(num_classes=1)
    torch.save(nn.DataParallel(scorer).state_dict(), "pulse.pth")
    assert torch.equal(
        build_resnet_encoder(weights=Path("pulse.pth")).network.conv1.weight, scorer.conv1.weight
    )
    with pytest.raises(InputError, match="needs a ResNet"):
        build_resnet_encoder("vit_small_patch14_dinov2.lvd142m")
