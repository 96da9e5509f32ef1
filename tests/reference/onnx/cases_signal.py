"""DFT, STFT, the windows, MelWeightMatrix, GridSample, AffineGrid and Einsum."""

import numpy as np
from cases import F32, F64, I32, I64, Case, Draw, family, node
from onnx import helper


@family("DFT")
def dft(d: Draw) -> Case:
    inverse, onesided = d.chance(), d.chance()
    parts = 1 + inverse if onesided else d.choice([1, 2])
    shape = [size + 1 for size in d.shape(2, 3, 12)]
    x = d.tensor([*shape, parts], d.dtype("DFT", "T1"))
    axis = d.maybe(d.choice([*range(len(shape)), *range(-x.ndim, -1)]))
    length = d.maybe(np.array(d.randint(2, 40), d.choice([I32, I64])), 0.5)
    flags = {"inverse": int(inverse), "onesided": int(onesided)}
    if d.opset < 20:
        case = node(d, "DFT", [x, length], 1, axis=axis, **flags)
    else:
        case = node(d, "DFT", [x, length, None if axis is None else np.array(axis)], 1, **flags)
    # The reference is NumPy's FFT, which is more accurate than ONNX Runtime's.
    return case.by_reference()


@family("STFT")
def stft(d: Draw) -> Case:
    length, parts, dtype = d.randint(1, 20), d.choice([1, 1, 2]), d.choice([F32, F64])
    x = d.tensor([d.randint(1, 3), length + d.randint(0, 30), parts], dtype)
    window = d.maybe(d.tensor([length], dtype))
    given = np.array(length) if window is None or d.chance() else None
    operands = [x, np.array(d.randint(1, 9)), window, given]
    return node(d, "STFT", operands, onesided=d.randint(0, 2 - parts)).by_reference()


@family("Windows", since=17)
def windows(d: Draw) -> Case:
    name = d.choice(["HannWindow", "HammingWindow", "BlackmanWindow"])
    size = np.array(d.randint(2, 50), d.choice([I32, I64]))
    dtype = d.maybe(helper.np_dtype_to_tensor_dtype(d.choice([F32, F64])))
    # ONNX Runtime's coefficients are f32, even for an f64 window.
    periodic = d.maybe(d.randint(0, 1))
    return node(d, name, [size], periodic=periodic, output_datatype=dtype).by_reference()


@family("MelWeightMatrix")
def mel_weight_matrix(d: Draw) -> Case:
    rate = d.choice([8000, 16000, 44100])
    sizes = [np.array(n) for n in (d.randint(1, 80), d.choice([16, 255, 400, 1024]), rate)]
    edges = [np.array(d.choice(hertz), F32) for hertz in ([0, 20, 125.5], [3800, rate / 2 - 1])]
    return node(d, "MelWeightMatrix", [*sizes, *edges])


@family("GridSample")
def grid_sample(d: Draw) -> Case:
    rank = 2 if d.opset < 20 else d.choice([1, 2, 2, 3])
    mode = d.choice(["nearest", "linear", "cubic"][: 2 if rank == 3 else 3])
    padding = d.choice(["zeros", "border", "reflection"])
    # For cubic with border, ONNX Runtime and PyTorch move each tap to the border, as we do. The
    # reference moves the point, and only it takes one axis.
    reach = 1 if (rank, mode, padding) == (1, "cubic", "border") else d.choice([1.5, 3])
    batch, sides = d.randint(1, 2), [size + 1 for size in d.shape(rank, rank)]
    x = d.tensor([batch, d.randint(1, 3), *sides])
    grid = d.tensor([batch, *d.shape(rank, rank, 3), rank], F32, -reach, reach)
    mode = f"bi{mode}" if d.opset < 20 and mode != "nearest" else mode
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": d.randint(0, 1)}
    return node(d, "GridSample", [x, grid], 1, **attributes)


@family("AffineGrid")
def affine_grid(d: Draw) -> Case:
    rank, batch = d.choice([2, 3]), d.randint(1, 3)
    size = np.array([batch, 3, *(size + 1 for size in d.shape(rank, rank))])
    theta = d.tensor([batch, rank, rank + 1])
    return node(d, "AffineGrid", [theta, size], align_corners=d.maybe(d.randint(0, 1)))


@family("Einsum")
def einsum(d: Draw) -> Case:
    sizes = {letter: d.randint(1, 5) for letter in "ijkL"}
    batch = d.shape(0, 2, 3)
    terms = ["".join(d.choices("ijkL", k=d.randint(1, 3))) for _ in range(d.randint(1, 3))]
    dtype = d.dtype("Einsum", among=[F32, F64, I32, I64])
    operands = [d.tensor([*batch, *(sizes[letter] for letter in term)], dtype) for term in terms]
    used = sorted({*"".join(terms)})
    prefix = "..." if batch else ""
    equation = ",".join(prefix + term for term in terms)
    if d.chance(0.7):
        equation += f"->{prefix}{''.join(d.sample(used, d.randint(0, len(used))))}"
    # The reference is NumPy's einsum, which the specification follows.
    return node(d, "Einsum", operands, equation=equation).by_reference()
