/* Identifies a file's format from its first bytes. For the formats that users mistake for tensor
 * files, the error says what the file is and what to do. */
#include "io/identify.h"

#include "io/json.h"

#include <string.h>

#define STARTS_WITH(source, magic) \
    ((source)->head_bytes >= sizeof(magic) - 1 && !memcmp((source)->head, magic, sizeof(magic) - 1))

static bool head_contains(const tl_source *source, const char *text) {
    return memmem(source->head, source->head_bytes, text, strlen(text)) != NULL;
}

static const char *skip_space(const char *text) {
    return text + strspn(text, " \t\r\n");
}

/* The first byte after any byte order mark and white space. */
static const char *first_nonspace(const tl_source *source) {
    return skip_space(source->head + tl_byte_order_mark(source->head));
}

static bool is_text(const tl_source *source) {
    for (size_t index = 0; index < source->head_bytes; index++) {
        unsigned char byte = (unsigned char)source->head[index];
        if ((byte < ' ' && byte != '\t' && byte != '\r' && byte != '\n') || byte >= 0xfe) {
            return false;
        }
    }
    return true;
}

/* The format has no magic number. It starts with the header's length, whose low bytes can equal any
 * other format's magic number, and then the JSON header. */
bool tl_is_safetensors(const tl_source *source) {
    if (source->head_bytes <= 8 || is_text(source) || tl_is_gguf(source)) {
        return false;
    }
    const char *header = skip_space(source->head + 8);
    if (*header != '{') {
        return header == source->head + source->head_bytes;
    }
    const char *key = skip_space(header + 1);
    return *key == '"' || *key == '}' || (source->head[6] == 0 && source->head[7] == 0);
}

bool tl_is_json_object(const tl_source *source) {
    return is_text(source) && *first_nonspace(source) == '{';
}

bool tl_is_npy(const tl_source *source) {
    return STARTS_WITH(source, TL_NPY_MAGIC);
}

/* As the length of a safetensors header, these bytes would be far past TL_MAX_HEADER_BYTES. */
bool tl_is_gguf(const tl_source *source) {
    return STARTS_WITH(source, "GGUF") && (source->head_bytes <= 4 || !is_text(source));
}

bool tl_is_lfs_pointer(const tl_source *source) {
    return is_text(source) && head_contains(source, "git-lfs") &&
           head_contains(source, "oid sha256:");
}

static bool is_zeros(const tl_source *source) {
    return source->head[0] == 0 && !memcmp(source->head, source->head + 1, source->head_bytes);
}

/* The advice for a checkpoint of PyTorch depends on what was wanted. */
#define CONVERT(kind)                                               \
    (wants_model ? kind "; export its model with torch.onnx.export" \
                 : kind "; convert it with torch.load and safetensors.torch.save_file")

static const char *kind_of_zip(const tl_source *source, bool wants_model) {
    if (head_contains(source, ".npy")) {
        return "a NumPy .npz archive; unzip it to get its .npy files";
    }
    if (head_contains(source, ".pkl") || head_contains(source, "/data/") ||
        head_contains(source, "/version")) {
        return CONVERT("a PyTorch pickle checkpoint");
    }
    return "a zip archive; unzip it first";
}

static const char *kind_of(const tl_source *source, bool wants_model) {
    const char *head = source->head;
    if (source->head_bytes == 0) {
        return "empty, as after a download that failed";
    }
    if (tl_is_npy(source)) {
        return "a NumPy .npy file, which holds one tensor and no names; load it as a tensor";
    }
    if (tl_is_gguf(source)) {
        return "a GGUF file; load it as a bundle, by its own path";
    }
    if (tl_is_safetensors(source)) {
        return "a safetensors file; load it as a bundle";
    }
    if (STARTS_WITH(source, "PK\3\4")) {
        return kind_of_zip(source, wants_model);
    }
    /* The PROTO opcode of pickle, and a protocol version. */
    if (head[0] == '\x80' && head[1] >= 2 && head[1] <= 5 && source->head_bytes > 8) {
        return CONVERT("a Python pickle, such as an old PyTorch checkpoint");
    }
    if (STARTS_WITH(source, "\x89HDF")) {
        return wants_model
                   ? "an HDF5 file, such as a Keras model; export it to ONNX"
                   : "an HDF5 file, such as a Keras model; get the model's safetensors file";
    }
    if (STARTS_WITH(source, "\x1f\x8b\x08")) {
        return "compressed with gzip; unpack it first";
    }
    if (STARTS_WITH(source, "\xff\xfe") || STARTS_WITH(source, "\xfe\xff")) {
        return "UTF-16 text; if it is an index file, save it as UTF-8";
    }
    /* Protobuf: field 1, a small ir_version, and then field 2, producer_name. */
    if (head[0] == 0x08 && head[1] > 0 && head[1] < 32 && head[2] == 0x12) {
        return "an ONNX model, it seems; load it as a model, or get its safetensors file";
    }
    /* FlatBuffers: an offset, and then the file's identifier. */
    if (memcmp(head + 4, "ORTM", 4) == 0) {
        return "in ONNX Runtime's own .ort format; get the .onnx file that it was made from";
    }
    if (tl_is_lfs_pointer(source)) {
        return "a Git LFS pointer that stands for one; fetch the real file with `git lfs pull`";
    }
    if (is_text(source) && *first_nonspace(source) == '<') {
        return "an HTML or XML page, such as a server's error or sign-in page; download it again "
               "from the file's own address";
    }
    if (source->head_bytes <= 8 && !(is_text(source) && head[0] != TL_NPY_MAGIC[0])) {
        return "cut off after its first few bytes, as by a download that did not finish";
    }
    if (is_zeros(source)) {
        return "all zeros at its start, as after a download that did not finish";
    }
    return NULL;
}

static tl_status refuse(tl_context *ctx, const tl_source *source, const char *wanted,
                        const char *kind) {
    if (kind != NULL) {
        return tl_fail_source(ctx, source, "is not %s: it is %s", wanted, kind);
    }
    if (is_text(source)) {
        enum { MAX_QUOTED_BYTES = 80 };
        const char *text = first_nonspace(source);
        size_t line = strcspn(text, "\r\n");
        return tl_fail_source(ctx, source, "is not %s: it is text that starts \"%.*s\"", wanted,
                              line < MAX_QUOTED_BYTES ? (int)line : MAX_QUOTED_BYTES, text);
    }
    const unsigned char *head = (const unsigned char *)source->head;
    return tl_fail_source(ctx, source, "is not %s: it starts with the bytes %02x %02x %02x %02x",
                          wanted, head[0], head[1], head[2], head[3]);
}

tl_status tl_refuse_file(tl_context *ctx, const tl_source *source, const char *wanted) {
    return refuse(ctx, source, wanted, kind_of(source, false));
}

tl_status tl_refuse_model(tl_context *ctx, const tl_source *source) {
    return refuse(ctx, source, "an ONNX model", kind_of(source, true));
}
