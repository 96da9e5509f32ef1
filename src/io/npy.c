/* NumPy's .npy format: a magic string, a version, the length of a header, that header as a Python
 * dictionary, and the data. */
#include "io/identify.h"
#include "io/sink.h"
#include "tensor/packed.h"
#include "tensor/result.h"

#include <string.h>

enum { MAGIC_BYTES = sizeof TL_NPY_MAGIC - 1, PREFIX_BYTES = MAGIC_BYTES + 2 };
/* Any number of this many decimal digits fits an int64_t. */
enum { MAX_SIZE_DIGITS = 18 };

/* A dtype's kind and size as NumPy writes them, or an empty string if NumPy lacks it. */
static const char *type_code(tl_dtype dtype) {
    static const char codes[][3] = {
        [TL_F32] = "f4", [TL_F64] = "f8", [TL_F16] = "f2", [TL_BF16] = "", [TL_I8] = "i1",
        [TL_I16] = "i2", [TL_I32] = "i4", [TL_I64] = "i8", [TL_U8] = "u1", [TL_BOOL] = "b1"};
    return codes[dtype];
}

typedef struct header {
    const char *descr;
    bool has_order, fortran_order;
    bool has_shape;
    size_t rank; /* may exceed TL_MAX_RANK */
    int64_t shape[TL_MAX_RANK];
} header;

static bool consume(char **at, const char *token) {
    *at += strspn(*at, " \t\r\n");
    size_t length = strlen(token);
    bool found = strncmp(*at, token, length) == 0;
    *at += found ? length : 0;
    return found;
}

/* Returns NULL if there is no string. The strings that matter here have no escapes. */
static const char *parse_string(char **at) {
    consume(at, "u"); /* from Python 2 */
    if (!consume(at, "'") && !consume(at, "\"")) {
        return NULL;
    }
    char *text = *at, *close = strchr(text, text[-1]);
    if (close == NULL) {
        return NULL;
    }
    *close = '\0';
    *at = close + 1;
    return text;
}

static bool parse_shape(char **at, header *found) {
    if (!consume(at, "(")) {
        return false;
    }
    found->rank = 0;
    for (bool separated = true; !consume(at, ")"); separated = consume(at, ",")) {
        size_t digits = strspn(*at, "0123456789");
        if (!separated || digits == 0 || digits > MAX_SIZE_DIGITS) {
            return false;
        }
        int64_t size = 0;
        for (; digits > 0; digits--, ++*at) {
            size = 10 * size + (**at - '0');
        }
        consume(at, "L"); /* from Python 2 */
        if (found->rank < TL_MAX_RANK) {
            found->shape[found->rank] = size;
        }
        found->rank++;
    }
    return true;
}

static bool parse_member(char **at, header *found) {
    const char *key = parse_string(at);
    if (key == NULL || !consume(at, ":")) {
        return false;
    }
    if (strcmp(key, "descr") == 0) {
        found->descr = consume(at, "[") ? "a structured one" : parse_string(at);
        return found->descr != NULL;
    }
    if (strcmp(key, "fortran_order") == 0) {
        found->fortran_order = consume(at, "True");
        found->has_order = found->fortran_order || consume(at, "False");
        return found->has_order;
    }
    found->has_shape = strcmp(key, "shape") == 0 && parse_shape(at, found);
    return found->has_shape;
}

static bool parse_header(char **at, header *found) {
    if (!consume(at, "{")) {
        return false;
    }
    for (bool separated = true; !consume(at, "}"); separated = consume(at, ",")) {
        if (!separated || !parse_member(at, found)) {
            return false;
        }
    }
    return true;
}

static tl_status read_dtype(tl_context *ctx, const tl_source *source, const char *descr,
                            tl_dtype *found) {
    const char *code = descr + (strspn(descr, "<>|=") != 0);
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        if (*code != '\0' && strcmp(code, type_code(dtype)) == 0) {
            *found = dtype;
            return TL_OK;
        }
    }
    return tl_fail(ctx, TL_ERR_DTYPE, "%s has a dtype that Tenlane lacks: %.32s%s",
                   tl_quote(source->path).text, descr,
                   *code == 'O' ? ", which is pickled Python objects" : "");
}

static tl_status describe(tl_context *ctx, const tl_source *source, char *text, tl_tensor *x,
                          bool *big_endian) {
    header found = {0};
    bool complete = parse_header(&text, &found);
    tl_dtype dtype = 0;
    if (found.descr != NULL) { /* first, because the parser stops at a structured dtype */
        TL_TRY(read_dtype(ctx, source, found.descr, &dtype));
    }
    if (!complete || found.descr == NULL || !found.has_order || !found.has_shape) {
        return tl_fail_source(ctx, source,
                              "is damaged: its header should be a dictionary of descr, "
                              "fortran_order and shape, and goes wrong at `%.24s`",
                              text);
    }
    TL_REQUIRE(ctx, found.rank <= TL_MAX_RANK, TL_ERR_LIMIT,
               "%s has %zu axes, and TL_MAX_RANK is %d", tl_quote(source->path).text, found.rank,
               TL_MAX_RANK);
    TL_TRY(tl_describe(ctx, dtype, found.shape, found.rank, x));
    for (size_t axis = 0; found.fortran_order && tl_count(x) != 0 && axis < x->rank; axis++) {
        x->strides[axis] = tl_shape_count(x->shape, axis);
    }
    *big_endian = found.descr[0] == '>';
    return TL_OK;
}

static tl_status read_npy(tl_context *ctx, tl_source *source, void *out) {
    if (!tl_is_npy(source)) {
        return tl_refuse_file(ctx, source, "a .npy file");
    }
    TL_TRY(tl_source_needs(ctx, source, PREFIX_BYTES));
    unsigned major = (unsigned char)source->head[MAGIC_BYTES];
    unsigned minor = (unsigned char)source->head[MAGIC_BYTES + 1];
    TL_REQUIRE(ctx, major >= 1 && major <= 3 && minor == 0, TL_ERR_VERSION,
               "%s is a .npy file of version %u.%u, and Tenlane reads 1.0, 2.0 and 3.0",
               tl_quote(source->path).text, major, minor);
    size_t length_bytes = major == 1 ? 2 : 4;
    uint64_t header_start = PREFIX_BYTES + length_bytes, header_bytes = 0;
    memcpy(&header_bytes, source->head + PREFIX_BYTES, length_bytes);
    char *text;
    TL_TRY(tl_source_header(ctx, source, header_start, header_bytes, &text));

    tl_tensor description;
    bool big_endian = false;
    TL_TRY(describe(ctx, source, text, &description, &big_endian));
    return tl_source_tensor(ctx, source, &description, header_start + header_bytes, big_endian,
                            out);
}

static tl_status load(tl_context *ctx, const char *path, const tl_load_options *options,
                      tl_tensor **out) {
    TL_REQUIRE_POINTER(ctx, path);
    uint64_t flags;
    TL_TRY(tl_read_load_options(ctx, options, &flags));
    TL_REQUIRE(ctx, flags != TL_LOAD_LAZY, TL_ERR_ARGUMENT, "TL_LOAD_LAZY is only for bundles");
    return tl_read_file(ctx, path, flags, read_npy, out);
}

tl_status tl_npy_load(tl_context *ctx, const char *path, const tl_load_options *options,
                      tl_tensor **out) {
    return TL_CALL_OUT(ctx, "npy_load", out, load(ctx, path, options, out));
}

static void write_dictionary(tl_sink *sink, const tl_tensor *x) {
    tl_sink_text(sink, tl_element_size(x->dtype) == 1 ? "{'descr': '|" : "{'descr': '<");
    tl_sink_text(sink, type_code(x->dtype));
    tl_sink_text(sink, "', 'fortran_order': False, 'shape': (");
    tl_sink_sizes(sink, x->shape, x->rank, ", ");
    tl_sink_text(sink, x->rank == 1 ? ",), }" : "), }");
}

/* Writes version 1.0, whose header has room for any shape. The header ends with a newline, and is
 * padded so that the data starts at a multiple of 64 bytes. */
static void write_npy(tl_sink *sink, const void *user) {
    const tl_tensor *x = user;
    tl_sink counter = {0};
    write_dictionary(&counter, x);
    uint16_t header_bytes;
    size_t header_start = PREFIX_BYTES + sizeof header_bytes;
    size_t data_start = tl_size_aligned(header_start + counter.written + 1);
    header_bytes = (uint16_t)(data_start - header_start);

    tl_sink_bytes(sink, TL_NPY_MAGIC "\1\0", PREFIX_BYTES);
    tl_sink_bytes(sink, &header_bytes, sizeof header_bytes);
    write_dictionary(sink, x);
    tl_sink_pad(sink, data_start - 1);
    tl_sink_text(sink, "\n");
    tl_sink_bytes(sink, x->data, tl_bytes(x));
}

static tl_status save(tl_context *ctx, const tl_tensor *x, const char *path,
                      const tl_save_options *options) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_ALL_DTYPES));
    TL_REQUIRE(ctx, x->dtype != TL_BF16, TL_ERR_DTYPE,
               "NumPy has no bf16; cast x to f32, or save it in a bundle");
    TL_TRY(tl_check_storable(ctx, "x", x));
    TL_TRY(tl_convert_if_needed(ctx, &x, x->dtype, TL_LAYOUT_ROW_MAJOR));
    return tl_write_file(ctx, path, options, write_npy, x);
}

tl_status tl_npy_save(tl_context *ctx, const tl_tensor *x, const char *path,
                      const tl_save_options *options) {
    return TL_CALL(ctx, "npy_save", save(ctx, x, path, options));
}
