/* A JSON (RFC 8259) pull parser. */
#include "io/json.h"

static tl_status expected(const tl_json *json, const char *what) {
    if (json->at == json->end) {
        return tl_fail_source(json->ctx, json->source,
                              "is damaged or cut off: its JSON ends where %s should be", what);
    }
    return tl_fail_source(json->ctx, json->source,
                          "is damaged: its JSON should have %s at line %zu, column %zu, but has "
                          "`%.16s`",
                          what, json->line, (size_t)(json->at - json->line_start) + 1, json->at);
}

static void skip_space(tl_json *json) {
    for (; *json->at == ' ' || *json->at == '\t' || *json->at == '\r' || *json->at == '\n';
         json->at++) {
        if (*json->at == '\n') {
            json->line++;
            json->line_start = json->at + 1;
        }
    }
}

static bool consume_here(tl_json *json, const char *token) {
    size_t length = strlen(token);
    bool found = strncmp(json->at, token, length) == 0;
    json->at += found ? length : 0;
    return found;
}

static bool consume(tl_json *json, const char *token) {
    skip_space(json);
    return consume_here(json, token);
}

tl_status tl_json_open(tl_context *ctx, const tl_source *source, uint64_t offset, uint64_t bytes,
                       tl_json *json) {
    char *text;
    TL_TRY(tl_source_header(ctx, source, offset, bytes, &text));
    char *start = text + tl_byte_order_mark(text);
    *json = (tl_json){ctx, source, start, text + bytes, .line_start = start, .line = 1};
    return TL_OK;
}

tl_status tl_json_finish(tl_json *json) {
    skip_space(json);
    return json->at == json->end ? TL_OK : expected(json, "its end");
}

static tl_status enter(tl_json *json, const char *bracket, const char *what) {
    if (!consume(json, bracket)) {
        return expected(json, what);
    }
    TL_REQUIRE(json->ctx, json->depth < TL_MAX_JSON_DEPTH, TL_ERR_LIMIT,
               "%s nests its JSON deeper than TL_MAX_JSON_DEPTH, which is %d",
               tl_quote(json->source->path).text, TL_MAX_JSON_DEPTH);
    json->depth++;
    json->first = true;
    return TL_OK;
}

static tl_status advance(tl_json *json, const char *bracket, bool *more) {
    bool first = json->first;
    json->first = false;
    *more = !consume(json, bracket);
    if (!*more) {
        json->depth--;
    } else if (!first && !consume(json, ",")) {
        return expected(json, *bracket == '}' ? "`,` or `}`" : "`,` or `]`");
    }
    return TL_OK;
}

tl_status tl_json_object(tl_json *json) {
    return enter(json, "{", "an object");
}

tl_status tl_json_array(tl_json *json) {
    return enter(json, "[", "an array");
}

tl_status tl_json_item(tl_json *json, bool *more) {
    return advance(json, "]", more);
}

tl_status tl_json_member(tl_json *json, const char **key) {
    bool more;
    *key = NULL;
    TL_TRY(advance(json, "}", &more));
    if (!more) {
        return TL_OK;
    }
    TL_TRY(tl_json_string(json, key));
    return consume(json, ":") ? TL_OK : expected(json, "`:`");
}

/* The value of a `\uXXXX` escape at `text`, or -1. */
static int32_t code_unit(const char *text) {
    if (text[0] != '\\' || text[1] != 'u') {
        return -1;
    }
    int32_t unit = 0;
    for (size_t index = 2; index < 6; index++) {
        char digit = text[index], lower = (char)(digit | 0x20);
        if (digit >= '0' && digit <= '9') {
            unit = 16 * unit + digit - '0';
        } else if (lower >= 'a' && lower <= 'f') {
            unit = 16 * unit + lower - 'a' + 10;
        } else {
            return -1;
        }
    }
    return unit;
}

static tl_status read_escape(tl_json *json, int32_t *character) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, json->at[1], sizeof letters - 1);
    if (letter != NULL) {
        *character = (unsigned char)meanings[letter - letters];
        json->at += 2;
        return TL_OK;
    }
    int32_t high = code_unit(json->at);
    if (high <= 0) {
        return expected(json, high == 0 ? "a character other than NUL" : "a known escape");
    }
    if (high < 0xd800 || high > 0xdfff) {
        *character = high;
        json->at += 6;
        return TL_OK;
    }
    int32_t low = code_unit(json->at + 6);
    if (high > 0xdbff || low < 0xdc00 || low > 0xdfff) {
        return expected(json, "both halves of a surrogate pair");
    }
    *character = 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
    json->at += 12;
    return TL_OK;
}

static char *put_utf8(char *to, int32_t character) {
    static const unsigned char leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    int rest = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    *to++ = (char)(leads[rest] | character >> 6 * rest);
    while (rest-- > 0) {
        *to++ = (char)(0x80 | (character >> 6 * rest & 0x3f));
    }
    return to;
}

/* Unescapes in place. No character is longer than its escape, so writing never overtakes
 * reading. */
tl_status tl_json_string(tl_json *json, const char **text) {
    if (!consume(json, "\"")) {
        return expected(json, "a string");
    }
    char *to = json->at;
    *text = to;
    while (*json->at != '"') {
        if (*json->at == '\\') {
            int32_t character = 0;
            TL_TRY(read_escape(json, &character));
            to = put_utf8(to, character);
            continue;
        }
        if ((unsigned char)*json->at < ' ') {
            return expected(json, "a closing quote");
        }
        size_t length = tl_utf8_length(json->at, (size_t)(json->end - json->at));
        if (length == 0) {
            return expected(json, "UTF-8");
        }
        while (length-- > 0) {
            *to++ = *json->at++;
        }
    }
    json->at++;
    *to = '\0';
    return TL_OK;
}

static size_t consume_digits(tl_json *json) {
    size_t count = strspn(json->at, "0123456789");
    json->at += count;
    return count;
}

tl_status tl_json_size(tl_json *json, int64_t *size) {
    skip_space(json);
    char *start = json->at;
    bool valid = consume_digits(json) != 0 && *json->at != '.' && (*json->at | 0x20) != 'e';
    *size = 0;
    for (const char *digit = start; valid && digit < json->at; digit++) {
        valid = !__builtin_mul_overflow(*size, 10, size) &&
                !__builtin_add_overflow(*size, *digit - '0', size);
    }
    if (!valid) {
        json->at = start;
        return expected(json, "a whole number from 0 to 2^63 - 1");
    }
    return TL_OK;
}

bool tl_json_null(tl_json *json) {
    return consume(json, "null");
}

/* Python's json module also writes NaN and Infinity. */
static bool consume_number(tl_json *json) {
    consume_here(json, "-");
    if (consume_here(json, "NaN") || consume_here(json, "Infinity")) {
        return true;
    }
    if (consume_digits(json) == 0 || (consume_here(json, ".") && consume_digits(json) == 0)) {
        return false;
    }
    if (consume_here(json, "e") || consume_here(json, "E")) {
        json->at += *json->at == '+' || *json->at == '-';
        return consume_digits(json) != 0;
    }
    return true;
}

static tl_status skip_scalar(tl_json *json) {
    const char *text;
    if (*json->at == '"') {
        return tl_json_string(json, &text);
    }
    bool found = consume(json, "null") || consume(json, "true") || consume(json, "false") ||
                 consume_number(json);
    return found ? TL_OK : expected(json, "a value");
}

/* Iterative, because recursion to TL_MAX_JSON_DEPTH could overflow a small stack. */
tl_status tl_json_skip(tl_json *json) {
    bool in_object[TL_MAX_JSON_DEPTH + 1] = {false};
    size_t outside = json->depth;
    do {
        skip_space(json);
        char first = *json->at;
        if (first == '{' || first == '[') {
            TL_TRY(first == '{' ? tl_json_object(json) : tl_json_array(json));
            in_object[json->depth] = first == '{';
        } else {
            TL_TRY(skip_scalar(json));
        }
        for (bool more = false; !more && json->depth > outside;) {
            const char *key = NULL;
            TL_TRY(in_object[json->depth] ? tl_json_member(json, &key) : tl_json_item(json, &more));
            more |= key != NULL;
        }
    } while (json->depth > outside);
    return TL_OK;
}
