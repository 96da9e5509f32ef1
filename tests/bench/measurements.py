"""The measurements beside the table. Each is a title, its columns, and what gives its records."""

import random
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from math import exp, log
from pathlib import Path
from statistics import median, quantiles

import cpu
from cases import CONV3X3, ROWS, Case
from race import Bench, Pace, Record, ratio
from report import CASE, MET, RACE, Columns, duration, field, rate, with_spread

MODELS = ["resnet18", "mobilenetv2", "minilm", "gpt2-decode", "lstm-b1", "policy-mlp"]


def machine(bench: Bench) -> Iterator[Record]:
    amounts = dict.fromkeys(["fma", *["bf16"] * cpu.HAS_BF16, "int8", "int4"], 10**9)
    for resource, amount in (amounts | {"read": 2**28, "fill": 2**28, "copy": 2**27}).items():
        entries = [bench.limit(resource, amount, threads) for threads in (1, 2)]
        servers = bench.compare(entries, Pace(5, 0.02))
        yield {"case": resource, "per_second": [amount / median(s.times) for s in servers]}


def threads(bench: Bench) -> Iterable[Record]:
    """The sizes step by about four times the work, to land on both sides of each threshold.
    Where a process's memory lies can move a short call's time by a tenth, so there are several."""
    rows = [1, 4, 16, 64, 256, 1024, 4096]
    kinds = ("add", "gelu", "sum", "transpose", "softmax", "layer-norm", "random")
    cases = [Case(kind, (count, 512)) for kind in kinds for count in rows]
    cases += [Case("matmul", (side,) * 3) for side in (16, 32, 48, 64, 96, 160, 256, 512)]
    cases += [
        Case("linear", (m, side, side)) for m in (1, 16) for side in (64, 128, 256, 512, 1024)
    ]
    for side in (4, 7, 14, 28, 56):
        cases += [Case("conv", (1, 32, side, side, 32, k, 1, k // 2, 1)) for k in (1, 3)]
        cases += [Case("conv", (1, 96, side, side, 96, 3, 1, 1, 96))]
        cases += [Case("max-pool", (1, 64, side, side)), Case("attention", (4, 2 * side, 32))]
    cases += [Case("lstm", (20, batch, width)) for batch in (1, 8) for width in (32, 128, 256, 512)]
    records = []
    for case in cases:
        entries = [bench.alone(case, 1), bench.alone(case, 2)]
        (one, two), *others = (
            bench.compare(entries, Pace(8, 0.002, same_core=True)) for _ in range(5)
        )
        for other_one, other_two in others:
            one.times += other_one.times
            two.times += other_two.times
        slowdown, spread = ratio(two, one)
        record: Record = {"case": str(case), "seconds": median(one.times), "spread": spread}
        records.append(record | {"slowdown": slowdown, "met": slowdown <= 1.05})
    return sorted(records, key=lambda record: -record["slowdown"])


def contexts(bench: Bench) -> Iterator[Record]:
    for name, calls in (("resnet18", 16), ("minilm", 16), ("lstm-b1", 128), ("linear", 192)):
        case = ROWS[name][0]
        entries = [bench.alone(case, 1, f"2,{calls}"), bench.alone(case, 2, f"8,{calls}")]
        few, many = bench.compare(entries, Pace(7, 0.1))
        kept, spread = ratio(few, many)
        yield {"case": name, "kept": kept, "spread": spread, "met": kept >= 0.85}


def system_calls(bench: Bench, case: Case, calls: int) -> int:
    """Counts the system calls between the server's last two answers. It has read all its input
    before the first."""
    if not shutil.which("strace"):
        raise SystemExit("counting system calls needs strace")
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace"
        command = bench.alone(case, 1).command(bench.build, Path(folder) / "output")
        script = f"0 5\n0 {calls}\n".encode()
        subprocess.run(
            ["strace", "-f", "-o", trace, *command],
            input=script,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        lines = trace.read_text().splitlines()
    answers = [index for index, line in enumerate(lines) if " write(1, " in line]
    return answers[-1] - answers[-2] - 1


def quiet(bench: Bench) -> Iterator[Record]:
    def faults(pid: int) -> int:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[7]) + int(fields[9])

    for name in [*MODELS, *(name for name in ROWS if name.startswith("train-"))]:
        case, calls = ROWS[name][0], 20
        with bench.started([bench.alone(case, 1)]) as (server,):
            server.result()
            server.time(0, 5)
            before = faults(server.pid)
            server.time(0, calls)
            counts = {"page_faults": faults(server.pid) - before}
        counts["system_calls"] = system_calls(bench, case, calls)
        yield {"case": name, "calls": calls, "met": not any(counts.values())} | counts


def growth(bench: Bench) -> Iterator[Record]:
    """Grows one size of each case tenfold. A tenth is allowed for the caches and the noise."""
    for small, axis in (
        *((ROWS[name][0], 0) for name in ("resnet18", "mobilenetv2", "minilm", "linear")),
        *((ROWS["lstm-b1"][0], axis) for axis in (0, 1)),
        *((CONV3X3, axis) for axis in (0, 2)),
        (Case("minilm", (1, 50)), 1),
        (Case("attention", (4, 200, 64)), 1),
    ):
        sizes = [size * (10 if index == axis else 1) for index, size in enumerate(small.sizes)]
        both = [Case(small.kind, tuple(sizes)), small]
        timed = bench.compare(
            [bench.alone(case, 1) for case in both], Pace(9, 0.05, same_core=True)
        )
        time, spread = ratio(timed[0], timed[1])
        with bench.started([bench.alone(case, 1, "memory") for case in both]) as servers:
            peaks = [int(server.result()[0]) for server in servers]
        arithmetic, memory = both[0].limit[1] / small.limit[1], peaks[0] / peaks[1]
        record: Record = {"case": str(both[0]), "from": str(small), "arithmetic": arithmetic}
        record |= {"time": time, "spread": spread, "memory": memory, "peak_bytes": peaks[0]}
        yield record | {"met": max(time, memory) <= 1.1 * arithmetic}


def participants(bench: Bench) -> Iterator[Record]:
    """CPU time, at a count and at ten times that. participants.c defines each cost."""

    def seconds(cost: str, count: int) -> float:
        return float(subprocess.check_output([bench.build / "bin/participants", cost, str(count)]))

    for cost, count, aim in (
        ("slots", 1000, 10),
        ("producer-handles", 100, 10),
        ("producer-processes", 100, 10),
        ("handles", 1000, 10),
        ("idle-parties", 25, 10),
        ("idle-consumers", 10, 1),
    ):
        rounds = [(seconds(cost, count), seconds(cost, 10 * count)) for _ in range(5)]
        low, time, high = quantiles((many / few for few, many in rounds), method="inclusive")
        record: Record = {"case": cost, "count": count, "seconds": median(few for few, _ in rounds)}
        yield record | {"time": time, "spread": [low, high], "aim": aim, "met": time <= 1.5 * aim}


def random_shapes(count: int) -> list[Case]:
    """Half are GEMMs and half convolutions. Sizes are log-uniform, so most are not round."""
    generator = random.Random(1)

    def size(low: int, high: int) -> int:
        return round(exp(generator.uniform(log(low), log(high))))

    def conv() -> Case:
        kernel, stride = generator.choice([1, 1, 3, 3, 3, 5, 7]), generator.choice([1, 1, 1, 2])
        channels, outputs, groups = size(3, 512), size(4, 512), 1
        if generator.random() < 0.3:
            channels, outputs = (16 * max(1, round(n / 16)) for n in (channels, outputs))
            groups = generator.choice([1, 1, 4])
        if kernel > 1 and generator.random() < 0.2:
            outputs = groups = channels
        image = (generator.choice([1, 1, 1, 2, 4]), channels, size(7, 128), size(7, 128))
        padding = generator.choice([0, kernel // 2, kernel // 2])
        return Case("conv", (*image, outputs, kernel, stride, padding, groups))

    cases: list[Case] = []
    while len(cases) < count:
        kind = ("matmul", "conv", "linear", "conv")[len(cases) % 4]
        case = (
            conv() if kind == "conv" else Case(kind, (size(1, 1024), size(4, 2048), size(4, 2048)))
        )
        if 10**4 <= case.limit[1] <= 3 * 10**8 and case not in cases:
            cases.append(case)
    return cases


def sweep(bench: Bench) -> Iterable[Record]:
    """The shapes take turns at one thread and two. A poor result is measured again with more care,
    and that second result stands."""
    records = []
    for index, case in enumerate(random_shapes(200)):
        threads = 1 + index // 4 % 2
        record = bench.race(case, threads, Pace(5, 0.002, 1.3), with_limit=False)
        if record["speedup"] < 0.8:
            record = bench.race(case, threads, Pace(9, 0.005, 1.3), with_limit=False)
        records.append(record | {"met": record["speedup"] >= 0.8})
    return sorted(records, key=lambda record: record["speedup"])


TIMES = "{:.1f}".format
MEASUREMENTS: dict[str, tuple[str, Columns, Callable[[Bench], Iterable[Record]]]] = {
    "machine": (
        "The machine's limits",
        {
            "limit": field("case"),
            "1 thread": lambda record: rate(record["case"], record["per_second"][0]),
            "2 threads": lambda record: rate(record["case"], record["per_second"][1]),
        },
        machine,
    ),
    "threads": (
        "Two threads against one, worst first (aim: at most 1.05)",
        CASE
        | {"1 thread": field("seconds", duration), "time of 2 / time of 1": with_spread("slowdown")}
        | MET,
        threads,
    ),
    "contexts": (
        "Eight contexts of two threads against two of one (aim: 0.85)",
        CASE | {"throughput kept": with_spread("kept")} | MET,
        contexts,
    ),
    "quiet": (
        "A warmed-up loop on one thread (aim: none of either)",
        CASE
        | {key.replace("_", " "): field(key) for key in ("calls", "system_calls", "page_faults")}
        | MET,
        quiet,
    ),
    "growth": (
        "Growth at ten times the batch or length (aim: the arithmetic's, within a tenth)",
        CASE
        | {"from": field("from", "`{}`".format), "arithmetic": field("arithmetic", TIMES)}
        | {"time": with_spread("time"), "memory": field("memory", TIMES)}
        | {"peak": field("peak_bytes", lambda count: f"{count / 1e6:.1f} MB")}
        | MET,
        growth,
    ),
    "participants": (
        "Shared memory at ten times the slots or participants (aim: within a half)",
        CASE
        | {"count": field("count"), "CPU time": field("seconds", duration)}
        | {"at ten times the count": with_spread("time"), "aim": field("aim")}
        | MET,
        participants,
    ),
    "sweep": ("Random shapes, worst first (aim: 0.8)", RACE | MET, sweep),
}
