"""main.py check|record BUILD [PART...]: fails if something that was released has changed or gone.

`record` is for a release, and then adds to the records all that is new.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import c_api
import commands
import example
import rust_api
from record import HERE, ROOT, output_of

PARTS = {"c": c_api, "rust": rust_api, "commands": commands, "example": example}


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


def holds(parts: list[ModuleType], build: Path) -> bool:
    broken = [line for part in parts for line in part.broken(build)]
    if broken:
        print("This breaks the released interface, or could not grow:", *broken, sep="\n")
    return not broken


def record_additions(parts: list[ModuleType], build: Path) -> None:
    for part in parts:
        for path, lines in part.additions(build).items():
            with path.open("a") as record:
                record.writelines(line + "\n" for line in lines)
            print(f"interface: {len(lines)} new lines in {path.relative_to(ROOT)}")
    if not samples_folder().exists():
        store_samples(build, samples_folder())


def main(action: str, build: Path, names: list[str]) -> int:
    parts = [PARTS[name] for name in names]
    if not holds(parts, build):
        return 1
    if action == "record":
        record_additions(parts, build)
        if not holds(parts, build):
            return 1
    print(f"interface: nothing released has changed in: {', '.join(names)}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3:] or [*PARTS]))
