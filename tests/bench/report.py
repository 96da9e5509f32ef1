"""Markdown tables of the records, and the chart."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from cases import ARITHMETIC
from race import Record

Columns = dict[str, Callable[[Record], str]]

# The most that an ONNX file may take, as a multiple of the time of its hand-written port.
PORT_AIM = 1.05

NAMES = {
    "tenlane": "Tenlane",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "pytorch": "PyTorch",
    "onednn": "oneDNN",
    "blis": "BLIS",
    "linux": "Linux",
    "boost": "Boost",
    "mpich": "MPICH",
}


def title_of(name: str) -> str:
    return " ".join(NAMES.get(word, word) for word in name.split())


def duration(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def rate(resource: str, per_second: float) -> str:
    unit = f"{'GOP/s' if resource in ARITHMETIC else 'GB/s'} {resource}"
    return f"{per_second / 1e9:.0f} {'GFLOP/s' if resource == 'fma' else unit}"


def with_spread(key: str) -> Callable[[Record], str]:
    return lambda r: f"{r[key]:.2f} ({r['spread'][0]:.2f}–{r['spread'][1]:.2f})"


def field(key: str, style: Callable[[Any], str] = str) -> Callable[[Record], str]:
    return lambda record: style(record[key])


def peer(record: Record, name: str) -> str:
    return f"{title_of(name)} {duration(record['peers'][name])}"


def other_peers(record: Record) -> str:
    names = sorted(record["peers"], key=record["peers"].get)
    text = ", ".join(peer(record, name) for name in names if name != record["fastest"])
    # In narrow weights, the table of errors has those that are only reported.
    beside = {} if "errors" in record else record.get("beside", {})
    reported = ", ".join(f"{title_of(name)} {duration(beside[name])}" for name in sorted(beside))
    return f"{text}; beside: {reported}".removeprefix("; ") if beside else text


def variant_and_error(record: Record, name: str) -> str:
    return f"`{record['variants'][name]}` {record['errors'][name]:.2%}"


def with_errors(record: Record, group: str) -> str:
    times = record[group]
    return ", ".join(
        f"{title_of(name)} {variant_and_error(record, name)} in {duration(times[name])}"
        for name in sorted(times, key=times.get)
    )


def peaks(kind: str, record: Record) -> str:
    ours, theirs = (record["peak_bytes"][kind][name] for name in ("tenlane", "pytorch"))
    return f"{ours / 1e6:.3g} MB, {theirs / 1e6:.3g} MB, {YES_NO[ours <= theirs]}"


def footprints(record: Record) -> str:
    return ", ".join(
        f"{title_of(name)} {duration(each['load_seconds'])} and {each['peak_bytes'] / 1e6:.0f} MB"
        for name, each in sorted(
            record["footprints"].items(), key=lambda pair: pair[0] != "tenlane"
        )
    )


def over_port(record: Record) -> str:
    ratio = record.get("over_port")
    return "" if ratio is None else f"{ratio:.2f}, {YES_NO[ratio <= PORT_AIM]}"


def share(record: Record) -> str:
    limit = record["limit"]
    return f"{limit['share']:.0%} of {rate(limit['resource'], limit['per_second'])}"


CASE: Columns = {"case": field("case", "`{}`".format)}
YES_NO = {True: "yes", False: "**no**", None: ""}
MET: Columns = {"met": field("met", YES_NO.__getitem__)}
RACE: Columns = CASE | {
    "threads": field("threads"),
    "Tenlane": field("seconds", duration),
    "fastest peer": lambda record: peer(record, record["fastest"]),
    "speed-up (quartiles)": with_spread("speedup"),
}
AIM: Columns = {"aim": field("aim", lambda aim: str(aim or "none"))}
ROWS: Columns = RACE | AIM | MET | {"share of limit": share, "other peers": other_peers}
ERRORS: Columns = CASE | {
    "threads": field("threads"),
    "Tenlane": lambda record: variant_and_error(record, "tenlane"),
    "peers": lambda record: with_errors(record, "peers"),
    "more accurate than Tenlane": lambda record: ", ".join(
        title_of(name) for name, variant in record["matches"].items() if not variant
    ),
    "beside": lambda record: with_errors(record, "beside"),
}
MEMORY: Columns = CASE | {
    "threads": field("threads"),
    "in use: Tenlane, PyTorch, met": partial(peaks, "in-use"),
    "held: Tenlane, PyTorch, met": partial(peaks, "held"),
}
LOADING: Columns = CASE | {
    "threads": field("threads"),
    "load time and peak memory": footprints,
    f"time over the port's, met (aim: {PORT_AIM})": over_port,
}


def table(title: str, columns: Columns, records: Iterable[Record]) -> list[Record]:
    """Prints each record as it comes."""
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
    kept = []
    for record in records:
        print(f"| {' | '.join(cell(record) for cell in columns.values())} |", flush=True)
        kept.append(record)
    return kept


def cpus(records: list[Record]) -> str:
    return " and ".join(sorted({record.get("cpu", "an unrecorded CPU") for record in records}))


def races(columns: Columns, records: Iterable[Record]) -> list[Record]:
    kept = table("Tenlane against the fastest peer", columns, records)
    print(f"\nOn {cpus(kept)}.")
    if narrow := [record for record in kept if "errors" in record]:
        table("Variants, and their errors against f32", ERRORS, narrow)
    if trained := [record for record in kept if "peak_bytes" in record]:
        table("Peak memory of a step (aim: at most PyTorch's)", MEMORY, trained)
    if loaded := [record for record in kept if "footprints" in record]:
        table("ONNX files: loading, memory and the hand-written ports", LOADING, loaded)
    if shapes := [shape for record in kept for shape in record.get("shapes", [])]:
        table(
            "Each shape of the rows that have several", RACE | {"other peers": other_peers}, shapes
        )
    return kept


def chart(records: list[Record], path: Path) -> None:
    """Bars that start at 1, on a logarithmic scale, so that a loss points the other way."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tenlane", "font.size": 9})
    names = list(dict.fromkeys(record["case"] for record in records))
    figure = Figure(figsize=(7.5, 1.1 + 0.34 * len(names)), layout="constrained")
    axes = figure.subplots()
    for threads, offset, colour in ((1, -0.2, "#1f5fa8"), (2, 0.2, "#e8973a")):
        rows = [record for record in records if record["threads"] == threads]
        places = [names.index(record["case"]) + offset for record in rows]
        lengths = [record["speedup"] - 1 for record in rows]
        label = "1 thread" if threads == 1 else "2 threads"
        axes.barh(places, lengths, 0.38, left=1, color=colour, label=label)
        for place, record in zip(places, rows, strict=True):
            text = f" {record['speedup']:.2f}× {title_of(record['fastest'])}"
            axes.text(max(record["speedup"], 1), place, text, va="center", fontsize=7.5)
    speedups = [record["speedup"] for record in records]
    axes.set_xscale("log")
    ticks = [0.1, 0.2, 0.5, 1, 1.5, 2, 3, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlim(0.9 * min(1, *speedups), 3 * max(1, *speedups))
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    label = "Tenlane's speed-up over the fastest peer, in f32 unless the row names a format"
    axes.set_xlabel(f"{label}\n{cpus(records)}")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None})
