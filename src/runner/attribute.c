/* ONNX's numbering of dtypes. */
#include "runner/attribute.h"

static const struct {
    char name[15];
    uint8_t dtype;
} data_types[] = {
    {"undefined", 0},      {"float", TL_F32},   {"uint8", TL_U8},      {"int8", TL_I8},
    {"uint16", 0},         {"int16", TL_I16},   {"int32", TL_I32},     {"int64", TL_I64},
    {"string", 0},         {"bool", TL_BOOL},   {"float16", TL_F16},   {"double", TL_F64},
    {"uint32", 0},         {"uint64", 0},       {"complex64", 0},      {"complex128", 0},
    {"bfloat16", TL_BF16}, {"float8e4m3fn", 0}, {"float8e4m3fnuz", 0}, {"float8e5m2", 0},
    {"float8e5m2fnuz", 0}, {"uint4", 0},        {"int4", 0},           {"float4e2m1", 0},
    {"float8e8m0", 0},     {"uint2", 0},        {"int2", 0},
};

static bool is_known(int64_t data_type) {
    return (uint64_t)data_type < sizeof data_types / sizeof data_types[0];
}

tl_dtype tl_dtype_of_onnx(int64_t data_type) {
    return is_known(data_type) ? data_types[data_type].dtype : 0;
}

const char *tl_onnx_dtype_name(int64_t data_type) {
    return is_known(data_type) ? data_types[data_type].name : "unknown";
}
