/* Printing segments, as text or as JSON. Names come from other processes, so all text is
 * escaped. */
#ifndef TL_TOOL_PRINT_H
#define TL_TOOL_PRINT_H

#include "tenlane/housekeeping.h"

#include <stdio.h>

/* Control characters and bad UTF-8 come out as \xNN. */
void print_escaped(FILE *stream, const char *text);

void print_listing(const tl_listing *listing, bool json);

/* The long form, which lists every tensor. */
void print_segment(const tl_segment_info *segment, bool json);

void print_json_text(const char *text);

#endif
