"""pytorch.py BUILD: checks DLPack against PyTorch, by running the blocks of the manual."""

import ctypes
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
from tried import tried_blocks

ROOT = Path(__file__).parents[3]
DTYPES = {
    torch.float32: b"f32",
    torch.float64: b"f64",
    torch.float16: b"f16",
    torch.bfloat16: b"bf16",
    torch.int8: b"i8",
    torch.int16: b"i16",
    torch.int32: b"i32",
    torch.int64: b"i64",
    torch.uint8: b"u8",
    torch.bool: b"bool",
}
CODES = {
    "MAJOR": "DLPACK_MAJOR_VERSION",
    "READ_ONLY": "DLPACK_FLAG_BITMASK_READ_ONLY",
    "CPU": "kDLCPU",
    "CUDA_HOST": "kDLCUDAHost",
    "ROCM_HOST": "kDLROCMHost",
    "INT": "kDLInt",
    "UINT": "kDLUInt",
    "FLOAT": "kDLFloat",
    "BFLOAT": "kDLBfloat",
    "BOOL": "kDLBool",
}


def check_layout() -> None:
    """Compiles the library's structs under other names, beside those of DLPack's own header."""
    places = [Path(torch.__file__).parent, Path(sys.prefix)]
    real = next(path for place in places for path in place.glob("include/ATen/dlpack.h"))
    inner = "data device.device_type device.device_id ndim dtype.code dtype.bits dtype.lanes"
    inner += " shape strides byte_offset"
    common = ["manager_ctx", "deleter", *(f"dl_tensor.{field}" for field in inner.split())]
    structs = {
        "DLManagedTensor": common,
        "DLManagedTensorVersioned": [*common, "version.major", "version.minor", "flags"],
    }
    facts = [f"(int)TL_DLPACK_{ours} == (int){theirs}" for ours, theirs in CODES.items()]
    for name, fields in structs.items():
        measures = ["sizeof({})"]
        measures += [f"offsetof({{}}, {field})" for field in fields]
        measures += [f"sizeof((({{}} *)0)->{field})" for field in fields]
        facts += [
            f"{measure.format(name)} == {measure.format('Our' + name)}" for measure in measures
        ]
    theirs, public = f'#include "{real}"', '#include "tenlane.h"'
    layout = [theirs, *(f"#define {name} Our{name}" for name in structs)]
    layout += ['#include "tensor/dlpack.h"', *(f"#undef {name}" for name in structs)]
    layout += [f'_Static_assert({fact}, "{fact}");' for fact in facts]

    def compile_as(language: str, standard: str, *lines: str) -> None:
        flags = ["-x", language, f"-std={standard}", "-pedantic-errors", "-Iinclude", "-Isrc"]
        command = ["cc", *flags, "-fsyntax-only", "-"]
        subprocess.run(command, input="\n".join(lines), text=True, cwd=ROOT, check=True)

    compile_as("c", "c11", *layout)
    for language, standard in [("c", "c11"), ("c++", "c++17")]:
        compile_as(language, standard, theirs, public)
        compile_as(language, standard, public, theirs)


def check_round_trips(recipe: dict[str, Any]) -> None:
    """PyTorch's tensors go into Tenlane and come back, in both structs."""
    tl, ctx, check, python = recipe["tl"], recipe["ctx"], recipe["check"], ctypes.pythonapi
    python.PyCapsule_GetPointer.restype = ctypes.c_void_p
    tl.tl_dtype_name.restype = ctypes.c_char_p
    forms: list[tuple[str, Any, bytes, bytes]] = [
        ("", (1, 0), b"dltensor_versioned", b"used_dltensor_versioned"),
        ("_legacy", None, b"dltensor", b"used_dltensor"),
    ]
    for suffix, version, fresh, used in forms:
        for dtype, dtype_name in DTYPES.items():
            whole = torch.arange(24).reshape(2, 3, 4).to(dtype)
            views = [whole.permute(2, 0, 1)[1::2], whole[1, 2, 3], whole[:, :0]]
            for x in [whole, *views, whole[:, :1].expand(2, 5, 4)]:
                capsule = ctypes.py_object(x.__dlpack__(max_version=version))
                managed = ctypes.c_void_p(python.PyCapsule_GetPointer(capsule, fresh))
                tensor = ctypes.c_void_p()
                check(tl[f"tl_dlpack_import{suffix}"](ctx, managed, ctypes.byref(tensor)))
                python.PyCapsule_SetName(capsule, used)
                assert tl.tl_dtype_name(tl.tl_tensor_dtype(tensor)) == dtype_name

                expected = bytes(x.contiguous().reshape(-1).view(torch.uint8).tolist())
                seen = ctypes.create_string_buffer(len(expected))
                check(tl.tl_tensor_to_data(ctx, tensor, seen, ctypes.c_size_t(len(expected))))
                assert seen.raw == expected

                check(tl[f"tl_dlpack_export{suffix}"](ctx, tensor, ctypes.byref(managed)))
                tl.tl_tensor_destroy(tensor)
                back = torch.from_dlpack(python.PyCapsule_New(managed, fresh, None))
                assert back.dtype == dtype and torch.equal(back, x)
                assert x.numel() == 0 or back.data_ptr() == x.data_ptr()


def check_sharing(recipe: dict[str, Any], rust_side: str, python_side: str) -> None:
    """Each process sees what the other writes, and PyTorch's tensor is a holder of the name."""
    name, pipe = f"interchange {os.urandom(8).hex()}", subprocess.PIPE
    command = [name if word == "weights" else word for word in shlex.split(rust_side)]
    command[2:2] = ["--quiet", "--all-features"]  # the build that `make test` has made
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as rust:
        assert rust.stdin and rust.stdout
        assert rust.stdout.readline() == "[1.0, 2.0, 3.0]\n"
        exec(python_side.replace('"weights"', repr(name)), recipe)
        weights = recipe.pop("weights")
        assert weights.tolist() == [11, 12, 13]
        print(file=rust.stdin, flush=True)
        assert rust.stdout.readline() == "[22.0, 24.0, 26.0]\n"
        assert weights.tolist() == [22, 24, 26]
    assert rust.returncode == 0
    assert recipe["open_shared"](name).tolist() == [22, 24, 26]
    del weights
    try:
        recipe["open_shared"](name)
    except RuntimeError as error:
        assert name in str(error)
    else:
        raise AssertionError("the name outlived its last holder")


def main() -> None:
    # The recipe asks for the library by its soname, which finds one that is already loaded.
    ctypes.CDLL(str(Path(sys.argv[1], "libtenlane.so").resolve()))
    check_layout()
    definitions, rust_side, python_side = tried_blocks(__file__, "docs/interchange.md")
    recipe: dict[str, Any] = {}
    exec(definitions, recipe)
    check_round_trips(recipe)
    check_sharing(recipe, rust_side, python_side)
    print(f"PyTorch {torch.__version__}: DLPack's layout, round trips and sharing with Rust passed")


if __name__ == "__main__":
    main()
