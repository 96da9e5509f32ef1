/* Expanding quantised data. The numbers of each format are compared with the gguf package's in
 * pytorch.c. */
#include "support/support.h"

#include <string.h>

static const struct {
    tl_block_format format;
    const char *name;
    size_t elements, bytes;
} formats[] = {
    {TL_BLOCK_Q4_0, "Q4_0", 32, 18},   {TL_BLOCK_Q4_1, "Q4_1", 32, 20},
    {TL_BLOCK_Q5_0, "Q5_0", 32, 22},   {TL_BLOCK_Q5_1, "Q5_1", 32, 24},
    {TL_BLOCK_Q8_0, "Q8_0", 32, 34},   {TL_BLOCK_Q4_K, "Q4_K", 256, 144},
    {TL_BLOCK_Q5_K, "Q5_K", 256, 176}, {TL_BLOCK_Q6_K, "Q6_K", 256, 210},
};

TEST(dequantize, formats_have_ggmls_names_and_sizes) {
    for (size_t index = 0; index < COUNT_OF(formats); index++) {
        cr_assert_str_eq(tl_block_format_name(formats[index].format), formats[index].name);
        cr_assert_eq(tl_block_elements(formats[index].format), formats[index].elements);
        cr_assert_eq(tl_block_bytes(formats[index].format), formats[index].bytes);
    }
    cr_assert_str_eq(tl_block_format_name(10), "unknown");
    cr_assert_eq(tl_block_elements(0) + tl_block_bytes(UINT32_MAX), 0);
}

TEST(dequantize, every_f16_scale_is_exact_and_zero_keeps_its_sign) {
    enum { SCALES = 1 << 16 };
    tl_tensor *blocks = zeros(TL_U8, SHAPE(SCALES, 34)), *halves = zeros(TL_F16, SHAPE(SCALES, 1));
    for (size_t scale = 0; scale < SCALES; scale++) {
        uint8_t *block = element_address(blocks, (int64_t)scale * 34);
        memcpy(block, &scale, 2);
        block[2] = 1;
        memcpy(element_address(halves, (int64_t)scale), &scale, 2);
    }
    tl_tensor *y = RESULT(tl_dequantize, blocks, TL_BLOCK_Q8_0, TL_F32);
    assert_close(RESULT(tl_tensor_slice, y, 1, 0, 1, 1), RESULT(tl_cast, halves, TL_F32), 0, 0);
    /* The scale -1 times the value 0. */
    cr_assert_arr_eq(element_address(y, 0xbc00 * 32 + 1), &(float){-0.0f}, sizeof(float));
}

typedef struct job {
    const tl_tensor *blocks;
    tl_block_format format;
    tl_dtype dtype;
} job;

static tl_status compute(tl_context *context, const void *user, tl_tensor **result) {
    const job *given = user;
    return tl_dequantize(context, given->blocks, given->format, given->dtype, result);
}

TEST(dequantize, long_strided_rows_give_what_their_blocks_give_alone) {
    enum { LENGTH = 1280 };
    const tl_dtype dtypes[] = {TL_F32, TL_BF16, TL_F64};
    for (size_t index = 0; index < COUNT_OF(formats); index++) {
        int64_t bytes = (int64_t)formats[index].bytes;
        int64_t count = LENGTH / (int64_t)formats[index].elements;
        tl_tensor *single = random_tensor(TL_U8, SHAPE(6 * count, bytes), index);
        tl_tensor *rows = RESULT(tl_tensor_view, single, SHAPE(2, 3, count * bytes));
        job given = {scrambled(rows, index), formats[index].format, dtypes[index % 3]};
        tl_tensor *alone = RESULT(tl_dequantize, single, given.format, TL_F32);
        tl_tensor *expected = RESULT(tl_tensor_view, alone, SHAPE(2, 3, LENGTH));
        assert_everywhere(compute, &given, RESULT(tl_cast, expected, given.dtype), 0, 0);
        drop_kept();
    }
}

TEST(dequantize, bad_arguments_are_named) {
    tl_tensor *row = zeros(TL_U8, SHAPE(18));
    assert_status(tl_dequantize(ctx, row, 10, TL_F32, slot()), TL_ERR_ARGUMENT, "format: 10");
    assert_status(tl_dequantize(ctx, row, TL_BLOCK_Q8_0, TL_F32, slot()), TL_ERR_SHAPE,
                  "rows of 18 bytes, and a block of Q8_0 has 34");
    assert_status(tl_dequantize(ctx, row, TL_BLOCK_Q4_0, TL_I8, slot()), TL_ERR_DTYPE, "i8");
    assert_status(tl_dequantize(ctx, zeros(TL_I8, SHAPE(18)), TL_BLOCK_Q4_0, TL_F32, slot()),
                  TL_ERR_DTYPE, "blocks");
    assert_status(tl_dequantize(ctx, zeros(TL_U8, SCALAR), TL_BLOCK_Q4_0, TL_F32, slot()),
                  TL_ERR_SHAPE, "blocks");
}
