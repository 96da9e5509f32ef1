"""The `graph` example in PyTorch: the same model and batches, on what `graph --export` writes.

It needs no daemon. One process can take each whole batch, or several can divide it, with the memory
and their gradients in shared tensors.
"""

import multiprocessing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from sklearn.metrics import average_precision_score
from torch import Tensor, nn

MEMORY, NEIGHBOURS, HEADS, FREQUENCIES = 100, 10, 2, 100
BATCH, LEARNING_RATE = 600, 3e-3


@dataclass
class Recent:
    exists: Tensor
    partners: Tensor
    features: Tensor
    ages: Tensor


class Graph:
    def __init__(self, exported: dict[str, Tensor]) -> None:
        self.users, self.items, self.times, self.features, self.negatives = (
            exported.pop(f"graph.{name}").clone()
            for name in ("users", "items", "times", "features", "negatives")
        )
        self.count = len(self.times)
        ends = torch.stack([self.users, self.items])
        self.keys, order = (ends * self.count + torch.arange(self.count)).flatten().sort()
        self.partners, self.edges = ends.flip(0).flatten()[order], order % self.count
        self.starts = torch.searchsorted(self.keys, torch.arange(ends.max() + 1) * self.count)

    def split(self) -> list[range]:
        validation, test = self.count * 70 // 100, self.count * 85 // 100
        return [range(validation), range(validation, test), range(test, self.count)]

    def recent(self, nodes: Tensor, now: Tensor, count: int) -> Recent:
        """The last edges of each node that are strictly earlier than `now`."""
        ends = torch.searchsorted(
            self.keys, nodes * self.count + torch.searchsorted(self.times, now)
        )
        places = ends[:, None] + torch.arange(-count, 0)
        exists = places >= self.starts[nodes, None]
        places *= exists
        edges = self.edges.take(places)
        ages = (now[:, None] - self.times.take(edges)).float()
        return Recent(exists, self.partners.take(places), F.embedding(edges, self.features), ages)


class Model(nn.Module):
    """`without` is "memory" or "neighbours", to show what the model can do without them."""

    def __init__(self, features: int, without: str) -> None:
        super().__init__()
        message, self.without = MEMORY + features + FREQUENCIES, without
        self.register_buffer("frequencies", torch.empty(FREQUENCIES))
        self.gru = nn.GRUCell(message, MEMORY)
        self.query = nn.Linear(MEMORY, HEADS * message)
        self.merge = nn.Linear(HEADS * message + MEMORY, MEMORY)
        self.user, self.item = nn.Linear(MEMORY, MEMORY), nn.Linear(MEMORY, MEMORY)
        self.score = nn.Linear(MEMORY, 1)

    def messages(self, partners: Tensor, edges: Recent) -> list[Tensor]:
        return [partners, edges.features, (edges.ages[..., None] * self.frequencies).cos_()]

    def update(self, memory: Tensor, partners: Tensor, last: Recent) -> Tensor:
        if self.without == "memory":
            return memory
        updated = self.gru(torch.cat(self.messages(partners, last), 2).squeeze(1), memory)
        return updated.where(last.exists, memory)

    def embed(self, memory: Tensor, partners: Tensor, neighbours: Recent) -> Tensor:
        """This is quicker than scaled_dot_product_attention on the joined parts."""
        parts = self.messages(partners, neighbours)
        queries = self.query(memory).view(len(memory), HEADS, -1)
        split = queries.split([part.shape[2] for part in parts], 2)
        first, second, third = (query @ part.mT for query, part in zip(split, parts, strict=True))
        scores = (first + second + third) / queries.shape[2] ** 0.5
        exists = neighbours.exists[:, None] & (self.without != "neighbours")
        weights = scores.where(exists, torch.finfo().min).softmax(2) * exists
        heard = [(weights @ part).flatten(1) for part in parts]
        return self.merge(torch.cat([*heard, memory], 1)).relu_()

    def forward(
        self, memory: Tensor, last: Recent, nodes: Tensor, places: Tensor, neighbours: Recent
    ) -> tuple[Tensor, Tensor]:
        """The logits of the real and the random items, and the roots' new memory. `places` are
        those in `nodes` of the roots, and then of their neighbours."""
        roots = len(neighbours.exists)
        updated = self.update(F.embedding(nodes, memory), F.embedding(last.partners, memory), last)
        own = updated.index_select(0, places[:roots])
        partners = updated.index_select(0, places[roots:]).view(roots, NEIGHBOURS, MEMORY)
        users, items = self.embed(own, partners, neighbours).view(3, -1, MEMORY).split([1, 2])
        return self.score((self.item(items) + self.user(users)).relu_()).squeeze(2), own.detach()


class Trainer:
    def __init__(self, exported: Path, without: str = "", size: int = 1) -> None:
        """With a `size` above 1, each of that many forks sets its `rank`, and then only trains."""
        weights = load_file(exported)
        self.graph = Graph(weights)
        self.model = Model(self.graph.features.shape[1], without)
        self.model.load_state_dict({name.removesuffix("_l0"): x for name, x in weights.items()})
        self.optimizer = torch.optim.Adam(self.model.parameters(), LEARNING_RATE, fused=True)
        self.memory = torch.zeros(len(self.graph.starts), MEMORY).share_memory_()
        self.rank, self.size = 0, size
        self.barrier = multiprocessing.get_context("fork").Barrier(size)
        count = 1 + sum(parameter.numel() for parameter in self.model.parameters())
        self.exchange = torch.zeros(size, count).share_memory_()

    def average(self, loss: Tensor) -> Tensor:
        """Averages the ranks' gradients in place, and returns their mean loss."""
        parts = [loss.detach(), *(parameter.grad for parameter in self.model.parameters())]
        torch.cat([part.flatten() for part in parts], out=self.exchange[self.rank])
        self.barrier.wait()
        means = self.exchange.mean(0).split([part.numel() for part in parts])
        for parameter, mean in zip(self.model.parameters(), means[1:], strict=True):
            parameter.grad = mean.view_as(parameter)
        return means[0][0]

    def step(self, edges: range, negatives: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the logits of this rank's part. It learns if gradients are enabled."""
        graph, (first, end) = (
            self.graph,
            (len(edges) * (self.rank + i) // self.size for i in (0, 1)),
        )
        part = slice(edges.start + first, edges.start + end)
        roots = torch.cat([graph.users[part], graph.items[part], negatives[part]])
        neighbours = graph.recent(roots, graph.times[part].repeat(3), NEIGHBOURS)
        nodes, places = torch.cat([roots, neighbours.partners.flatten()]).unique(
            return_inverse=True
        )
        last = graph.recent(nodes, graph.times[edges.start, None], 1)
        logits, own = self.model(self.memory, last, nodes, places, neighbours)
        labels = torch.tensor([[1.0], [0.0]]).expand_as(logits)
        loss = F.binary_cross_entropy_with_logits(logits, labels)
        if torch.is_grad_enabled():
            self.optimizer.zero_grad()
            loss.backward()
            if self.size > 1:
                loss = self.average(loss)  # After this, every rank has read the memory.
            self.optimizer.step()
        self.memory.index_copy_(0, roots[: logits.numel()], own[: logits.numel()])
        if self.size > 1:
            self.barrier.wait()
        return loss.detach(), logits.detach()


def batches(edges: range, size: int = BATCH) -> Iterator[range]:
    return (edges[first : first + size] for first in range(0, len(edges), size))


def run(trainer: Trainer, size: int, on_epoch: Callable[[float], None]) -> float:
    """Trains for as many epochs as were exported, and returns the test's average precision."""
    training, *held_out = trainer.graph.split()
    for_evaluation, *for_epochs = trainer.graph.negatives
    for negatives in for_epochs:
        trainer.memory.zero_()
        total = sum(len(e) * trainer.step(e, negatives)[0].item() for e in batches(training, size))
        on_epoch(total / len(training))
    with torch.inference_mode():
        for edges in held_out:
            logits = torch.cat(
                [trainer.step(e, for_evaluation)[1] for e in batches(edges, size)], 1
            )
    labels = torch.tensor([[1], [0]]).expand_as(logits)
    return average_precision_score(labels.flatten(), logits.flatten())
