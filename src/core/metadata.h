/* A bundle's metadata values: holding them, and their binary encoding. That is GGUF's, which
 * segments use too. */
#ifndef TL_CORE_METADATA_H
#define TL_CORE_METADATA_H

#include "core/byte_reader.h"
#include "core/call.h"
#include "tenlane/bundle.h"

/* One block, with all that `value` points at. tl_release frees it. */
typedef struct tl_held_metadata {
    tl_metadata value;
    bool is_text; /* one UTF-8 string without a NUL, so `text` is all of it */
    const char *text;
    char summary[56];
} tl_held_metadata;

/* Checks a user's value, and copies it. */
tl_status tl_metadata_copy(tl_context *ctx, const tl_metadata *value, tl_held_metadata **out);

bool tl_metadata_equal(const tl_metadata *a, const tl_metadata *b);

/* Both return the size of the encoding, and write it unless `encoded` is NULL. The second is a bare
 * string, such as a key. */
size_t tl_metadata_encode(const tl_metadata *value, char *encoded);
size_t tl_encode_string(tl_metadata_string string, char *encoded);

/* An encoded value that has been checked, but not decoded. */
typedef struct tl_encoded_metadata {
    uint32_t type; /* of an item, in GGUF's numbers */
    bool is_array;
    size_t count;
    tl_byte_reader items;
} tl_encoded_metadata;

/* An array of arrays has this as the type of its items. */
enum { TL_ENCODED_ARRAY = 9 };

/* Moves past a value. Returns false if the cursor runs out, or else if the type of its items is
 * unknown or TL_ENCODED_ARRAY. */
bool tl_take_metadata(tl_byte_reader *cursor, tl_encoded_metadata *encoded);

/* Moves past a string: its length in 8 bytes, and its text, which no NUL follows. Past the end it
 * gives an empty one. */
static inline tl_metadata_string tl_take_string(tl_byte_reader *cursor) {
    size_t length = tl_byte_reader_number(cursor, sizeof(uint64_t));
    const char *text = tl_byte_reader_take(cursor, length, 1);
    return text != NULL ? (tl_metadata_string){text, length} : (tl_metadata_string){"", 0};
}

/* Decodes what tl_take_metadata accepted. */
tl_status tl_metadata_decode(tl_context *ctx, const tl_encoded_metadata *encoded,
                             tl_held_metadata **out);

/* Whether a string is well-formed UTF-8 without a NUL. */
bool tl_is_plain_text(tl_metadata_string string);

#endif
