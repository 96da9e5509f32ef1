/* Checking, escaping and quoting text. */
#include "core/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

size_t tl_utf8_length(const char *text, size_t available) {
    const unsigned char *bytes = (const unsigned char *)text;
    if (available == 0 || bytes[0] < 0x80) {
        return available != 0;
    }
    size_t length = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    if (bytes[0] < 0xC2 || bytes[0] > 0xF4 || length > available) {
        return 0;
    }
    uint32_t code = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) {
            return 0;
        }
        code = code << 6 | (bytes[i] & 0x3FU);
    }
    bool overlong = code < (length == 4 ? 0x10000U : length == 3 ? 0x800U : 0x80U);
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return overlong || surrogate || code > 0x10FFFF ? 0 : length;
}

void tl_escape(const char *text, char *escaped, size_t capacity) {
    size_t used = 0;
    for (size_t left = strlen(text); left > 0;) {
        size_t length = tl_utf8_length(text, left);
        bool plain = length != 0 && !tl_is_control(text, length);
        size_t needed = plain ? length : strlen("\\xNN");
        if (used + needed >= capacity) {
            break;
        }
        if (plain) {
            memcpy(escaped + used, text, length);
        } else {
            snprintf(escaped + used, needed + 1, "\\x%02x", (unsigned char)*text);
            length = 1;
        }
        used += needed;
        text += length;
        left -= length;
    }
    escaped[used] = '\0';
}

tl_text tl_quote(const char *text) {
    enum { KEPT_BYTES = 80, MAX_CONTINUATION_BYTES = 3 };
    tl_text quoted;
    size_t length = strlen(text);
    if (length <= 2 * KEPT_BYTES) {
        snprintf(quoted.text, sizeof quoted.text, "\"%.*s\"", 2 * KEPT_BYTES, text);
        return quoted;
    }
    int head = KEPT_BYTES;
    int tail = KEPT_BYTES;
    for (int step = 0; step < MAX_CONTINUATION_BYTES; step++) {
        head -= tl_continues_character(text[head]);
        tail -= tl_continues_character(text[length - (size_t)tail]);
    }
    snprintf(quoted.text, sizeof quoted.text, "\"%.*s...%.*s\"", head, text, tail,
             text + length - tail);
    return quoted;
}

tl_text tl_shape_text(const int64_t *shape, size_t rank) {
    tl_text out = {"["};
    size_t used = 1;
    const size_t room = sizeof ", -9223372036854775808]";
    for (size_t axis = 0; axis < rank && used + room <= sizeof out.text; axis++) {
        used +=
            (size_t)snprintf(out.text + used, room, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    }
    memcpy(out.text + used, "]", sizeof "]");
    return out;
}
