/* Reading the control blocks of format 1, as docs/internals/migration.md gives them. Every number
 * here is a literal, since it must not follow the present format. */
#include "shm/control/format_1.h"

#include "core/heap_sort.h"
#include "shm/control/restore.h"

#include <string.h>

enum { WORD = 8, TAG_BITS = 16, TAG_MASK = 0xffff, TABLE_ENTRIES = 1024, ERROR_TEXT = 408 };
enum { MUTEX_BYTES = 16, PERMITS = 8, PERMIT_EXISTS = 1 };
enum { BARRIER_BROKEN = 1 << 16, BARRIER_PARTIES = 16, BARRIER_BYTES = 8216 };
enum { LOADER_RECORDS = 8256, LOADER_RECORD = 448, BOARD_WORDS = 64 };
enum { FREE, WRITING, READY, FAILED, READING };

enum {
    EXPECTED_CONSUMERS = 68,
    CLOSED = 128,
    EXPECTED_PRODUCERS = 132,
    ABANDONED = 136,
    LOST = 144,
    PRODUCERS = 152,
    CONSUMERS = 8352,
    SLOTS = 16576,
};

void tl_format_1_measure(tl_segment_kind kind, size_t capacity, size_t extent, size_t *buffers,
                         size_t *control_bytes) {
    size_t copies = capacity + extent + 1;
    const size_t sizes[][2] = {
        [TL_SEGMENT_TENSOR] = {1, MUTEX_BYTES},
        [TL_SEGMENT_BUNDLE] = {1, 0},
        [TL_SEGMENT_MUTEX] = {0, MUTEX_BYTES},
        [TL_SEGMENT_SEMAPHORE] = {0, PERMITS + capacity * WORD},
        [TL_SEGMENT_BARRIER] = {0, BARRIER_BYTES},
        [TL_SEGMENT_QUEUE] = {capacity, SLOTS + capacity * (WORD + ERROR_TEXT)},
        [TL_SEGMENT_LOADER] = {capacity, LOADER_RECORDS + capacity * LOADER_RECORD},
        [TL_SEGMENT_BOARD] = {copies, BOARD_WORDS + (capacity + extent + copies) * WORD},
    };
    *buffers = sizes[kind][0];
    *control_bytes = sizes[kind][1];
}

static uint64_t u64_at(const char *block, size_t offset) {
    uint64_t value;
    memcpy(&value, block + offset, sizeof value);
    return value;
}

static uint32_t u32_at(const char *block, size_t offset) {
    return (uint32_t)u64_at(block, offset);
}

bool tl_format_1_is_locked(const char *block) {
    return u64_at(block, 0) != 0;
}

/* A member that is still in a table never left it, and so has died. */
static bool has_members(const char *table) {
    for (size_t entry = 1; entry <= TABLE_ENTRIES; entry++) {
        if (u64_at(table, entry * WORD) != 0) {
            return true;
        }
    }
    return false;
}

/* Those that dead members held count too. */
static uint32_t count_permits(const tl_format_1_block *old) {
    uint32_t permits = 0;
    for (size_t index = 0; index < old->capacity; index++) {
        permits += u64_at(old->bytes, PERMITS + index * WORD) & PERMIT_EXISTS;
    }
    return permits;
}

static tl_restored_role role_at(const char *block, size_t table, size_t expected) {
    return (tl_restored_role){u64_at(block, table), u32_at(block, expected),
                              has_members(block + table)};
}

/* Of two slots' words. Sequence numbers are compared modulo 2^48. */
static bool was_sent_before(const void *a, const void *b) {
    return (int64_t)((u64_at(a, 0) & ~(uint64_t)TAG_MASK) - u64_at(b, 0)) < 0;
}

/* A slot that a dead process had is counted and freed, as release 1.0.0 would have done. */
static tl_status restore_queue(tl_context *ctx, const tl_format_1_block *old, void *control) {
    const char *block = old->bytes, *texts = block + SLOTS + (size_t)old->capacity * WORD;
    tl_restored_message *messages =
        tl_scratch(ctx, old->capacity * (sizeof *messages + sizeof(void *)));
    TL_TRY(tl_allocated(messages));
    void **words = (void **)(messages + old->capacity);
    tl_restored_queue state = {.slots = old->capacity,
                               .messages = messages,
                               .closed = u32_at(block, CLOSED) != 0,
                               .producers = role_at(block, PRODUCERS, EXPECTED_PRODUCERS),
                               .consumers = role_at(block, CONSUMERS, EXPECTED_CONSUMERS),
                               .abandoned = u64_at(block, ABANDONED),
                               .lost = u64_at(block, LOST)};
    for (const char *word = block + SLOTS; word < texts; word += WORD) {
        uint64_t tag = u64_at(word, 0) & TAG_MASK;
        TL_REQUIRE(ctx, tag <= READING, TL_ERR_FORMAT,
                   "segment %s is damaged: a slot has the state %" PRIu64, tl_quote(old->name).text,
                   tag);
        state.abandoned += tag == WRITING;
        state.lost += tag == READING;
        if (tag == READY || tag == FAILED) {
            words[state.message_count++] = (void *)word;
        }
    }
    tl_heap_sort(words, state.message_count, was_sent_before);
    for (size_t index = 0; index < state.message_count; index++) {
        size_t slot = (size_t)((const char *)words[index] - (block + SLOTS)) / WORD;
        bool failed = (u64_at(words[index], 0) & TAG_MASK) == FAILED;
        messages[index] =
            (tl_restored_message){(uint32_t)slot, failed ? texts + slot * ERROR_TEXT : NULL};
    }
    tl_queue_restore(control, &state);
    return TL_OK;
}

static tl_status restore_board(tl_context *ctx, const tl_format_1_block *old, void *control) {
    uint64_t current = u64_at(old->bytes, 0);
    tl_restored_board state = {.readers = old->capacity,
                               .writers = old->extent,
                               .version = current >> TAG_BITS,
                               .buffer = current & TAG_MASK};
    TL_REQUIRE(ctx, state.buffer <= state.readers + state.writers, TL_ERR_FORMAT,
               "segment %s is damaged: it has no buffer %" PRIu32, tl_quote(old->name).text,
               state.buffer);
    tl_board_restore(control, &state);
    return TL_OK;
}

tl_status tl_format_1_restore(tl_context *ctx, const tl_format_1_block *old, void *control) {
    switch (old->kind) {
    case TL_SEGMENT_MUTEX:
        tl_mutex_restore(control, tl_format_1_is_locked(old->bytes));
        return TL_OK;
    case TL_SEGMENT_SEMAPHORE:
        tl_semaphore_restore(control, old->capacity, count_permits(old));
        return TL_OK;
    case TL_SEGMENT_BARRIER:
        tl_barrier_restore(control, old->capacity,
                           (u64_at(old->bytes, 0) & BARRIER_BROKEN) ||
                               has_members(old->bytes + BARRIER_PARTIES));
        return TL_OK;
    case TL_SEGMENT_QUEUE:
        return restore_queue(ctx, old, control);
    case TL_SEGMENT_BOARD:
        return restore_board(ctx, old, control);
    default:
        return tl_fail(ctx, TL_ERR_FORMAT, "segment %s is damaged: its kind is never persistent",
                       tl_quote(old->name).text);
    }
}
