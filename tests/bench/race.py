"""Checks that contestants agree, and times them in alternating rounds."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import accuracy
import cpu
import fixtures
import numpy as np
from cases import ARITHMETIC, TRAINING, Case
from contestants import PORT, contestants
from server import Entry, Server
from training import PEAKS

# The most variants of one peer that go on from the trials to the rounds.
FINALISTS = 3
# The new processes in which each contestant's loading is timed.
LOADS = 3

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


def shortlist(servers: list[Server], count: int) -> list[Server]:
    """That many of each contestant's variants: the fastest in the trials."""

    def rank(server: Server) -> int:
        variants = (other for other in servers if other.entry.name == server.entry.name)
        return sum(other.estimate < server.estimate for other in variants)

    return [server for server in servers if rank(server) < count]


def time_peers(peers: list[Server], others: list[Server], pace: Pace) -> list[Server]:
    """Times the peers that have a chance, in rounds with `others`. Gives their shortlist."""
    for margin in (2 * pace.hopeless, pace.hopeless):
        best = min(peer.estimate for peer in peers)
        for peer in peers:
            if peer.estimate <= margin * best:
                trial(peer, pace)
    peers = shortlist(peers, FINALISTS)
    finalists: list[Server] = []
    bar = pace.hopeless * min(peer.estimate for peer in peers)
    # The rounds are repeated if a peer that was left out now looks the fastest.
    while joining := [p for p in peers if p not in finalists and p.estimate <= bar]:
        finalists += joining
        time_rounds(others + finalists, pace)
        bar = min(median(peer.times) for peer in finalists)
    return peers


def ratio(over: Server, under: Server, scale: float = 1) -> tuple[float, list[float]]:
    """The median of the rounds' ratios, and their quartiles."""
    ratios = [scale * a / b for a, b in zip(over.times, under.times, strict=True)]
    low, middle, high = quantiles(ratios, method="inclusive")
    return middle, [low, high]


@dataclass(frozen=True)
class Bench:
    """`only` names peers, or variants as PEER:VARIANT. If it is empty, all run."""

    build: Path
    only: list[str]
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
        """Each server agrees with its case's stored reference, or else with the first server of
        that case, and has had a first trial."""
        with self.started(entries) as servers:
            references = {
                entry.case: np.load(entry.folder / "reference.npy")
                for entry in entries
                if entry.case.precision != "f32"
            }
            for server in servers:
                result = server.result()
                if server.entry.program != "limits":
                    reference = references.setdefault(server.entry.case, result)
                    accuracy.check(server, result, reference)
            for server in servers * 2:
                trial(server, pace)
            yield servers

    def compare(self, entries: list[Entry], pace: Pace) -> list[Server]:
        with self.checked(entries, pace) as servers:
            time_rounds(servers, pace)
        return servers

    def is_wanted(self, program: str, variant: str) -> bool:
        is_named = not self.only or program in self.only or f"{program}:{variant}" in self.only
        return program == "tenlane" or (is_named and program not in self.without)

    def entries(self, case: Case, threads: int) -> list[Entry]:
        competing, beside = contestants(case)
        wanted = [
            (program, variant, name if name in beside else "")
            for name, variants in (competing | beside).items()
            for program, variant in product(name.split()[:1], variants.split())
            if self.is_wanted(program, variant)
        ]
        if all(program == "tenlane" or name for program, _, name in wanted):
            del competing["tenlane"]
            raise SystemExit(f"No peer is left for {case}. Its peers and variants are {competing}")
        folder = fixtures.folder_of(case, self.build, for_peers=True)
        return [
            Entry(program, variant, threads, case, folder, case.settings, name)
            for program, variant, name in wanted
        ]

    def peak_bytes(self, entries: list[Entry], kind: str) -> dict[str, int]:
        """Of Tenlane and of PyTorch's most frugal variant, each in a new process."""
        peaks: dict[str, int] = {}
        for entry in (entry for entry in entries if entry.program in ("tenlane", "pytorch")):
            with self.started([replace(entry, variant=f"{entry.variant}+{kind}")]) as (server,):
                peak = int(server.result()[0])
            peaks[entry.program] = min(peak, peaks.get(entry.program, peak))
        return peaks

    def footprint(self, entry: Entry) -> Record:
        """The best time to load an ONNX file in a new process, and the least peak of resident
        memory over that and the first calls. `malloc` has its default settings."""
        seconds, peaks = [], []
        for _ in range(LOADS):
            with self.started([replace(entry, variant=f"{entry.variant}+footprint")]) as (server,):
                server.result()
                server.time(0, 1)
                seconds.append(server.load_seconds)
                peaks.append(server.peak_resident_bytes())
        return {"load_seconds": min(seconds), "peak_bytes": min(peaks)}

    def race(self, case: Case, threads: int, pace: Pace, with_limit: bool = True) -> Record:
        """Tenlane against each peer's fastest variant, and against the machine."""
        entries = self.entries(case, threads)
        has_processes = case.kind in ("loader", "queue", "queue-many", "all-reduce", "graph-step")
        pace = replace(pace, same_core=threads == 1 and not has_processes)
        resource, amount = case.limit
        if with_limit:
            cores = {"loader": case.sizes[0], "all-reduce": 2}.get(case.kind, threads)
            # So little arithmetic would only measure the call, so it is timed many times over.
            repeats = max(1, 10**8 // amount) if resource in ARITHMETIC else 1
            entries.append(self.limit(resource, amount * repeats, cores))
        with self.checked(entries, pace) as servers:
            own = [server for server in servers if server.entry.name == "tenlane"]
            limits = [server for server in servers if server.entry.program == "limits"]
            beside = shortlist([server for server in servers if server.entry.beside], 1)
            peers = [s for s in servers if s not in own + limits and not s.entry.beside]
            peers = time_peers(peers, own + limits + beside, pace)

        def seconds(server: Server) -> float:
            return median(server.times or [server.estimate]) / case.units

        fastest = min((peer for peer in peers if peer.times), key=seconds)
        chosen = {peer.entry.name: peer for peer in sorted(peers, key=seconds, reverse=True)}
        chosen[fastest.entry.name] = fastest
        matches = {
            name: min(accuracy.as_accurate(own, peer), key=seconds, default=None)
            for name, peer in chosen.items()
        }
        tenlane = matches[fastest.entry.name] or min(own, key=lambda server: server.error)
        reported = {server.entry.name: server for server in beside}
        reported |= {f"tenlane {s.entry.variant}": s for s in own if s is not tenlane}
        everyone = chosen | reported | {"tenlane": tenlane}
        speedup, spread = ratio(fastest, tenlane)
        record = {
            "case": str(case),
            "threads": threads,
            "cpu": cpu.name(),
            "seconds": seconds(tenlane),
            "peers": {name: seconds(peer) for name, peer in chosen.items()},
            "beside": {name: seconds(server) for name, server in reported.items()},
            "speedup": speedup,
            "spread": spread,
            "fastest": fastest.entry.program,
            "variants": {name: server.entry.variant for name, server in everyone.items()},
        }
        if case.precision != "f32":
            record["errors"] = {name: server.error for name, server in everyone.items()}
            record["matches"] = {name: s and s.entry.variant for name, s in matches.items()}
            if not matches[fastest.entry.name]:
                record["failure"] = f"{tenlane} is less accurate than {fastest}"
        if case.kind in TRAINING and "pytorch" in chosen:
            record["peak_bytes"] = {kind: self.peak_bytes(entries, kind) for kind in PEAKS}
        if case.is_onnx:
            loaders = {name: server for name, server in everyone.items() if name != PORT}
            record["footprints"] = {name: self.footprint(s.entry) for name, s in loaders.items()}
        if PORT in reported:
            record["over_port"], _ = ratio(tenlane, reported[PORT])
        if with_limit:
            share, _ = ratio(limits[0], tenlane, case.units / repeats)
            rate = amount * repeats / median(limits[0].times)
            record["limit"] = {"resource": resource, "per_second": rate, "share": share}
        return record
