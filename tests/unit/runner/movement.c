/* The operators that create, reshape, move, gather and scatter elements. */
#include "support/onnx.h"

#define MATRIX "i64[2, 3]{1, 2, 3, 4, 5, 6}"
#define HIGHEST "9223372036854775807"
#define LOWEST "-9223372036854775808"

TEST(shapes, are_read_and_changed) {
    const tl_tensor *x = TENSOR(MATRIX), *empty = TENSOR("f32[0, 2, 3]{}");
    assert_gives("[2, 3]", "Shape<start=-2, end=9>(x)", empty);
    assert_gives("i64[0]{}", "Shape<start=2, end=1>(x)", x);
    assert_gives("6", "Size(x)", x);
    assert_gives("i64[2, 1, 3]{1, 2, 3, 4, 5, 6}", "Reshape(x, [0, 1, -1])", x);
    assert_gives("f32[0, 6]{}", "Reshape(x, [0, -1])", empty);
    assert_gives("f32[5, 0]{}", "Reshape<allowzero=1>(x, [5, 0])", empty);
    assert_gives("i64[6, 1]{1, 4, 2, 5, 3, 6}", "Flatten<axis=2>(Transpose(x))", x);
    assert_gives("f32[0, 3]{}", "Flatten<axis=-1>(x)", empty);
    assert_gives("[1, 2, 1, 3]", "Shape(Unsqueeze(x, [-2, 0]))", x);
    assert_gives("[2, 3, 1]", "opset 11; Shape(Squeeze<axes=[0]>(Unsqueeze<axes=[0, 3]>(x)))", x);
    assert_gives(MATRIX, "Squeeze(Unsqueeze(x, [0, 3]))", x);
    assert_gives(MATRIX, "opset 11; Squeeze<axes=[]>(Unsqueeze<axes=[0]>(x))", x);
    assert_gives("[1, 2, 3]", "Shape(Squeeze(Unsqueeze(x, [0]), i64[0]{}))", x);
    assert_gives("f32[2, 3, 0]{}", "Transpose<perm=[1, 2, 0]>(x)", empty);
    assert_gives("i64[2, 2]{7, 7, 8, 8}", "Expand(Expand(x, [2]), [1])", TENSOR("i64[2, 1]{7, 8}"));
}

TEST(shapes, that_do_not_fit_are_errors) {
    const tl_tensor *x = TENSOR(MATRIX);
    assert_run_fails(TL_ERR_SHAPE, "do not fit", "Reshape(x, [4, -1])", x);
    assert_run_fails(TL_ERR_SHAPE, "no axis 2", "Reshape(x, [2, 3, 0])", x);
    assert_run_fails(TL_ERR_LIMIT, "rank 9", "Reshape(x, i64[9]{1})", x);
    assert_run_fails(TL_ERR_LIMIT, "rank 9", "Unsqueeze(x, [0, 1, 2, 3, 4, 5, 6])", x);
    assert_run_fails(TL_ERR_SHAPE, "size 1", "Squeeze(x, [0])", x);
    assert_run_fails(TL_ERR_SHAPE, "twice", "Transpose<perm=[0, 0]>(x)", x);
    assert_run_fails(TL_ERR_SHAPE, "perm", "Transpose<perm=[1]>(x)", x);
    assert_run_fails(TL_ERR_SHAPE, "negative", "Expand(x, [-1, 3])", x);
    assert_run_fails(TL_ERR_LIMIT, "2^63", "Tile(x, [1, " HIGHEST "])", x);
    assert_run_fails(TL_ERR_LIMIT, "limit", "ConstantOfShape(x)", TENSOR("[" HIGHEST ", 2]"));
}

TEST(slices, clamp_any_bounds) {
    const tl_tensor *x = TENSOR("[0, 1, 2, 3, 4]");
    assert_gives("[1, 3]", "Slice(x, [1], [" HIGHEST "], , [2])", x);
    assert_gives("[4, 2, 0]", "Slice(x, [" HIGHEST "], [" LOWEST "], [-1], [-2])", x);
    assert_gives("[3]", "Slice(x, [-2], [0], [0], [" LOWEST "])", x);
    assert_gives("[0]", "Slice(x, [-9], [-9], [0], [-1])", x);
    assert_gives("i64[0]{}", "Slice(x, [3], [1])", x);
    assert_gives("i64[0]{}", "Slice(x, [-1], [-9], [0], [-1])", TENSOR("i64[0]{}"));
    assert_gives("i64[2, 1]{2, 5}", "opset 9; Slice<starts=[1], ends=[-1], axes=[1]>(x)",
                 TENSOR(MATRIX));
    assert_run_fails(TL_ERR_ARGUMENT, "zero", "Slice(x, [0], [1], [0], [0])", x);
    assert_run_fails(TL_ERR_SHAPE, "ends", "Slice(x, [0], [1, 1])", x);
}

TEST(slices, split_and_join) {
    const tl_tensor *x = TENSOR("[0, 1, 2, 3, 4]");
    assert_gives("[4, 0, 1]", "a, b, c = Split<num_outputs=3>(x); Concat<axis=0>(c, a)", x);
    assert_gives("[1, 2, 3, 4]", "opset 11; a, b = Split<split=[1, 4]>(x); Concat<axis=-1>(b)", x);
    assert_run_fails(TL_ERR_SHAPE, "equal parts", "opset 13; a, b = Split(x)", x);
    assert_run_fails(TL_ERR_SHAPE, "add up", "a, b = Split(x, [1, 3])", x);
    assert_run_fails(TL_ERR_SHAPE, "add up", "a, b = Split(x, [6, -1])", x);
    assert_load_fails(TL_ERR_FORMAT, "num_outputs", "a, b = Split<num_outputs=0>(x)");
}

TEST(movement, tiles_masks_and_reverses) {
    const tl_tensor *x = TENSOR(MATRIX);
    assert_gives("i64[4, 2]{7, 7, 8, 8, 7, 7, 8, 8}", "Tile(x, [2, 2])", TENSOR("i64[2, 1]{7, 8}"));
    assert_gives("i64[2, 6]{1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6}", "Tile(x, [1, 2])", x);
    assert_gives("i64[0, 6]{}", "Tile(x, [0, 2])", x);
    assert_gives("i64[2, 3]{0, 2, 3, 0, 0, 6}", "Trilu(x, 1)", x);
    assert_gives("i64[2, 3]{1, 0, 0, 4, 5, 0}", "Trilu<upper=0>(x)", x);
    assert_gives("i64[2, 3]{4, 2, 3, 1, 5, 6}", "ReverseSequence(x, [2, 1, 0])", x);
    assert_gives("i64[2, 3]{2, 1, 3, 6, 5, 4}",
                 "ReverseSequence<batch_axis=0, time_axis=1>(x, [2, 3])", x);
    assert_run_fails(TL_ERR_INDEX, "length 3", "ReverseSequence(x, [3, 1, 0])", x);
    assert_load_fails(TL_ERR_FORMAT, "batch_axis", "ReverseSequence<batch_axis=0>(x, [1])");
}

TEST(movement, trades_depth_for_space) {
    const tl_tensor *x = TENSOR("u8[1, 8, 1, 1]{0, 1, 2, 3, 4, 5, 6, 7}");
    assert_gives("u8[1, 2, 2, 2]{0, 2, 4, 6, 1, 3, 5, 7}", "DepthToSpace<blocksize=2>(x)", x);
    assert_gives("u8[1, 2, 2, 2]{0, 1, 2, 3, 4, 5, 6, 7}",
                 "DepthToSpace<blocksize=2, mode=\"CRD\">(x)", x);
    assert_gives("u8[1, 4, 1, 2]{0, 2, 1, 3, 4, 6, 5, 7}", "SpaceToDepth<blocksize=2>(x)",
                 TENSOR("u8[1, 1, 2, 4]{0, 1, 2, 3, 4, 5, 6, 7}"));
    assert_run_fails(TL_ERR_SHAPE, "blocks of 3", "DepthToSpace<blocksize=3>(x)", x);
    assert_load_fails(TL_ERR_FORMAT, "blocksize", "SpaceToDepth<blocksize=0>(x)");
}

TEST(padding, repeats_as_often_as_it_must) {
    const tl_tensor *x = TENSOR("[1, 2, 3]");
    assert_gives("[2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2]", "Pad<mode=\"reflect\">(x, [5, 3])", x);
    assert_gives("[3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2]", "Pad<mode=\"wrap\">(x, [4, 5])", x);
    assert_gives("[2, 3, 2, 3]", "Pad<mode=\"wrap\">(x, [-1, 2])", x);
    assert_gives("[3, 3, 3]", "Pad<mode=\"reflect\">(x, [-2, 2])", x);
    assert_gives("i64[3, 5]{1, 1, 2, 3, 3, 1, 1, 2, 3, 3, 4, 4, 5, 6, 6}",
                 "Pad<mode=\"edge\">(x, [1, 1, 0, 1])", TENSOR(MATRIX));
    assert_run_fails(TL_ERR_SHAPE, "no element", "Pad<mode=\"edge\">(x, [-3, 1])", x);
}

TEST(padding, fills_and_crops) {
    const tl_tensor *x = TENSOR(MATRIX);
    assert_gives("i64[2, 2]{3, " HIGHEST ", 6, " HIGHEST "}", "Pad(x, [-2, 1], " HIGHEST ", [-1])",
                 x);
    assert_gives("i64[2, 2]{0}", "Pad(x, [0, -5, 0, 4])", x);
    assert_gives(MATRIX, "Pad(x, [0, 0, 0, 0])", x);
    assert_gives("[0.5, 1]", "opset 7; Pad<pads=[1, 0], value=0.5>(x)", TENSOR("[1.0]"));
    assert_gives("i64[5, 2]{0, 0, 1, 2, 4, 5, 0, 0, 0, 0}", "CenterCropPad(x, [5, 2])", x);
    assert_run_fails(TL_ERR_SHAPE, "pads", "Pad(x, [1, 1])", x);
    assert_run_fails(TL_ERR_SHAPE, "cannot be padded", "Pad(x, [-2, 0, -1, 0])", x);
    assert_run_fails(TL_ERR_SHAPE, "cannot be padded", "Pad(x, [" HIGHEST ", 0, 0, 0])", x);
}

TEST(gathers, count_negative_indices_from_the_end) {
    const tl_tensor *x = TENSOR(MATRIX);
    assert_gives("[3, 6]", "Gather<axis=1>(x, -1)", x);
    assert_gives("i64[1, 3]{4, 5, 6}", "Gather(x, [1])", x);
    assert_gives_everywhere(TENSOR("i64[2, 2, 2]{3, 1, 2, 1, 6, 4, 5, 4}"), 0, 0,
                            "Gather<axis=-1>(x, i32[2, 2]{-1, 0, 1, -3})", x);
    assert_gives("i64[0, 3]{}", "Gather(x, i64[0]{})", x);
    assert_gives("i64[1, 2]{4, 2}", "GatherElements(x, i64[1, 2]{1, 0})", x);
    assert_gives("i64[2, 1]{3, 4}", "GatherElements<axis=1>(x, i64[2, 1]{-1, 0})", x);
    assert_gives("6", "GatherND(x, [-1, 2])", x);
    assert_gives("i64[2, 3]{4, 5, 6, 1, 2, 3}", "GatherND(x, i64[2, 1]{1, 0})", x);
    assert_gives("i64[2, 2]{3, 1, 5, 5}", "GatherND<batch_dims=1>(x, i64[2, 2, 1]{2, 0, 1, -2})",
                 x);
    assert_gives("i64[2, 2]{3, 4, 1, 2}", "GatherND(x, i64[2, 2]{0, 1, 0, 0})",
                 TENSOR("i64[1, 2, 2]{1, 2, 3, 4}"));
}

TEST(scatters, replace_or_combine) {
    const tl_tensor *x = TENSOR(MATRIX);
    assert_gives("i64[2, 3]{1, 9, 3, 8, 5, 6}",
                 "opset 9; Scatter(x, i64[1, 2]{1, 0}, i64[1, 2]{8, 9})", x);
    assert_gives(
        "i64[2, 3]{1, 2, 216, 4, 5, 6}",
        "ScatterElements<axis=1, reduction=\"mul\">(Abs(x), i64[1, 2]{2, -1}, i64[1, 2]{8, 9})", x);
    assert_gives("i64[2, 3]{1, 2, 3, 4, 5, 9}", "ScatterND(x, [-1, 2], 9)", x);
    assert_gives("i64[2, 3]{3, 4, 5, 4, 5, 6}",
                 "ScatterND<reduction=\"add\">(Abs(x), i64[2, 1]{0}, i64[2, 3]{1})", x);
    assert_gives("i64[2, 3]{1, 2, 3, 5, 5, 6}", "ScatterND<reduction=\"max\">(x, [1], i64[3]{5})",
                 x);
    assert_gives("i64[2, 3]{7, 2, 3, 8, 5, 6}",
                 "opset 24; TensorScatter<axis=1>(x, i64[2, 1]{7, 8})", x);
    assert_gives(
        "i64[2, 3]{8, 2, 7, 4, 9, 0}",
        "opset 24; TensorScatter<axis=1, mode=\"circular\">(x, i64[2, 2]{7, 8, 9, 0}, [2, 4])", x);
}

TEST(indices, out_of_range_are_errors) {
    const tl_tensor *x = TENSOR(MATRIX);
    assert_run_fails(TL_ERR_INDEX, "index 2", "Gather(x, 2)", x);
    assert_run_fails(TL_ERR_INDEX, "index -3", "Gather(x, [0, -3])", x);
    assert_run_fails(TL_ERR_INDEX, "size 0", "Gather(x, [0, 0])", TENSOR("f32[0]{}"));
    assert_run_fails(TL_ERR_INDEX, "index -3", "GatherElements(x, i64[1, 1]{-3})", x);
    assert_run_fails(TL_ERR_INDEX, "index 3", "GatherND(x, [0, 3])", x);
    assert_run_fails(TL_ERR_SHAPE, "too many", "GatherND(x, [0, 0, 0])", x);
    assert_run_fails(TL_ERR_SHAPE, "does not fit", "GatherND<batch_dims=1>(x, i64[3, 1]{0})", x);
    assert_run_fails(TL_ERR_INDEX, LOWEST, "ScatterND(x, [" LOWEST ", 0], 9)", x);
    assert_run_fails(TL_ERR_SHAPE, "updates", "ScatterND(x, [0], [1, 2])", x);
    assert_run_fails(TL_ERR_INDEX, "cache of 3",
                     "opset 24; TensorScatter<axis=1>(x, i64[2, 2]{0}, [0, 2])", x);
    assert_run_fails(TL_ERR_SHAPE, "update", "opset 24; TensorScatter<axis=1>(x, i64[2, 4]{0})", x);
    assert_run_fails(TL_ERR_INDEX, "index 2", "Compress<axis=0>(x, bool[3]{1})", x);
}

TEST(selections, depend_on_the_values) {
    const tl_tensor *x = TENSOR(MATRIX);
    assert_gives("i64[2, 1]{2, 5}", "Compress<axis=1>(x, bool[2]{0, 1})", x);
    assert_gives("[1, 4]", "Compress(x, bool[4]{1, 0, 0, 1})", x);
    assert_gives("i64[2, 2]{1, 1, 1, 2}", "NonZero(Greater(x, 4))", x);
    assert_gives("i64[0, 1]{}", "NonZero(x)", TENSOR("3"));
    assert_gives("f32[2, 3]{5, 0, 0, 0, 5, 0}", "OneHot<axis=0>(x, 2.5, [0.0, 5])",
                 TENSOR("[0, -1, 2]"));
    assert_gives("i64[2, 2]{0, 1, 0, 0}", "opset 9; OneHot(x, [2], [0, 1])", TENSOR("[1, -1]"));
#define JOINED "(x); Concat<axis=0>(y, first, inverse, counts)"
    const tl_tensor *repeats = TENSOR("[7, 5, 7]");
    assert_gives("[5, 7, 1, 0, 1, 0, 1, 1, 2]", "y, first, inverse, counts = Unique" JOINED,
                 repeats);
    assert_gives("[7, 5, 0, 1, 0, 1, 0, 2, 1]",
                 "y, first, inverse, counts = Unique<sorted=0>" JOINED, repeats);
    assert_gives("i64[2, 2]{1, 2, 4, 3}", "Unique<axis=1>(x)",
                 TENSOR("i64[2, 3]{2, 1, 2, 3, 4, 3}"));
}

TEST(creation, fills_counts_and_makes_diagonals) {
    assert_gives("f32[2, 1]{0}", "ConstantOfShape(x)", TENSOR("[2, 1]"));
    assert_gives("i8[]{3}", "ConstantOfShape<value=i8[1]{3}>(x)", TENSOR("i64[0]{}"));
    assert_load_fails(TL_ERR_FORMAT, "one element", "ConstantOfShape<value=i8[2]{3}>(x)");
    assert_gives("[10, 7, 4]", "Range(x, 3, -3)", TENSOR("10"));
    assert_gives("i64[0]{}", "Range(x, 3, 1)", TENSOR("10"));
    assert_gives("[1.0, 1.5]", "Range(x, 1.75, 0.5)", TENSOR("1.0"));
    assert_run_fails(TL_ERR_ARGUMENT, "zero", "Range(x, 3, 0)", TENSOR("1"));
    assert_gives("f32[2, 3]{0, 1, 0, 0, 0, 1}", "EyeLike<k=1, dtype=1>(x)", TENSOR(MATRIX));
    assert_gives("i64[2, 3]{0, 0, 0, 1, 0, 0}", "EyeLike<k=-1>(x)", TENSOR(MATRIX));
    assert_gives("i64[2, 3]{0}", "EyeLike<k=" LOWEST ">(x)", TENSOR(MATRIX));
}

/* Its pool is (2), (1), (1, 2) and (1, 1), and `more` has the other attributes. */
static const char *vectorizer(const char *more) {
    return formatted("TfIdfVectorizer<max_gram_length=2, pool_int64s=[2, 1, 1, 2, 1, 1], "
                     "ngram_indexes=[0, 1, 3, 2], min_gram_length=1, max_skip_count=1, %s>(x)",
                     more);
}

TEST(ngrams, are_counted_with_skips) {
    const tl_tensor *x = TENSOR("i32[2, 4]{1, 1, 2, 2, 9, 9, 9, 2}");
    assert_gives("f32[2, 4]{2, 2, 1, 3, 1, 0, 0, 0}",
                 vectorizer("mode=\"TF\", ngram_counts=[0, 2]"), x);
    assert_gives("[0.0, 2, 3, 0]",
                 vectorizer("mode=\"IDF\", ngram_counts=[0, 2], weights=[1.0, 2, 3, 4]"),
                 TENSOR("[1, 1, 1]"));
    assert_load_fails(TL_ERR_FORMAT, "ngram_counts",
                      vectorizer("mode=\"TF\", ngram_counts=[0, 7]"));
    assert_load_fails(TL_ERR_UNSUPPORTED, "string",
                      vectorizer("mode=\"TF\", ngram_counts=[0], pool_strings=[\"a\"]"));
}
