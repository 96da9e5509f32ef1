"""One contestant on one case: a process that times itself, and is stopped between its turns.

Its arguments are THREADS KIND FOLDER VARIANT OUTPUT [SETTING...]. It prepares the case from FOLDER,
runs it once, writes the result to OUTPUT as raw f32 and prints the seconds that loading an ONNX
file took, or `0`. Then for each line `U T` on its input it makes U calls, makes T more, and prints
the seconds that those took. In training, a call is a step, and the result is the losses of the
first three.
"""

import ctypes
import os
import signal
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytorch
from cases import Case

# By default glibc returns large blocks to the kernel, so a peer would fault on each new result.
M_TRIM_THRESHOLD, M_MMAP_MAX, KEPT_BYTES = -1, -4, 2**31 - 1
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(KEPT_BYTES)}


@dataclass(frozen=True)
class Entry:
    program: str
    variant: str
    threads: int
    case: Case
    folder: Path
    settings: tuple[int, ...]
    # If it does not compete, the name under which it is reported.
    beside: str = ""

    @property
    def name(self) -> str:
        return self.beside or self.program

    def command(self, build: Path, output: Path) -> list[str]:
        start = (build / "bin" / self.program, self.threads, self.case.kind, self.folder)
        return [str(word) for word in (*start, self.variant, output, *self.settings)]


def remove_openmp_mark(pid: int) -> None:
    """LLVM's OpenMP removes this file only when its process exits in the ordinary way."""
    Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}").unlink(missing_ok=True)


def become(entry: Entry, build: Path, output: Path) -> None:
    if entry.case.kind == "graph-step":  # All of a job's processes share that many cores.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: entry.threads])
    if entry.program == "pytorch":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        pytorch.serve(entry.threads, entry.case, entry.folder, entry.variant, output)
        return
    if entry.program != "tenlane":
        if not entry.variant.endswith("+footprint"):
            os.environ.update(KEEP_MEMORY)
        for library in ("OMP", "RAYON", "CANDLE", "RTEN"):
            os.environ[f"{library}_NUM_THREADS"] = str(entry.threads)
    command = entry.command(build, output)
    os.execv(command[0], command)


class Server:
    def __init__(self, entry: Entry, build: Path, output: Path) -> None:
        """Forks, so that PyTorch's servers need not each import it again."""
        self.entry, self.output = entry, output
        self.calls, self.estimate, self.error = 1, float("inf"), 0.0
        self.load_seconds = 0.0
        self.times: list[float] = []
        (their_input, self.input), (answers, their_answers) = os.pipe(), os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.setpgid(0, 0)
                os.dup2(their_input, 0)
                os.dup2(their_answers, 1)
                os.closerange(3, 1024)
                become(entry, build, output)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.close(their_input)
        os.close(their_answers)
        self.answers = os.fdopen(answers)

    def __str__(self) -> str:
        return f"{self.entry.program} ({self.entry.variant}) on {self.entry.case}"

    def answer(self) -> float:
        """Then stops the process and its workers, so that none spins during another's turn."""
        line = self.answers.readline()
        if not line:
            raise SystemExit(f"{self} has failed")
        os.killpg(self.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return float(line)

    def result(self) -> np.ndarray:
        self.load_seconds = self.answer()
        result = np.fromfile(self.output, np.float32)
        self.output.unlink()
        return result

    def time(self, untimed: int, calls: int) -> float:
        """The seconds of one call."""
        os.killpg(self.pid, signal.SIGCONT)
        os.write(self.input, b"%d %d\n" % (untimed, calls))
        return max(self.answer(), 1e-9) / calls

    def peak_resident_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def close(self) -> None:
        """Those that have named segments end by themselves, to remove them. Others are killed."""
        workers = Path(f"/proc/{self.pid}/task/{self.pid}/children")
        pids = [self.pid, *map(int, workers.read_text().split() if workers.exists() else [])]
        os.close(self.input)
        self.answers.close()
        if os.getpgid(self.pid) == self.pid:
            has_segments = self.entry.program in ("tenlane", "iceoryx2", "mpich")
            os.killpg(self.pid, signal.SIGCONT if has_segments else signal.SIGKILL)
        os.waitpid(self.pid, 0)
        for pid in pids:
            remove_openmp_mark(pid)
