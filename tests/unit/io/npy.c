/* Reading and writing .npy files, against bytes that are spelled out here. */
#include "support/files.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void write_npy(int version, const char *header, const void *data, size_t bytes) {
    char file[256] = "\x93NUMPY";
    size_t start = version == 1 ? 10 : 12;
    file[6] = (char)version;
    file[8] = (char)sprintf(file + start, "%s", header);
    memcpy(file + start + strlen(header), data, bytes);
    write_file("f", file, start + strlen(header) + bytes);
}

static tl_tensor *load(uint64_t flags) {
    return RESULT(tl_npy_load, "f", &(tl_load_options){sizeof(tl_load_options), flags});
}

FILE_TEST(npy, reads_each_version_order_and_byte_order) {
    for (int choice = 0; choice < 3 * 16; choice++) {
        bool big = choice & 1, fortran = choice & 2, map = choice & 4;
        char header[80];
        snprintf(header, sizeof header,
                 "{'descr': '%ci2', 'fortran_order': %s, 'shape': (2, 3), }%s", big ? '>' : '<',
                 fortran ? "True" : "False", choice & 8 ? " \n" : "\n");
        write_npy(choice / 16 + 1, header,
                  big ? "\0\1\0\2\0\3\0\4\0\5\1\0" : "\1\0\2\0\3\0\4\0\5\0\0\1", 12);
        tl_tensor *x = load(map ? TL_LOAD_MAP : 0);
        cr_assert_eq(tl_tensor_is_read_only(x), map);
        cr_assert_eq((uintptr_t)tl_tensor_data(x) % 2, 0);
        if (fortran) {
            assert_values(x, SHAPE(2, 3), VALUES(1, 3, 5, 2, 4, 256));
        } else {
            assert_values(x, SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 256));
        }
        drop_kept();
    }
}

FILE_TEST(npy, reads_headers_as_other_writers_spell_them) {
    const char *headers[] = {
        "{\"shape\":(1,),\"fortran_order\":False,\"descr\":\">f8\"}",
        "{u'descr': u'>f8', u'fortran_order': False, u'shape': (1L,), }\n",
        " { 'fortran_order' : True ,\n 'descr' : '>f8' , 'shape' : ( 1 , ) }",
    };
    for (size_t index = 0; index < COUNT_OF(headers); index++) {
        write_npy(1, headers[index], BYTES("\xc0\x04\0\0\0\0\0\0"));
        assert_values(load(0), SHAPE(1), VALUES(-2.5));
    }
}

FILE_TEST(npy, writes_the_bytes_that_numpy_does) {
    assert_ok(tl_npy_save(ctx, tensor_of(TL_I16, SHAPE(2), VALUES(1, -2)), "f", NULL));
    static const char expected[] = "\x93NUMPY\1\0v\0"
                                   "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }"
                                   "                              "
                                   "                              \n\1\0\xfe\xff";
    size_t bytes;
    char *file = read_file("f", &bytes);
    cr_assert_eq(bytes, sizeof expected - 1);
    cr_assert_arr_eq(file, expected, bytes);
}

FILE_TEST(npy, keeps_every_dtype_and_shape_from_any_strides) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        tl_tensor *tensors[] = {random_tensor(dtype, SCALAR, 1), zeros(dtype, SHAPE(2, 0)),
                                scrambled(random_tensor(dtype, SHAPE(3, 1, 2, 5), 2), 3),
                                random_tensor(dtype, SHAPE(70000), 4)};
        for (size_t index = 0; index < COUNT_OF(tensors); index++) {
            if (dtype == TL_BF16) {
                assert_status(tl_npy_save(ctx, tensors[index], "f", NULL), TL_ERR_DTYPE, "bf16");
                continue;
            }
            assert_ok(tl_npy_save(ctx, tensors[index], "f", NULL));
            assert_same_bits(load(0), tensors[index]);
            assert_same_bits(load(TL_LOAD_MAP), tensors[index]);
        }
        drop_kept();
    }
}

FILE_TEST(npy, says_what_is_wrong) {
#define HEADER(descr, shape) "{'descr': " descr ", 'fortran_order': False, 'shape': " shape "}"
    static const struct {
        const char *header;
        tl_status status;
        const char *message;
    } cases[] = {
        {HEADER("'<u2'", "()"), TL_ERR_DTYPE, "lacks: <u2"},
        {HEADER("'<'", "()"), TL_ERR_DTYPE, "lacks"},
        {HEADER("'|O'", "()"), TL_ERR_DTYPE, "pickled"},
        {HEADER("[('a', '<f4')]", "()"), TL_ERR_DTYPE, "structured"},
        {HEADER("'|u1'", "(1, 1, 1, 1, 1, 1, 1, 1, 1)"), TL_ERR_LIMIT, "9 axes"},
        {HEADER("'<f4'", "(1000000, 1000000)"), TL_ERR_FORMAT, "cut off"},
        {HEADER("'<f4'", "(4294967296, 4294967296)"), TL_ERR_LIMIT, "4294967296"},
        {HEADER("'<f4'", "(99999999999999999999,)"), TL_ERR_FORMAT, "wrong at `9999"},
        {HEADER("'<f4'", "(-1,)"), TL_ERR_FORMAT, "wrong at `-1"},
        {HEADER("'<f4'", "(1 1)"), TL_ERR_FORMAT, "damaged"},
        {HEADER("'<f4'", "(), 'more': 1"), TL_ERR_FORMAT, "damaged"},
        {"{'descr': '<f4', 'shape': ()}", TL_ERR_FORMAT, "damaged"},
        {HEADER("'<f4'", "1"), TL_ERR_FORMAT, "wrong at `1}"},
        {"{descr: '<f4'}", TL_ERR_FORMAT, "wrong at `descr"},
        {"{'descr': '<f4", TL_ERR_FORMAT, "damaged"},
        {"", TL_ERR_FORMAT, "damaged"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        write_npy(1, cases[index].header, BYTES("abcd"));
        assert_status(tl_npy_load(ctx, "f", NULL, slot()), cases[index].status,
                      cases[index].message);
    }
    write_npy(4, HEADER("'<f4'", "()"), BYTES("abcd"));
    assert_status(tl_npy_load(ctx, "f", NULL, slot()), TL_ERR_VERSION, "version 4.0");
    write_file("f", BYTES("\x93NUMPY\2\0\xff\xff\xff\xff{"));
    assert_status(tl_npy_load(ctx, "f", NULL, slot()), TL_ERR_LIMIT, "TL_MAX_HEADER_BYTES");
}

FILE_TEST(npy, is_called_cut_off_at_every_length) {
    assert_ok(tl_npy_save(ctx, zeros(TL_F32, SHAPE(3)), "f", NULL));
    size_t bytes;
    read_file("f", &bytes);
    while (--bytes > 0) {
        cr_assert_eq(truncate("f", (off_t)bytes), 0);
        assert_status(tl_npy_load(ctx, "f", NULL, slot()), TL_ERR_FORMAT, "cut off");
    }
}
