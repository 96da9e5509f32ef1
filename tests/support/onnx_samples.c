/* The sample models. */
#include "support/onnx_samples.h"

#define X "input x f32[n, 2, 3, 4];"

// NOLINTBEGIN(bugprone-suspicious-missing-comma): a model takes several lines
const char *const onnx_samples[] = {
    X
    "metadata \"k\" \"v\"; encoding packed; a = Add(x, f32[4]{5, 7} at [1, 3]); encoding unpacked;"
    "y = Mul(a, Cast<to=1>(Constant<value=f16[4]~1>())); output y f32[n, 2, 3, 4], a",
    X "function local.F<p, q=1>(a) { Softmax<axis=@q>(Elu<alpha=@p>(Add(a, 1.0))) }"
      "If<then_branch={local.F<p=0.5>(x)}, else_branch={output x}>(Less(Size(x), 100))",
    X "last, each = Loop<body={input i i64[], c bool[], v; w = Add(v, x); output c, w, i}>(2, , x)",
    X "s, t = Scan<num_scan_inputs=1, body={input a, b; c = Add(a, b); output c, b}>(f32[4]{0}, x)",
    X "s = SequenceInsert(SplitToSequence<axis=1>(x), x);"
      "ConcatFromSequence<axis=1>(OptionalGetElement(Optional(s)))",
    X "c = Conv<pads=[1, 1, 1, 1]>(x, f32[2, 2, 3, 3]~1, f32[2]~2);"
      "b = BatchNormalization(c, f32[2]~3, f32[2]~4, f32[2]~5, f32[2]{1});"
      "p = MaxPool<kernel_shape=[2, 2]>(Relu(Add(b, x)));"
      "Gemm<transB=1>(Flatten(GlobalAveragePool(p)), f32[3, 2]~6, f32[3]~7)",
    X "d = Sub(x, ReduceMean(x, [-1])); n = Div(d, Sqrt(Add(ReduceMean(Pow(d, 2.0), [-1]), 1e-5)));"
      "h = Add(MatMul(Add(Mul(n, f32[4]~1), f32[4]~2), f32[4, 4]~3), f32[4]~4);"
      "g = Mul(Mul(h, Add(Erf(Div(h, 1.4142135)), 1.0)), 0.5);"
      "MatMul(Softmax(Div(MatMul(g, Transpose<perm=[0, 1, 3, 2]>(x)), 2.0)), x)",
    X "r = Reshape(x, Concat<axis=0>(Slice(Shape(x), [0], [1]), [-1, 4]));"
      "y, h = LSTM<hidden_size=2>(r, f32[1, 8, 4]~1, f32[1, 8, 2]~2, f32[1, 16]~3);"
      "v, i = TopK(Pad<mode=\"edge\">(h, [0, 0, 1, 0, 0, 1]), [2]); Gather(v, [0])",
    X "q = DequantizeLinear(QuantizeLinear(x, 0.01, u8[]{128}), 0.01, u8[]{128});"
      "c = Conv(q, DequantizeLinear<axis=0>(i8[2, 2, 1, 1]~1, [0.01, 0.02], i8[2]{0}));"
      "o = DequantizeLinear(QuantizeLinear(c, 0.05, u8[]{100}), 0.05, u8[]{100});"
      "a, s, z = DynamicQuantizeLinear(o);"
      "Mul(Cast<to=1>(MatMulInteger(a, i8[4, 3]~2, z, i8[]{0})), Mul(s, 0.1))",
    X
    "q = QuantizeLinear(x, 0.01, i8[]{3}); d = DequantizeLinear(q, 0.01, i8[]{3});"
    "c = Conv<group=2, pads=[1, 1, 1, 1]>(d, DequantizeLinear(u8[2, 1, 3, 3]~1, 0.01, u8[]{99}));"
    "e = DequantizeLinear(QuantizeLinear(c, 0.05), 0.05); s = QuantizeLinear(Relu(Add(d, e)), 0.1);"
    "p = MaxPool<kernel_shape=[2, 1]>(s); m = MatMulInteger(p, Transpose<perm=[0, 1, 3, 2]>(q));"
    "com.microsoft.MatMulNBits<K=3, N=5, block_size=16>(Cast<to=1>(m), u8[5, 1, 8]~2, f32[5]~3)",
    X "u = Resize<mode=\"linear\">(x, , [1.0, 1, 2, 1]);"
      "e = Einsum<equation=\"nchw,wk->nhk\">(u, f32[4, 2]~1); DFT(e)",
};
// NOLINTEND(bugprone-suspicious-missing-comma)

const size_t onnx_sample_count = sizeof onnx_samples / sizeof *onnx_samples;
