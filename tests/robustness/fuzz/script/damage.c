/* Calls that damage a segment, in use or not, and then open and use it. */
#include "os/liveness.h"
#include "os/witnessed_lock.h"
#include "robustness/fuzz/script/packed.h"
#include "robustness/fuzz/script/shared.h"
#include "shm/control/board.h"
#include "shm/control/group.h"
#include "shm/control/loader.h"
#include "shm/control/queue.h"
#include "shm/segment/format.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_BYTES = 1 << 20 };

/* Each simulates a live process that has a copied segment open, and holds its first participant's
 * lock. */
static int bystanders[64];
static size_t bystander_count;

static uint64_t any_word(uint64_t before) {
    switch (choose(6)) {
    case 0:
        return choose(12);
    case 1:
        return tl_word_of(choose(4), choose(8));
    case 2:
        return before + choose(9) - 4;
    case 3:
        return tl_word_of((uint64_t)mostly(choose(3)), (uint32_t)choose_extreme() & 0xffff);
    case 4:
        return (uint64_t)choose_extreme();
    default:
        return choose_raw(sizeof before);
    }
}

/* Mostly near the start of a part, since the tables in it are long and repetitive. */
static size_t any_offset(const tl_header *header, tl_segment_kind kind, size_t file_bytes) {
    size_t field_bytes = header->field_count * sizeof(tl_stored_field);
    size_t type_bytes = header->field_count * sizeof(tl_block_format) + header->value_bytes;
    bool is_plain = (header->flags & TL_TYPED_TABLE) == 0;
    size_t table =
        is_plain ? sizeof *header : file_bytes - field_bytes - header->text_bytes - type_bytes;
    size_t text = table + field_bytes;
    size_t control = is_plain ? (text + header->text_bytes + 63) / 64 * 64 : sizeof *header;
    size_t own_words =
        kind == TL_SEGMENT_GROUP
            ? TL_DATA_ALIGNMENT - control + choose(4) * tl_group_buffer_bytes(2)
        : kind == TL_SEGMENT_QUEUE ? sizeof(tl_queue_control) + choose(8) * sizeof(tl_queue_record)
        : kind == TL_SEGMENT_LOADER
            ? offsetof(tl_loader_control, records) + choose(4) * sizeof(tl_batch_record)
            : offsetof(tl_board_control, words);
    const size_t parts[][2] = {{offsetof(tl_header, last_member_id), 12},
                               {offsetof(tl_header, kind), 9},
                               {0, 8},
                               {offsetof(tl_header, name), 2},
                               {table, 8},
                               {table, 54},
                               {text, 6},
                               {text + header->text_bytes / 4 * 4, 12},
                               {control, 14},
                               {control, 48},
                               {control + own_words, 8},
                               {control + own_words, 24},
                               {control + offsetof(tl_queue_control, consumers), 6},
                               {choose_raw(2) * 4, 1}};
    /* A loader's extras, and the lengths of its first slots' varying fields. */
    const size_t loader_parts[][2] = {
        {control + tl_loader_control_bytes(header->capacity % 16), 16},
        {TL_SMALLEST_REGION, 8},
        {(size_t)2 * TL_SMALLEST_REGION, 8}};
    const size_t *part = kind == TL_SEGMENT_LOADER && choose(4) == 3 ? CHOOSE_FROM(loader_parts)
                                                                     : CHOOSE_FROM(parts);
    return part[0] + 4 * choose((unsigned)part[1]);
}

/* The writes reach every mapping of the file. None changes its size. */
static void overwrite(int file, tl_segment_kind kind) {
    tl_header header;
    struct stat status;
    if (fstat(file, &status) != 0 || pread(file, &header, sizeof header, 0) != sizeof header) {
        return;
    }
    for (unsigned count = 1 + choose(3); count > 0; count--) {
        off_t offset = (off_t)(any_offset(&header, kind, (size_t)status.st_size) %
                               (size_t)(status.st_size - 7));
        uint64_t word;
        REQUIRE(pread(file, &word, sizeof word, offset) == sizeof word);
        word = any_word(word);
        size_t bytes = rarely() ? 1 : offset % 8 != 0 || choose(4) == 3 ? 4 : 8;
        REQUIRE(pwrite(file, &word, bytes, offset) == (ssize_t)bytes);
    }
}

static int open_file(const structure *which, path *where) {
    ensure(which);
    char name[64];
    snprintf(name, sizeof name, "tenlane.%u..%s", geteuid(), tl_segment_kind_name(which->kind));
    *where = path_of(name);
    return open(where->text, O_RDWR | O_CLOEXEC);
}

static void damage_in_use(void) {
    const structure *which = any_structure();
    int file = open_file(which, &(path){0});
    if (choose(2)) {
        reopen(which);
    }
    for (unsigned count = 1 + choose(3); file >= 0 && count > 0; count--) {
        overwrite(file, which->kind);
        exercise(which);
    }
    close(file);
}

static void lock_byte(int file, short type, uint64_t byte) {
    struct flock range = {.l_type = type, .l_start = (off_t)byte, .l_len = 1};
    REQUIRE(fcntl(file, F_OFD_SETLK, &range) == 0);
}

/* Puts a new file with the same bytes in the place of `file`, which is closed. No one maps the new
 * one yet, so its size can change. */
static int replace_by_copy(int file, const char *where) {
    struct stat status;
    REQUIRE(fstat(file, &status) == 0);
    unlink(where); /* the library may have found it stale, and removed it */
    int copy = open(where, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    REQUIRE(copy >= 0 && sendfile(copy, file, NULL, (size_t)status.st_size) == status.st_size);
    close(file);
    if (!rarely()) {
        REQUIRE(tl_os_lock_slot(&(tl_shared_file){.descriptor = copy}, TL_HOLDER_SLOTS.count - 1,
                                tl_os_own_identity()) == 0);
        lock_byte(copy, F_WRLCK, TL_MEMBER_BYTES + 1);
    }
    return bystanders[bystander_count++] = copy;
}

/* Makes it a persistent segment of format 1 that no one uses, so that opening migrates it. Its
 * control block is then noise, except for a few words where that format has a queue's slots. */
static void make_format_1(int file) {
    enum { FIRST_SLOT = 16576 };
    tl_header header;
    if (pread(file, &header, sizeof header, 0) != sizeof header) {
        return;
    }
    header.version = TL_OLD_VERSION;
    header.flags = TL_SHARED_PERSISTENT;
    REQUIRE(pwrite(file, &header, sizeof header, 0) == sizeof header);
    lock_byte(file, F_UNLCK, TL_MEMBER_BYTES + 1);
    size_t table_end = sizeof header + header.field_count % 64 * sizeof(tl_stored_field) +
                       header.text_bytes % 4096;
    for (size_t slot = 0; header.kind == TL_SEGMENT_QUEUE && slot < 4; slot++) {
        uint64_t word = any_word(0);
        off_t offset = (off_t)((table_end + 63) / 64 * 64 + FIRST_SLOT + slot * sizeof word);
        REQUIRE(pwrite(file, &word, sizeof word, offset) == sizeof word);
    }
}

static void damage_then_open(void) {
    const structure *which = any_structure();
    path where;
    int file = open_file(which, &where);
    if (file < 0) {
        return;
    }
    if (choose(2)) {
        exercise(which);
    }
    file = replace_by_copy(file, where.text);
    if (choose(4) == 3) {
        make_format_1(file);
    }
    overwrite(file, which->kind);
    if (rarely()) {
        REQUIRE(ftruncate(file, (off_t)choose_raw(2)) == 0);
    }
    if (choose(2)) {
        keep_house(which);
    }
    /* A damaged header mostly needs another size, which the error message gives. */
    const char *need = reopen(which) ? NULL : strstr(tl_context_error(valid_ctx), "should have ");
    long long bytes = need != NULL ? strtoll(need + strlen("should have "), NULL, 10) : 0;
    if (bytes > 0 && bytes <= MOST_BYTES) {
        REQUIRE(ftruncate(file, bytes) == 0);
        reopen(which);
    }
    exercise(which);
}

static void damage_layer(void) {
    damage_all_layers();
    layer_family.calls[choose((unsigned)layer_family.count)]();
}

static void finish(void) {
    while (bystander_count > 0) {
        close(bystanders[--bystander_count]);
    }
}

FAMILY(damage_family, finish, damage_then_open, damage_then_open, damage_then_open,
       damage_then_open, damage_in_use, damage_in_use, damage_in_use, damage_layer, damage_layer);
