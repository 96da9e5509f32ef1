"""PyTorch's side of ffi/tenlane/tests/runs/: the same models and optimisers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence
from torchvision.models.resnet import BasicBlock

CLASSES, WORDS = 10, 50


class ResNet(nn.Module):
    """torchvision's first two stages, narrowed, with a block in each. A deeper one is chaotic in
    f32: once rounding flips a ReLU, PyTorch's own runs drift apart by more than 1e-3."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 7, 2, 3, bias=False), nn.BatchNorm2d(16)
        self.layer1 = nn.Sequential(BasicBlock(16, 16))
        shortcut = nn.Sequential(nn.Conv2d(16, 32, 1, 2, bias=False), nn.BatchNorm2d(32))
        self.layer2 = nn.Sequential(BasicBlock(16, 32, 2, shortcut))
        self.fc = nn.Linear(32, CLASSES)
        for conv in (module for module in self.modules() if isinstance(module, nn.Conv2d)):
            nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        x = torch.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer2(self.layer1(x)).mean((2, 3)))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = [nn.TransformerEncoderLayer(64, 4, 256, 0, "gelu", batch_first=True) for _ in "12"]
        self.layers, self.head = nn.Sequential(*layers), nn.Linear(64, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(x).mean(1))


class Recurrent(nn.Module):
    """Classifies texts that are padded with word 0, by the last layer's two final states."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(WORDS, 32, padding_idx=0)
        self.lstm = nn.LSTM(32, 64, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(128, CLASSES)

    def forward(self, words: Tensor) -> Tensor:
        packed = pack_padded_sequence(self.embedding(words), (words != 0).sum(1), True, False)
        _, (hidden, _) = self.lstm(packed)
        return self.head(torch.cat([hidden[-2], hidden[-1]], 1))


def images(labels: Tensor) -> Tensor:
    """Each class has a colour."""
    return torch.randn(CLASSES, 3, 1, 1)[labels] + torch.randn(*labels.shape, 3, 32, 32)


def sequences(labels: Tensor) -> Tensor:
    return 0.2 * torch.randn(CLASSES, 1, 64)[labels] + torch.randn(*labels.shape, 16, 64)


def texts(labels: Tensor) -> Tensor:
    shape = (*labels.shape, 20)
    words = torch.where(
        torch.rand(shape) < 0.3, 1 + labels[..., None], torch.randint(1, WORDS, shape)
    )
    return words * (torch.arange(20) < torch.randint(1, 21, labels.shape)[..., None])


@dataclass
class Run:
    model: Callable[[], nn.Module]
    samples: Callable[[Tensor], Tensor]
    optimizer: Callable[[Any], torch.optim.Optimizer]
    most_gradient_norm: float | None = None


RUNS = {
    "resnet": Run(ResNet, images, partial(torch.optim.SGD, lr=2e-3, momentum=0.9)),
    "encoder": Run(Encoder, sequences, partial(torch.optim.AdamW, lr=1e-3)),
    "lstm": Run(Recurrent, texts, partial(torch.optim.Adam, lr=3e-3), 0.5),
}
