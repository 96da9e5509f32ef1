"""The FFT, the STFT and windows. A transform's rounding errors spread over all its outputs, so the
bound follows from the largest of them."""

import math
from typing import Any

import torch
from case import Case, Result, case, cases
from expect import DTYPE_CODES, F64, FLOATS, near, wide
from torch import Tensor

TRANSFORMS = {
    "fftn": "TL_FFT_FORWARD",
    "ifftn": "TL_FFT_INVERSE",
    "rfftn": "TL_FFT_REAL_FORWARD",
    "irfftn": "TL_FFT_REAL_INVERSE",
}
PAD_MODES = ("reflect", "constant", "replicate")


def as_complex(x: Tensor) -> Tensor:
    return torch.view_as_complex(wide(x).clone(memory_format=torch.contiguous_format))


def as_real(y: Tensor) -> Tensor:
    return torch.view_as_real(y.resolve_conj()) if y.is_complex() else y


def with_error(c: Case, y: Tensor, size: Tensor, length: int, dtype: Any) -> Any:
    c.shared_error = 2 + math.log2(length)
    size = size.detach()[..., None] if y.is_complex() else size.detach()
    return near(as_real(y), dtype, c.shared_error * size)


@cases({name: name for name in TRANSFORMS})
def fft(c: Case, name: str) -> Any:
    shape = c.shape(1, 5, 1)
    axes = c.axes(len(shape), min(c.pick(1, 1, 1, 2, 3), len(shape)))
    parts = [] if name == "rfftn" else [c.unless_spoiled(2, 1, 3)]
    x = c.tensor(c.dtype(FLOATS), [*shape, *parts], "finite")
    most = 600 if len(axes) == 1 and math.prod(shape) < 2000 else 20
    lengths = c.pick(None, [c.unless_spoiled(c.size(most, 1), 0) for _ in axes])
    norm = c.unless_spoiled(c.pick("backward", "ortho", "forward"), "")
    code = f"TL_FFT_NORM_{norm.upper()}" if norm else 3
    c.call("tl_fft", TRANSFORMS[name], x, axes, lengths, code, Result("row-major"))
    y = getattr(torch.fft, name)(as_complex(x) if parts else wide(x), lengths, axes, norm)
    length = 2 * math.prod(y.shape[axis] for axis in axes)
    return with_error(c, y, y.abs().amax(axes, keepdim=True), length, x.dtype)


def framing(c: Case, dtype: Any) -> tuple[int, Any, dict[str, Any], dict[str, Any]]:
    """The FFT's length, the window, our options and PyTorch's."""
    length = c.size(200, 4)
    window = None
    if c.chance(0.8):
        size = c.unless_spoiled(c.pick(length, c.between(length // 2, length)), length + 1)
        window = (c.uniform([size]) + 0.5).to(dtype)
    c.constants = [window]
    hop = c.unless_spoiled(c.pick(0, c.between(1, length // 2), c.between(1, length + 2)), -1)
    is_complex, two_sided, center, normalized = (c.chance(p) for p in (0.2, 0.3, 0.7, 0.3))
    flags = c.flags(
        TL_STFT_COMPLEX=is_complex,
        TL_STFT_TWO_SIDED=two_sided,
        TL_STFT_NO_CENTER=not center,
        TL_STFT_NORMALIZED=normalized,
    )
    theirs = {
        "hop_length": hop or None,
        "win_length": None if window is None else len(window),
        "center": center,
        "normalized": normalized,
        "onesided": not (is_complex or two_sided),
    }
    return length, window, {"hop_length": hop, "flags": flags}, theirs


@case
def stft(c: Case) -> Any:
    dtype = c.dtype(FLOATS)
    length, window, options, theirs = framing(c, dtype)
    mode, is_complex = c.pick(*PAD_MODES), "COMPLEX" in options["flags"]
    options["pad_mode"] = c.pick(f"TL_PAD_{mode.upper()}", *["0"] * (mode == "reflect"))
    samples = c.pick(length // 2, *[length] * 9) + c.size(500, 1) - 1
    x = c.tensor(dtype, [*c.pick([], [c.size(4, 1)]), samples, *[2] * is_complex], "finite")
    c.call("tl_stft", x, window, length, options, Result("frames"))
    signal = as_complex(x) if is_complex else wide(x)
    y = torch.stft(
        signal, length, window=wide(window), pad_mode=mode, return_complex=True, **theirs
    )
    return with_error(c, y, y.abs().amax(-2, keepdim=True), length, dtype)


@case
def istft(c: Case) -> Any:
    dtype = c.dtype(FLOATS)
    length, window, options, theirs = framing(c, dtype)
    bins = (length // 2 + 1 if theirs["onesided"] else length) + c.unless_spoiled(0, 1)
    x = c.tensor(dtype, [*c.pick([], [c.size(4, 1)]), bins, 2 + c.size(30, 1), 2], "finite")
    samples = c.pick(0, c.size(600, 1))
    c.call("tl_istft", x, window, length, samples, options, Result("row-major"))
    is_complex = "COMPLEX" in options["flags"]
    theirs |= {"window": wide(window), "length": samples or None, "return_complex": is_complex}
    spectrum = as_complex(x)
    y = torch.istft(spectrum, length, **theirs)
    # The signal of frames that are constant, and as large as any sample is likely to be.
    bound = torch.zeros_like(spectrum)
    bound[..., 0, :] = 3 * math.sqrt(length) * spectrum.detach().abs().max()
    return with_error(c, y, torch.istft(bound, length, **theirs).abs(), length, dtype)


@cases({f"{name}_window": name for name in ("hann", "hamming", "blackman")})
def window_function(c: Case, name: str) -> Any:
    dtype, length, periodic = c.dtype(FLOATS), c.unless_spoiled(c.size(3000), -1), c.chance(0.5)
    function = f"TL_WINDOW_{name.upper()}"
    c.call("tl_tensor_window", DTYPE_CODES[dtype], function, length, periodic, Result("row-major"))
    return near(getattr(torch, f"{name}_window")(length, periodic, dtype=F64), dtype, 2)
