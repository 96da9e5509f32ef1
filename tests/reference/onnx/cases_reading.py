"""Tensors in the typed lists that ONNX's own helpers write."""

from cases import DTYPES, Case, Draw, family, node
from onnx import helper


@family("typed_constant", since=13)
def typed_constant(d: Draw) -> Case:
    x = d.tensor(d.shape(0, 4, size=9, empty=0.05), d.choice(DTYPES))
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    value = helper.make_tensor("", code, x.shape, x.flatten())
    return node(d, "Constant", [], value=value).giving(x)
