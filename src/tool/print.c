/* Printing segments. */
#include "tool/print.h"

#include "core/error.h"

#include <string.h>
#include <time.h>

enum { COLUMNS = 6, CELL_BYTES = 4 * TL_MAX_SHARED_NAME + 1 };

typedef struct cell {
    char text[CELL_BYTES];
} cell;

void print_escaped(FILE *stream, const char *text) {
    for (size_t left = strlen(text), length; left > 0; text += length, left -= length) {
        char character[5] = {0}, escaped[32];
        length = tl_utf8_length(text, left);
        length = length != 0 ? length : 1;
        tl_escape(memcpy(character, text, length), escaped, sizeof escaped);
        fputs(escaped, stream);
    }
}

void print_json_text(const char *text) {
    putchar('"');
    for (size_t left = strlen(text), length; left > 0; text += length, left -= length) {
        const unsigned char *at = (const unsigned char *)text;
        length = tl_utf8_length(text, left);
        if (length == 0) {
            fputs("\\ufffd", stdout);
            length = 1;
        } else if (tl_is_control(text, length)) {
            /* The three-byte control characters are all between U+2000 and U+2FFF. */
            printf("\\u%04x",
                   length < 3 ? at[length - 1] : 0x2000U | (at[1] & 0x3FU) << 6 | (at[2] & 0x3FU));
        } else {
            printf("%s%.*s", at[0] == '"' || at[0] == '\\' ? "\\" : "", (int)length, text);
        }
    }
    putchar('"');
}

/* NULL unless the field is quantised. */
static const char *format_name(const tl_segment_info *segment, size_t field) {
    tl_block_format format = segment->block_formats != NULL ? segment->block_formats[field] : 0;
    return format != 0 ? tl_block_format_name(format) : NULL;
}

static void print_json_segment(const tl_segment_info *segment) {
    fputs("{\"name\": ", stdout);
    print_json_text(segment->name);
    fputs(", \"namespace\": ", stdout);
    print_json_text(segment->shared_namespace);
    fputs(", \"file\": ", stdout);
    print_json_text(segment->file);
    printf(", \"kind\": \"%s\", \"state\": \"%s\", \"bytes\": %" PRIu64 ", \"capacity\": %" PRIu64
           ", \"format_version\": %" PRIu32 ", \"creator\": %" PRIu32 ", \"created_at\": %" PRId64
           ", \"tensors\": [",
           tl_segment_kind_name(segment->kind), tl_segment_state_name(segment->state),
           segment->bytes, segment->capacity, segment->format_version, segment->creator,
           segment->created_at);
    for (size_t index = 0; index < segment->field_count; index++) {
        const tl_field *field = &segment->fields[index];
        fputs(index > 0 ? ", {\"name\": " : "{\"name\": ", stdout);
        print_json_text(field->name);
        printf(", \"dtype\": \"%s\", \"shape\": %s", tl_dtype_name(field->dtype),
               tl_shape_text(field->shape, field->rank).text);
        const char *format = format_name(segment, index);
        if (format != NULL) {
            printf(", \"block_format\": \"%s\"", format);
        }
        fputs("}", stdout);
    }
    fputs("]}", stdout);
}

static cell size_cell(uint64_t bytes) {
    const char *units[] = {"KiB", "MiB", "GiB", "TiB"};
    double size = (double)bytes / 1024;
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < sizeof units / sizeof *units; unit++) {
        size /= 1024;
    }
    cell result;
    snprintf(result.text, sizeof result.text, "%.1f %s", size, units[unit]);
    return result;
}

static cell contents_cell(const tl_segment_info *segment) {
    cell result = {""};
    size_t count = segment->field_count;
    const char *plural = count == 1 ? "" : "s";
    switch (segment->kind) {
    case TL_SEGMENT_TENSOR:
        snprintf(result.text, sizeof result.text, "%s %s", tl_dtype_name(segment->fields->dtype),
                 tl_shape_text(segment->fields->shape, segment->fields->rank).text);
        break;
    case TL_SEGMENT_BUNDLE:
    case TL_SEGMENT_WRITABLE_BUNDLE:
    case TL_SEGMENT_BOARD:
        snprintf(result.text, sizeof result.text, "%zu tensor%s", count, plural);
        break;
    case TL_SEGMENT_QUEUE:
    case TL_SEGMENT_LOADER:
        snprintf(result.text, sizeof result.text, "%" PRIu64 " x %zu tensor%s", segment->capacity,
                 count, plural);
        break;
    case TL_SEGMENT_SEMAPHORE:
    case TL_SEGMENT_BARRIER:
        snprintf(result.text, sizeof result.text, "%s %" PRIu64,
                 segment->kind == TL_SEGMENT_BARRIER ? "parties" : "limit", segment->capacity);
        break;
    case TL_SEGMENT_GROUP:
        snprintf(result.text, sizeof result.text, "ranks %" PRIu64, segment->capacity);
        break;
    default:
        result.text[0] = '-';
    }
    return result;
}

static cell text_cell(const char *text) {
    cell result;
    tl_escape(text[0] != '\0' ? text : "-", result.text, sizeof result.text);
    return result;
}

/* Row 0 has the headings. */
static cell cell_at(const tl_listing *listing, size_t row, size_t column) {
    const char *headings[COLUMNS] = {"NAMESPACE", "NAME", "KIND", "STATE", "SIZE", "CONTENTS"};
    if (row == 0) {
        return text_cell(headings[column]);
    }
    const tl_segment_info *segment = tl_listing_get(listing, row - 1);
    const char *texts[] = {segment->shared_namespace, segment->name,
                           tl_segment_kind_name(segment->kind),
                           tl_segment_state_name(segment->state)};
    return column < 4    ? text_cell(texts[column])
           : column == 4 ? size_cell(segment->bytes)
                         : contents_cell(segment);
}

static int characters_in(const char *text) {
    int count = 0;
    for (; *text != '\0'; text++) {
        count += !tl_continues_character(*text);
    }
    return count;
}

static void print_table(const tl_listing *listing) {
    int widths[COLUMNS] = {0};
    for (size_t row = 0; row <= tl_listing_count(listing); row++) {
        for (size_t column = 0; column < COLUMNS; column++) {
            int width = characters_in(cell_at(listing, row, column).text);
            widths[column] = width > widths[column] ? width : widths[column];
        }
    }
    for (size_t row = 0; row <= tl_listing_count(listing); row++) {
        for (size_t column = 0; column + 1 < COLUMNS; column++) {
            cell shown = cell_at(listing, row, column);
            printf("%s%*s", shown.text, widths[column] + 2 - characters_in(shown.text), "");
        }
        puts(cell_at(listing, row, COLUMNS - 1).text);
    }
}

void print_listing(const tl_listing *listing, bool json) {
    if (!json) {
        print_table(listing);
        return;
    }
    putchar('[');
    for (size_t index = 0; index < tl_listing_count(listing); index++) {
        fputs(index > 0 ? ",\n " : "", stdout);
        print_json_segment(tl_listing_get(listing, index));
    }
    puts("]");
}

void print_segment(const tl_segment_info *segment, bool json) {
    if (json) {
        print_json_segment(segment);
        putchar('\n');
        return;
    }
    printf("name       %s\n", text_cell(segment->name).text);
    printf("namespace  %s\n", text_cell(segment->shared_namespace).text);
    printf("file       %s\n", text_cell(segment->file).text);
    printf("kind       %s, format version %" PRIu32 "\n", tl_segment_kind_name(segment->kind),
           segment->format_version);
    printf("state      %s\n", tl_segment_state_name(segment->state));
    printf("size       %s (%" PRIu64 " bytes)\n", size_cell(segment->bytes).text, segment->bytes);
    struct tm calendar;
    char date[64];
    if (segment->kind != 0 && gmtime_r(&(time_t){segment->created_at}, &calendar) != NULL &&
        strftime(date, sizeof date, "%F %T", &calendar) != 0) {
        printf("created    %s UTC by process %" PRIu32 "\n", date, segment->creator);
    }
    printf("contents   %s\n", contents_cell(segment).text);
    for (size_t index = 0; segment->kind != TL_SEGMENT_TENSOR && index < segment->field_count;
         index++) {
        const tl_field *field = &segment->fields[index];
        fputs("  ", stdout);
        print_escaped(stdout, field->name);
        printf("  %s %s", tl_dtype_name(field->dtype),
               tl_shape_text(field->shape, field->rank).text);
        const char *format = format_name(segment, index);
        if (format != NULL) {
            printf("  %s blocks", format);
        }
        fputs("\n", stdout);
    }
}
