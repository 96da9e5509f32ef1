"""Checks that, from the same GGUF file, perplexity is at most 1% above llama.cpp's.

Usage: perplexity.py LLAMA_PERPLEXITY TENLANE_PERPLEXITY TEXT MODEL.gguf...

llama-perplexity tokenises TEXT, and Tenlane gets the very tokens that it used. The models must add
no BOS token, which llama-perplexity would put at the start of each window.
"""

import os
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

WINDOW = 512
WINDOWS = 4
MOST_RATIO = 1.01

Windows = list[tuple[int, ...]]


def run(command: list[str], given: str = "") -> subprocess.CompletedProcess[str]:
    result = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr}")
    return result


def read_windows(logits: Path) -> Windows:
    """The tokens at the start of a file that llama-perplexity has saved its logits in."""
    with logits.open("rb") as file:
        magic, window, _vocabulary, windows = struct.unpack("=8s3i", file.read(20))
        if (magic, window, windows) != (b"_logits_", WINDOW, WINDOWS):
            sys.exit(f"llama-perplexity did not score {WINDOWS} windows: is the text too short?")
        return list(struct.iter_unpack(f"={WINDOW}i", file.read(4 * WINDOW * WINDOWS)))


def run_llama_cpp(program: str, text: str, model: str) -> tuple[float, Windows]:
    threads = len(os.sched_getaffinity(0))
    sizes = ["-c", WINDOW, "-b", WINDOW, "--chunks", WINDOWS, "-t", threads]
    with tempfile.TemporaryDirectory() as folder:
        logits = Path(folder) / "logits"
        files = ["-m", model, "-f", text, "--save-all-logits", str(logits)]
        log = run([program, *files, *map(str, sizes), "--no-warmup"])
        estimate = re.search(r"Final estimate: PPL = (\S+)", log.stdout + log.stderr)
        if estimate is None:
            sys.exit(f"{program} gave no perplexity:\n{log.stderr}")
        return float(estimate[1]), read_windows(logits)


def main() -> None:
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    llama_cpp, tenlane, text, *models = sys.argv[1:]
    print("| file | llama.cpp | Tenlane | difference |\n|---|---|---|---|")
    worse = []
    for model in models:
        theirs, windows = run_llama_cpp(llama_cpp, text, model)
        lines = "".join(" ".join(map(str, window)) + "\n" for window in windows)
        ours = float(run([tenlane, model], lines).stdout)
        name = Path(model).stem
        print(f"| {name} | {theirs:.4f} | {ours:.4f} | {ours / theirs - 1:+.2%} |", flush=True)
        if not ours <= MOST_RATIO * theirs:  # a NaN fails too
            worse.append(name)
    if worse:
        sys.exit(f"more than {MOST_RATIO - 1:.0%} above llama.cpp: {', '.join(worse)}")


if __name__ == "__main__":
    main()
