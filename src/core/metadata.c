/* Copying, encoding and decoding metadata values. An encoded value is a 4-byte type and an item, or
 * TL_ENCODED_ARRAY, the items' type, an 8-byte count and the items. */
#include "core/metadata.h"

#include <stdio.h>

enum {
    ENCODED_F32 = 6,
    ENCODED_BOOL = 7,
    ENCODED_STRING = 8,
    ENCODED_U64 = 10,
    ENCODED_I64 = 11,
    ENCODED_F64 = 12,
    ENCODED_TYPES,
};

/* A string's size is that of its length. */
static const struct {
    tl_metadata_type type;
    size_t size;
} encoded_types[ENCODED_TYPES] = {
    {TL_METADATA_UINT, 1},
    {TL_METADATA_INT, 1},
    {TL_METADATA_UINT, 2},
    {TL_METADATA_INT, 2},
    {TL_METADATA_UINT, 4},
    {TL_METADATA_INT, 4},
    [ENCODED_F32] = {TL_METADATA_FLOAT, 4},
    [ENCODED_BOOL] = {TL_METADATA_BOOL, 1},
    [ENCODED_STRING] = {TL_METADATA_STRING, 8},
    [ENCODED_U64] = {TL_METADATA_UINT, 8},
    [ENCODED_I64] = {TL_METADATA_INT, 8},
    [ENCODED_F64] = {TL_METADATA_FLOAT, 8},
};

static const struct {
    char noun[8];
    size_t size;
    uint32_t encoded;
} held_types[] = {
    [TL_METADATA_INT] = {"integer", sizeof(int64_t), ENCODED_I64},
    [TL_METADATA_UINT] = {"integer", sizeof(uint64_t), ENCODED_U64},
    [TL_METADATA_FLOAT] = {"float", sizeof(double), ENCODED_F64},
    [TL_METADATA_BOOL] = {"bool", sizeof(bool), ENCODED_BOOL},
    [TL_METADATA_STRING] = {"string", sizeof(tl_metadata_string), ENCODED_STRING},
};

bool tl_is_plain_text(tl_metadata_string string) {
    for (size_t done = 0; done < string.length;) {
        size_t length = tl_utf8_length(string.text + done, string.length - done);
        if (length == 0 || string.text[done] == '\0') {
            return false;
        }
        done += length;
    }
    return true;
}

/* A value that is being filled in: its items, and after them the text of its strings. */
typedef struct builder {
    tl_held_metadata *held;
    void *items;
    char *text;
} builder;

/* `text_bytes` has room for a NUL after each string. */
static tl_status start(tl_context *ctx, tl_metadata value, size_t text_bytes, builder *made) {
    size_t item_bytes = tl_size_product(value.count, held_types[value.type].size);
    made->held =
        tl_allocate(ctx, tl_size_sum(sizeof *made->held, tl_size_sum(item_bytes, text_bytes)));
    TL_TRY(tl_allocated(made->held));
    made->items = made->held + 1;
    made->text = (char *)made->items + item_bytes;
    value.items = made->items;
    *made->held = (tl_held_metadata){.value = value, .text = made->held->summary};
    return TL_OK;
}

static void put_string(builder *made, size_t index, tl_metadata_string string) {
    ((tl_metadata_string *)made->items)[index] = (tl_metadata_string){made->text, string.length};
    if (string.length != 0) {
        memcpy(made->text, string.text, string.length);
    }
    made->text[string.length] = '\0';
    made->text += string.length + 1;
}

/* To the 7 digits of an f32, with a full stop in place of the locale's decimal separator. */
static void write_float(double number, char *text, size_t capacity) {
    char local[48];
    snprintf(local, sizeof local, "%.7g", number);
    const char *plain = "0123456789+-aefin";
    size_t whole = strspn(local, plain);
    const char *fraction = local + whole + strcspn(local + whole, plain);
    snprintf(text, capacity, "%.*s%s%s", (int)whole, local, *fraction != '\0' ? "." : "", fraction);
}

static void write_summary(const tl_metadata *value, char *text, size_t capacity) {
    if (value->is_array) {
        snprintf(text, capacity, "[%zu %s%s]", value->count, held_types[value->type].noun,
                 value->count == 1 ? "" : "s");
    } else if (value->type == TL_METADATA_INT) {
        snprintf(text, capacity, "%" PRId64, *(const int64_t *)value->items);
    } else if (value->type == TL_METADATA_UINT) {
        snprintf(text, capacity, "%" PRIu64, *(const uint64_t *)value->items);
    } else if (value->type == TL_METADATA_FLOAT) {
        write_float(*(const double *)value->items, text, capacity);
    } else if (value->type == TL_METADATA_BOOL) {
        snprintf(text, capacity, "%s", *(const bool *)value->items ? "true" : "false");
    } else {
        snprintf(text, capacity, "[binary string of length %zu]",
                 ((const tl_metadata_string *)value->items)->length);
    }
}

static bool all_fit_signed(const uint64_t *numbers, size_t count) {
    for (size_t index = 0; index < count; index++) {
        if (numbers[index] > INT64_MAX) {
            return false;
        }
    }
    return true;
}

static tl_held_metadata *finish(const builder *made) {
    tl_held_metadata *held = made->held;
    tl_metadata *value = &held->value;
    if (value->type == TL_METADATA_UINT && all_fit_signed(value->items, value->count)) {
        value->type = TL_METADATA_INT;
    }
    const tl_metadata_string *string = value->items;
    held->is_text =
        value->type == TL_METADATA_STRING && !value->is_array && tl_is_plain_text(*string);
    if (held->is_text) {
        held->text = string->text;
    } else {
        write_summary(value, held->summary, sizeof held->summary);
    }
    return held;
}

tl_status tl_metadata_copy(tl_context *ctx, const tl_metadata *value, tl_held_metadata **out) {
    TL_REQUIRE_POINTER(ctx, value);
    TL_REQUIRE(ctx, value->type >= TL_METADATA_INT && value->type <= TL_METADATA_STRING,
               TL_ERR_ARGUMENT, "unknown metadata type: %" PRIu32, value->type);
    TL_REQUIRE(ctx, value->is_array <= 1, TL_ERR_ARGUMENT, "is_array must be 0 or 1");
    TL_REQUIRE(ctx, value->is_array || value->count == 1, TL_ERR_ARGUMENT,
               "the count is %zu, but the value is not an array", value->count);
    TL_REQUIRE(ctx, value->items != NULL || value->count == 0, TL_ERR_ARGUMENT, "items is NULL");
    const tl_metadata_string *strings = value->items;
    size_t text_bytes = 0;
    for (size_t index = 0; value->type == TL_METADATA_STRING && index < value->count; index++) {
        TL_REQUIRE(ctx, strings[index].text != NULL || strings[index].length == 0, TL_ERR_ARGUMENT,
                   "the text of string %zu is NULL", index);
        text_bytes = tl_size_sum(text_bytes, tl_size_sum(strings[index].length, 1));
    }
    builder made;
    TL_TRY(start(ctx, *value, text_bytes, &made));
    if (value->type == TL_METADATA_STRING) {
        for (size_t index = 0; index < value->count; index++) {
            put_string(&made, index, strings[index]);
        }
    } else if (value->count != 0) {
        memcpy(made.items, value->items, value->count * held_types[value->type].size);
    }
    *out = finish(&made);
    return TL_OK;
}

bool tl_metadata_equal(const tl_metadata *a, const tl_metadata *b) {
    if (a->type != b->type || a->is_array != b->is_array || a->count != b->count) {
        return false;
    }
    if (a->type != TL_METADATA_STRING) {
        return memcmp(a->items, b->items, a->count * held_types[a->type].size) == 0;
    }
    const tl_metadata_string *first = a->items, *second = b->items;
    for (size_t index = 0; index < a->count; index++) {
        if (first[index].length != second[index].length ||
            memcmp(first[index].text, second[index].text, first[index].length) != 0) {
            return false;
        }
    }
    return true;
}

/* Returns the position after the bytes. */
static size_t append(char *encoded, size_t at, const void *data, size_t bytes) {
    if (encoded != NULL) {
        memcpy(encoded + at, data, bytes);
    }
    return at + bytes;
}

size_t tl_encode_string(tl_metadata_string string, char *encoded) {
    size_t at = append(encoded, 0, &string.length, sizeof(uint64_t));
    return append(encoded, at, string.text, string.length);
}

size_t tl_metadata_encode(const tl_metadata *value, char *encoded) {
    size_t at = 0;
    if (value->is_array) {
        at = append(encoded, at, &(uint32_t){TL_ENCODED_ARRAY}, sizeof(uint32_t));
    }
    at = append(encoded, at, &held_types[value->type].encoded, sizeof(uint32_t));
    if (value->is_array) {
        at = append(encoded, at, &value->count, sizeof(uint64_t));
    }
    if (value->type != TL_METADATA_STRING) {
        return append(encoded, at, value->items, value->count * held_types[value->type].size);
    }
    const tl_metadata_string *strings = value->items;
    for (size_t index = 0; index < value->count; index++) {
        at += tl_encode_string(strings[index], encoded != NULL ? encoded + at : NULL);
    }
    return at;
}

bool tl_take_metadata(tl_byte_reader *cursor, tl_encoded_metadata *encoded) {
    *encoded = (tl_encoded_metadata){.count = 1};
    encoded->type = (uint32_t)tl_byte_reader_number(cursor, sizeof(uint32_t));
    if (encoded->type == TL_ENCODED_ARRAY) {
        encoded->is_array = true;
        encoded->type = (uint32_t)tl_byte_reader_number(cursor, sizeof(uint32_t));
        encoded->count = tl_byte_reader_number(cursor, sizeof(uint64_t));
    }
    size_t size = encoded->type < ENCODED_TYPES ? encoded_types[encoded->type].size : 0;
    if (size == 0 || !tl_byte_reader_has(cursor, encoded->count, size)) {
        return false;
    }
    size_t first = cursor->at;
    if (encoded->type == ENCODED_STRING) {
        for (size_t index = 0; index < encoded->count; index++) {
            tl_take_string(cursor);
        }
    } else {
        tl_byte_reader_take(cursor, encoded->count, size);
    }
    encoded->items = (tl_byte_reader){.data = cursor->data + first, .bytes = cursor->at - first};
    return cursor->needed == 0;
}

static void put_number(const builder *made, size_t index, uint32_t type, uint64_t bits) {
    if (type == ENCODED_BOOL) {
        ((bool *)made->items)[index] = bits != 0;
        return;
    }
    if (type == ENCODED_F32) {
        float narrow;
        memcpy(&narrow, &bits, sizeof narrow);
        ((double *)made->items)[index] = narrow;
        return;
    }
    if (encoded_types[type].type == TL_METADATA_INT) {
        uint64_t sign = (uint64_t)1 << (8 * encoded_types[type].size - 1);
        bits = (bits ^ sign) - sign; /* extends the sign */
    }
    memcpy((uint64_t *)made->items + index, &bits, sizeof bits);
}

tl_status tl_metadata_decode(tl_context *ctx, const tl_encoded_metadata *encoded,
                             tl_held_metadata **out) {
    tl_metadata value = {encoded_types[encoded->type].type, encoded->is_array, encoded->count,
                         NULL};
    tl_byte_reader items = encoded->items;
    size_t size = encoded_types[encoded->type].size;
    bool are_strings = encoded->type == ENCODED_STRING;
    builder made;
    TL_TRY(start(ctx, value, are_strings ? items.bytes - value.count * (size - 1) : 0, &made));
    for (size_t index = 0; index < value.count; index++) {
        if (are_strings) {
            put_string(&made, index, tl_take_string(&items));
        } else {
            put_number(&made, index, encoded->type, tl_byte_reader_number(&items, size));
        }
    }
    *out = finish(&made);
    return TL_OK;
}
