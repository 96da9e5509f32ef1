"""Times Tenlane beside its peers, and prints Markdown tables. `make bench` builds and runs it.

Each NAME is one of:
  a row           {rows}
  a measurement   {measurements}
  table           every row
  onnx            the rows that run ONNX files
  KIND-SIZES      a case as the tables name it, such as matmul-100x200x300 or
                  smollm2-1x512x1-q4_0: see cases.py
  report          no timing: prints the stored results again

With no name it runs every row and measurement. The rows are stored in BUILD/results.json and drawn
in BUILD/chart.svg by `table` and `report`. Each measurement is in BUILD/NAME.json.
A run replaces only what it measures.
"""

import argparse
import json
import os
import re
import sys
import warnings
from pathlib import Path

# These are set on some machines to hold back old builds of OpenBLAS, and must not slow a peer.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

import cpu  # noqa: E402
import report  # noqa: E402
from cases import ROWS, SHAPES, Case  # noqa: E402
from contestants import KINDS  # noqa: E402
from measurements import MEASUREMENTS  # noqa: E402
from race import Bench, Pace, Record  # noqa: E402


def stored(path: Path) -> list[Record]:
    return json.loads(path.read_text()) if path.exists() else []


def store(path: Path, records: list[Record]) -> None:
    path.write_text(json.dumps(records, indent=1) + "\n")


def run_row(bench: Bench, name: str, threads: int, pace: Pace) -> Record:
    case, aim = ROWS[name]
    if name in SHAPES:
        shapes = [bench.race(Case(case.kind, sizes), threads, pace) for sizes in SHAPES[name]]
        record = min(shapes, key=lambda shape: shape["speedup"]) | {"shapes": shapes}
    else:
        record = bench.race(case, threads, pace)
    met = None if aim is None else record["speedup"] >= aim and "failure" not in record
    record |= {"case": name, "aim": aim, "met": met}
    if bench.only:  # the fastest peer may have been left out
        return record
    path = bench.build / "results.json"
    rows = {(list(ROWS).index(row["case"]), row["threads"]): row for row in [*stored(path), record]}
    store(path, [rows[key] for key in sorted(rows)])
    return record


def parse_case(name: str) -> Case:
    found = re.fullmatch(r"([a-z2-]+)-(\d+(?:x\d+)*)(?:-(\w+))?", name)
    if not found or found[1] not in KINDS:
        raise SystemExit(f"Nothing is named {name!r}. Try: {', '.join([*ROWS, *MEASUREMENTS])}")
    return Case(found[1], tuple(map(int, found[2].split("x"))), found[3] or "f32")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__.format(rows=" ".join(ROWS), measurements=" ".join(MEASUREMENTS)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--build", type=Path, default=Path("build/bench"))
    parser.add_argument("--threads", type=int, choices=(1, 2), help="only this many, for the rows")
    parser.add_argument("--rounds", type=int, default=9, help="for the rows")
    parser.add_argument(
        "--with", action="append", default=[], dest="only", metavar="PEER[:VARIANT]"
    )
    parser.add_argument("--without", action="append", default=[], metavar="PEER")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    bench = Bench(options.build.resolve(), options.only, options.without)
    pace = Pace(max(2, options.rounds), 0.025)
    counts = [options.threads] if options.threads else [1, 2]
    names = options.names or ["table", *MEASUREMENTS]
    if "onnx" in names:
        names = [*(n for n in names if n != "onnx"), *(n for n in ROWS if ROWS[n][0].is_onnx)]
    cases = [parse_case(n) for n in names if n not in (*ROWS, *MEASUREMENTS, "table", "report")]
    rows = [name for name in ROWS if name in names or "table" in names]
    for name in [name for name in rows if ROWS[name][0].precision == "bf16" and not cpu.HAS_BF16]:
        print(f"`{name}` is left out, because this CPU has no bf16 instructions.")
        rows.remove(name)
    results = bench.build / "results.json"

    raced = []
    if rows:
        raced += report.races(
            report.ROWS, (run_row(bench, r, t, pace) for r in rows for t in counts)
        )
    elif "report" in names:
        report.races(report.ROWS, stored(results))
    if cases:
        columns = report.RACE | {"share of limit": report.share, "other peers": report.other_peers}
        raced += report.races(columns, (bench.race(c, t, pace) for c in cases for t in counts))
    for name, (title, columns, measure) in MEASUREMENTS.items():
        path = bench.build / f"{name}.json"
        if name in names:
            store(path, report.table(title, columns, measure(bench)))
        elif "report" in names and path.exists():
            report.table(title, columns, stored(path))
    if ("table" in names or "report" in names) and results.exists():
        report.chart(stored(results), bench.build / "chart.svg")
    if failures := [record["failure"] for record in raced if "failure" in record]:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
