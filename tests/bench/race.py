"""Checks that contestants agree, and times them in alternating rounds."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import fixtures
import numpy as np
from cases import PEERS, Case
from server import Entry, Server

# The largest difference from the reference, as a share of the reference's largest element.
TOLERANCE = 5e-5

Record = dict[str, Any]


@dataclass(frozen=True)
class Pace:
    """A turn lasts about `seconds`. A peer that a trial finds `hopeless` times slower than the
    fastest peer is left out of the rounds, and its time is the trial's best.

    On a shared host one core can be half as fast as another for seconds on end. With `same_core`,
    the calling threads of a round all run on one core, and the rounds take the cores in turn."""

    rounds: int
    seconds: float
    hopeless: float = 2
    same_core: bool = False


def check(server: Server, result: np.ndarray, reference: np.ndarray) -> None:
    if result.size != reference.size or result.size == 0:
        raise SystemExit(f"{server} gives {result.size} elements, and not {reference.size}")
    if server.entry.case.kind == "random":
        sample = result[:: 1 + result.size // 10**6]
        counts, expected = np.histogram(sample, 16, (0, 1))[0], sample.size / 16
        if result.min() < 0 or result.max() > 1 or max(abs(counts - expected)) > 5 * expected**0.5:
            raise SystemExit(f"{server} is not uniform between 0 and 1")
    elif not np.array_equal(result, reference):
        error = np.abs(result - reference).max() / np.abs(reference).max()
        if not error <= TOLERANCE:
            raise SystemExit(f"{server} differs from the reference by {error:.2g}")


def trial(server: Server, pace: Pace) -> None:
    """Improves the server's estimate, and from that the number of calls in its turn."""
    server.estimate = min(server.estimate, turn(server, pace))
    server.calls = max(1, min(round(pace.seconds / server.estimate), 1000 * server.calls))


def turn(server: Server, pace: Pace) -> float:
    """Untimed warm-up calls wake the threads and refill the caches. A long call needs none."""
    is_long = 0.08 < server.estimate < float("inf")
    return server.time(0 if is_long else max(1, server.calls // 4), server.calls)


def time_rounds(servers: list[Server], pace: Pace) -> None:
    for server in servers:
        server.times.clear()
    cores = sorted(os.sched_getaffinity(0))
    for index in range(pace.rounds):
        for server in servers[:: -1 if index % 2 else 1]:
            if pace.same_core:
                os.sched_setaffinity(server.pid, {cores[index // 2 % len(cores)]})
            server.times.append(turn(server, pace))


def ratio(over: Server, under: Server, scale: float = 1) -> tuple[float, list[float]]:
    """The median of the rounds' ratios, and their quartiles."""
    ratios = [scale * a / b for a, b in zip(over.times, under.times, strict=True)]
    low, middle, high = quantiles(ratios, method="inclusive")
    return middle, [low, high]


@dataclass(frozen=True)
class Bench:
    build: Path
    without: list[str]

    def alone(self, case: Case, threads: int, variant: str = "plain") -> Entry:
        """Tenlane, on a case that no peer will run."""
        folder = fixtures.folder_of(case, self.build, for_peers=False)
        return Entry("tenlane", variant, threads, case, folder, case.settings)

    def limit(self, resource: str, amount: int, threads: int) -> Entry:
        return Entry("limits", resource, threads, Case("limit", ()), self.build, (amount, threads))

    @contextmanager
    def started(self, entries: list[Entry]) -> Iterator[list[Server]]:
        with tempfile.TemporaryDirectory() as outputs, ExitStack() as stack:
            servers = []
            for index, entry in enumerate(entries):
                servers.append(Server(entry, self.build, Path(outputs) / str(index)))
                stack.callback(servers[-1].close)
            yield servers

    @contextmanager
    def checked(self, entries: list[Entry], pace: Pace) -> Iterator[list[Server]]:
        """Each server agrees with the first one of its case, and has had a first trial."""
        with self.started(entries) as servers:
            references: dict[Case, np.ndarray] = {}
            for server in servers:
                result = server.result()
                if server.entry.program != "limits":
                    check(server, result, references.setdefault(server.entry.case, result))
            for server in servers * 2:
                trial(server, pace)
            yield servers

    def compare(self, entries: list[Entry], pace: Pace) -> list[Server]:
        with self.checked(entries, pace) as servers:
            time_rounds(servers, pace)
        return servers

    def race(self, case: Case, threads: int, pace: Pace, with_limit: bool = True) -> Record:
        """Tenlane against each peer's fastest variant, and against the machine."""
        folder = fixtures.folder_of(case, self.build, for_peers=True)
        entries = [
            Entry(program, variant, threads, case, folder, case.settings)
            for program, variants in (PEERS[case.kind] | {"tenlane": "plain"}).items()
            for variant in variants.split()
            if program not in self.without
        ]
        pace = replace(pace, same_core=threads == 1 and case.kind not in ("loader", "queue"))
        resource, amount = case.limit
        if with_limit:
            cores = case.sizes[0] if case.kind == "loader" else threads
            # So little arithmetic would only measure the call, so it is timed many times over.
            repeats = max(1, 10**8 // amount) if resource == "fma" else 1
            entries.append(self.limit(resource, amount * repeats, cores))
        with self.checked(entries, pace) as servers:
            own = [server for server in servers if server.entry.program in ("tenlane", "limits")]
            peers = [server for server in servers if server not in own]
            for margin in (2 * pace.hopeless, pace.hopeless):
                best = min(peer.estimate for peer in peers)
                for peer in peers:
                    if peer.estimate <= margin * best:
                        trial(peer, pace)
            finalists: list[Server] = []
            bar = pace.hopeless * min(peer.estimate for peer in peers)
            # The rounds are repeated if a peer that was left out now looks the fastest.
            while joining := [p for p in peers if p not in finalists and p.estimate <= bar]:
                finalists += joining
                time_rounds(own + finalists, pace)
                bar = min(median(peer.times) for peer in finalists)

        def seconds(server: Server) -> float:
            return median(server.times or [server.estimate]) / case.units

        fastest = min(finalists, key=seconds)
        chosen = {peer.entry.program: peer for peer in sorted(peers, key=seconds, reverse=True)}
        speedup, spread = ratio(fastest, own[0])
        record = {
            "case": str(case),
            "threads": threads,
            "seconds": seconds(own[0]),
            "peers": {name: seconds(peer) for name, peer in chosen.items()},
            "speedup": speedup,
            "spread": spread,
            "fastest": fastest.entry.program,
            "variants": {name: peer.entry.variant for name, peer in chosen.items()},
        }
        if with_limit:
            share, _ = ratio(own[1], own[0], case.units / repeats)
            rate = amount * repeats / median(own[1].times)
            record["limit"] = {"resource": resource, "per_second": rate, "share": share}
        return record
