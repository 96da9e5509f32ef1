"""What this machine's CPU is, which decides some rows and some contestants."""

import platform
from pathlib import Path

FIELDS = {
    name.strip(): value.strip()
    for name, _, value in (
        line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines()
    )
}
FLAGS = set((FIELDS.get("flags") or FIELDS.get("Features", "")).split())

HAS_BF16 = bool(FLAGS & {"avx512_bf16", "amx_bf16", "bf16"})
# Without VNNI, x86's u8 × s8 instruction adds pairs of products in 16 bits.
INT8_SATURATES = "sse2" in FLAGS and not FLAGS & {"avx_vnni", "avx512_vnni"}

EXTENSIONS = {
    "avx2": "AVX2",
    "avx_vnni": "AVX-VNNI",
    "avx512f": "AVX-512",
    "avx512_vnni": "VNNI",
    "avx512_bf16": "BF16",
    "amx_int8": "AMX",
    "asimd": "NEON",
    "asimddp": "dot product",
    "bf16": "BF16",
}


def name() -> str:
    """Virtual machines often have a vague model name, so the family and the extensions follow."""
    details = [
        f"{key} {FIELDS[key]}" for key in ("cpu family", "model", "CPU part") if key in FIELDS
    ]
    details += [extension for flag, extension in EXTENSIONS.items() if flag in FLAGS]
    model = FIELDS.get("model name", platform.machine())
    return f"{model} ({', '.join(details).removeprefix('cpu ')})"
