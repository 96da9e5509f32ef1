/* Users' text: checking that it is UTF-8, and making it safe to put in a message. */
#ifndef TL_CORE_TEXT_H
#define TL_CORE_TEXT_H

#include "tenlane/context.h"

/* A string returned by value, to use within one expression: tl_fail(..., "%s",
 * tl_quote(name).text). */
typedef struct tl_text {
    char text[200];
} tl_text;

/* A user's name or path in double quotes. The middle of a long one is left out, so that the rest
 * of the message survives. */
tl_text tl_quote(const char *text);

/* Such as "[2, 3]". */
tl_text tl_shape_text(const int64_t *shape, size_t rank);

/* Copies as much of `text` as fits, with control characters and bad UTF-8 as \xNN. */
void tl_escape(const char *text, char *escaped, size_t capacity);

/* The length of the well-formed UTF-8 character that starts `text`, or 0 if there is none. */
size_t tl_utf8_length(const char *text, size_t available);

static inline bool tl_continues_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

/* Whether a well-formed character is a C0 or C1 control, or a mark that breaks or reorders the text
 * around it. */
static inline bool tl_is_control(const char *character, size_t length) {
    const unsigned char *bytes = (const unsigned char *)character;
    if (length == 3 && bytes[0] == 0xE2) {
        return (bytes[1] == 0x80 && bytes[2] >= 0xA8 && bytes[2] <= 0xAE) ||
               (bytes[1] == 0x81 && bytes[2] >= 0xA6 && bytes[2] <= 0xA9);
    }
    return bytes[0] < 0x20 || bytes[0] == 0x7F || (bytes[0] == 0xC2 && bytes[1] < 0xA0);
}

#endif
