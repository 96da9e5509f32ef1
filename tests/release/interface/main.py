"""main.py BUILD [--record]: holds the interface to its record, or adds what is new to that."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import c_api
import commands
import rust_api
from record import HERE, ROOT, output_of

PARTS = {"c.txt": c_api.compare, "rust.txt": rust_api.compare, "commands.txt": commands.compare}


def samples_folder() -> Path:
    source = (ROOT / "src/shm/segment/format.h").read_text()
    return HERE / "samples" / f"format-{re.findall(r'TL_SEGMENT_VERSION = ([0-9]+)', source)[0]}"


def store_samples(build: Path, folder: Path) -> None:
    """A segment's file is named after its user, and the sample's is not."""
    with tempfile.TemporaryDirectory() as scratch:
        output_of(build / "store-samples", scratch)
        folder.mkdir(parents=True)
        for path in Path(scratch).iterdir():
            shutil.copyfile(path, folder / re.sub(r"^tenlane\.\d+\.", "", path.name))


def main(build: Path, recording: bool) -> int:
    findings = {}
    for name, compare in PARTS.items():
        path = HERE / name
        findings[path] = compare(path.read_text().splitlines() if path.exists() else [], build)
    broken = [line for found in findings.values() for line in found.broken]
    if broken:
        print("This breaks the released interface, or could not grow:", *broken, sep="\n")
        return 1

    added = [line for found in findings.values() for line in found.added]
    samples = samples_folder()
    if not samples.exists():
        added.append(f"the samples in {samples.relative_to(ROOT)}")
    if added and not recording:
        print("This is new. `make interface-record` promises it for good:", *added, sep="\n")
        return 1
    if recording:
        for path, found in findings.items():
            with path.open("a") as record:
                record.writelines(line + "\n" for line in found.added)
        if not samples.exists():
            store_samples(build, samples)
    total = sum(len(path.read_text().splitlines()) for path in findings)
    print(f"interface: {total} promises hold" + (f", {len(added)} of them new" if added else ""))
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:] == ["--record"]))
