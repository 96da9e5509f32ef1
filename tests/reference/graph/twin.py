"""The `graph` example in PyTorch: the same model and batches, on what `graph --export` writes.

It needs no daemon. One process can take each whole batch, or several can divide its nodes and then
its edges, with the memory and their gradients in shared tensors.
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
# The edges that are scored at once, so that their messages stay in the cache.
PIECE = 100


@dataclass
class Recent:
    exists: Tensor
    edges: Tensor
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

    def latest(self, nodes: Tensor, now: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """For the last edges of each node that are strictly earlier than `now`: whether they exist,
        and their places among the keys."""
        ends = torch.searchsorted(
            self.keys, nodes * self.count + torch.searchsorted(self.times, now)
        )
        places = ends[..., None] + torch.arange(-count, 0)
        exists = places >= self.starts[nodes, None]
        return exists, places.mul_(exists)

    def describe(self, exists: Tensor, places: Tensor, now: Tensor) -> Recent:
        edges = self.edges.take(places)
        ages = (now[:, None] - self.times.take(edges)).float()
        return Recent(exists, edges, F.embedding(edges, self.features), ages)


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

    def forward(self, own: Tensor, partners: Tensor, neighbours: Recent) -> Tensor:
        """The logits of the real and the random items, from the memory of the roots and of their
        neighbours."""
        users, items = self.embed(own, partners, neighbours).view(3, -1, MEMORY).split([1, 2])
        return self.score((self.item(items) + self.user(users)).relu_()).squeeze(2)


class Trainer:
    def __init__(self, exported: Path, without: str = "", size: int = 1) -> None:
        """With a `size` above 1, each of that many forks sets its `rank`, and then only trains."""
        weights = load_file(exported)
        self.graph = Graph(weights)
        self.model = Model(self.graph.features.shape[1], without)
        self.model.load_state_dict({name.removesuffix("_l0"): x for name, x in weights.items()})
        self.optimizer = torch.optim.Adam(self.model.parameters(), LEARNING_RATE, fused=True)
        self.memory = torch.zeros(len(self.graph.starts), MEMORY).share_memory_()
        # For each node, the first edge that was too late for the last write of its memory.
        self.first_unseen = torch.zeros_like(self.graph.starts)
        self.updated = torch.zeros_like(self.memory).share_memory_()
        self.of_updated = torch.zeros(size, *self.memory.shape).share_memory_()
        self.rank, self.size = 0, size
        self.barrier = multiprocessing.get_context("fork").Barrier(size)
        count = 1 + sum(parameter.numel() for parameter in self.model.parameters())
        self.exchange = torch.zeros(size, count).share_memory_()

    def part_of(self, count: int) -> slice:
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def sum_gradients(self, loss: Tensor) -> Tensor:
        """Sums the ranks' gradients in place, and returns the sum of their losses."""
        parts = [loss, *(parameter.grad for parameter in self.model.parameters())]
        torch.cat([part.flatten() for part in parts], out=self.exchange[self.rank])
        self.barrier.wait()
        sums = self.exchange.sum(0).split([part.numel() for part in parts])
        for parameter, total in zip(self.model.parameters(), sums[1:], strict=True):
            parameter.grad = total.view_as(parameter)
        return sums[0][0]

    def update(self, nodes: Tensor, now: Tensor) -> Tensor:
        """The memory of these nodes, with each one's last edge taken in, if that is new."""
        exists, places = self.graph.latest(nodes, now, 1)
        last, partners = self.graph.describe(exists, places, now), self.graph.partners.take(places)
        last.exists &= last.edges >= self.first_unseen[nodes, None]
        rows = F.embedding(nodes, self.memory), F.embedding(partners, self.memory)
        return self.model.update(*rows, last)

    def score(
        self, updated: Tensor, places: Tensor, neighbours: Recent, of_updated: Tensor, count: int
    ) -> tuple[Tensor, Tensor]:
        """What some edges add to the loss of a batch of `count`, and their logits. `places` are the
        rows of `updated` for each root and its neighbours. `of_updated` gets its gradient added."""
        learns, indices = torch.is_grad_enabled(), (places[:, 0], places[:, 1:])
        rows = [F.embedding(index, updated).requires_grad_(learns) for index in indices]
        logits = self.model(*rows, neighbours)
        labels = torch.tensor([[1.0], [0.0]]).expand_as(logits)
        loss = F.binary_cross_entropy_with_logits(logits, labels, reduction="sum") / (2 * count)
        if learns:
            loss.backward()
            for index, row in zip(indices, rows, strict=True):
                of_updated.index_add_(0, index.flatten(), row.grad.reshape(-1, MEMORY))
        return loss.detach(), logits.detach()

    def step(self, edges: range, negatives: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the logits of this rank's part. It learns if gradients are enabled."""
        graph, batch = self.graph, slice(edges.start, edges.stop)
        roots = torch.stack([graph.users[batch], graph.items[batch], negatives[batch]])
        exists, at = graph.latest(roots, graph.times[batch], NEIGHBOURS)
        wanted = torch.cat([roots[..., None], graph.partners.take(at)], 2)
        nodes, places = wanted.unique(return_inverse=True)
        now, mine = graph.times[edges.start, None], self.part_of(len(nodes))
        share = self.update(nodes[mine], now)
        updated, of_updated = share.detach(), self.of_updated[:, : len(nodes)]
        if self.size > 1:
            self.updated[mine] = updated
            self.barrier.wait()  # After this, every rank has read the memory.
            updated = self.updated

        part = self.part_of(len(edges))
        written = F.embedding(places[:2, part, 0].flatten(), updated)
        self.memory.index_copy_(0, roots[:2, part].flatten(), written)
        self.first_unseen[roots[:2]] = torch.searchsorted(graph.times, now)
        self.optimizer.zero_grad()
        of_mine, results = of_updated[self.rank].zero_(), []
        for first in range(part.start, part.stop, PIECE):
            piece = slice(first, min(first + PIECE, part.stop))
            rows, found, keys = (x[:, piece].flatten(0, 1) for x in (places, exists, at))
            neighbours = graph.describe(found, keys, graph.times[batch][piece].repeat(3))
            results.append(self.score(updated, rows, neighbours, of_mine, len(edges)))
        losses, logits = zip(*results, strict=True)
        loss = torch.stack(losses).sum()
        if torch.is_grad_enabled():
            if self.size > 1:
                self.barrier.wait()
            if share.requires_grad:
                share.backward(of_updated[:, mine].sum(0) if self.size > 1 else of_mine)
            if self.size > 1:
                loss = self.sum_gradients(loss)
            self.optimizer.step()
        return loss, torch.cat(logits, 1)


def batches(edges: range, size: int = BATCH) -> Iterator[range]:
    return (edges[first : first + size] for first in range(0, len(edges), size))


def run(trainer: Trainer, size: int, on_epoch: Callable[[float], None]) -> float:
    """Trains for as many epochs as were exported, and returns the test's average precision."""
    training, *held_out = trainer.graph.split()
    for_evaluation, *for_epochs = trainer.graph.negatives
    for negatives in for_epochs:
        trainer.memory.zero_()
        trainer.first_unseen.zero_()
        total = sum(len(e) * trainer.step(e, negatives)[0].item() for e in batches(training, size))
        on_epoch(total / len(training))
    with torch.inference_mode():
        for edges in held_out:
            logits = torch.cat(
                [trainer.step(e, for_evaluation)[1] for e in batches(edges, size)], 1
            )
    labels = torch.tensor([[1], [0]]).expand_as(logits)
    return average_precision_score(labels.flatten(), logits.flatten())
