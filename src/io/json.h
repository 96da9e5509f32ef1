/* A JSON pull parser. It builds no tree: strings are unescaped in place, and are valid as long as
 * the text is. */
#ifndef TL_IO_JSON_H
#define TL_IO_JSON_H

#include "io/source.h"

#include <string.h>

typedef struct tl_json {
    tl_context *ctx;
    const tl_source *source;
    char *at, *end; /* `*end` is NUL */
    const char *line_start;
    size_t line, depth;
    bool first; /* nothing has been read from the innermost object or array */
} tl_json;

/* The length of the UTF-8 byte order mark that starts `text`, or 0. */
static inline size_t tl_byte_order_mark(const char *text) {
    return strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

/* Reads `bytes` bytes of the file from `offset`, and starts parsing them. */
tl_status tl_json_open(tl_context *ctx, const tl_source *source, uint64_t offset, uint64_t bytes,
                       tl_json *json);

/* Fails unless only white space is left. */
tl_status tl_json_finish(tl_json *json);

/* Enter an object or array, and then ask for its members or items until `*key` is NULL or `*more`
 * is false. Read or skip exactly one value after each. */
tl_status tl_json_object(tl_json *json);
tl_status tl_json_member(tl_json *json, const char **key);
tl_status tl_json_array(tl_json *json);
tl_status tl_json_item(tl_json *json, bool *more);

/* The string is UTF-8 with no embedded NUL. */
tl_status tl_json_string(tl_json *json, const char **text);

/* A whole number from 0 to INT64_MAX. */
tl_status tl_json_size(tl_json *json, int64_t *size);

/* Reads the next value only if it is null. */
bool tl_json_null(tl_json *json);

tl_status tl_json_skip(tl_json *json);

#endif
