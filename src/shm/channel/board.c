/* The board: the latest version of a bundle, in multiple buffers. A reader pins at most one buffer
 * and a writer owns at most one. With one more for the current version, a writer always finds a
 * free buffer, so no one blocks. */
#include "tenlane/board.h"

#include "shm/channel/version.h"
#include "shm/control/board.h"
#include "shm/segment/buffer.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"
#include "shm/sync/guard.h"
#include "tensor/result.h"

/* A scan can miss every free buffer only while others are moving. This many misses mean damage. */
enum { NO_BUFFER = 0xffff, MAX_MISSES = 10000 };

typedef struct board_view {
    tl_board_control *control;
    tl_word *pins, *active_writers;
    tl_version_record *records;
    uint32_t readers, writers, buffers;
} board_view;

static board_view view_of(const tl_segment *board) {
    tl_board_control *control = board->control;
    uint32_t readers = board->layout.contents.capacity, writers = board->layout.contents.extent;
    return (board_view){control,
                        control->words,
                        control->words + readers,
                        tl_version_records(board),
                        readers,
                        writers,
                        (uint32_t)board->layout.buffer_count};
}

static uint32_t buffer_of(uint64_t current) {
    return tl_word_tag(current) & ~(uint32_t)TL_BOARD_CLOSED;
}

static tl_status check_open(tl_context *ctx, const tl_segment *board, uint64_t current) {
    TL_REQUIRE(ctx, (current & TL_BOARD_CLOSED) == 0, TL_ERR_CLOSED,
               "%s was closed at version %" PRIu64, tl_quote(board->mapping.name).text,
               tl_word_number(current));
    return TL_OK;
}

static tl_status write_first_version(tl_context *ctx, tl_segment *board, const void *bundle) {
    TL_TRY(tl_check_storable_in(ctx, board, bundle));
    TL_TRY(tl_copy_to_buffer(ctx, bundle, board, 0));
    atomic_store(&view_of(board).control->current, tl_word_of(1, 0));
    return TL_OK;
}

static tl_status create(tl_context *ctx, const char *name, const tl_bundle *first, uint32_t readers,
                        uint32_t writers, const tl_shared_options *options, tl_board **out) {
    tl_shared_options settings;
    TL_TRY(tl_read_shared_options(ctx, options, TL_SEGMENT_BOARD, true, &settings));
    if (settings.metadata_bytes != 0) {
        TL_TRY(
            TL_CHECK_COUNT(ctx, "metadata_bytes", settings.metadata_bytes, TL_MAX_METADATA_BYTES));
    }
    tl_contents contents = {.kind = TL_SEGMENT_BOARD,
                            .capacity = readers,
                            .extent = writers,
                            .metadata_bytes = (uint32_t)settings.metadata_bytes};
    TL_TRY(tl_contents_of_bundle(ctx, first, &contents));
    return tl_create_handle(ctx, name, &contents, write_first_version, first, options, out);
}

tl_status tl_board_create(tl_context *ctx, const char *name, const tl_bundle *first,
                          uint32_t readers, uint32_t writers, const tl_shared_options *options,
                          tl_board **out) {
    return TL_CALL_OUT(ctx, "board_create", out,
                       create(ctx, name, first, readers, writers, options, out));
}

tl_status tl_board_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                        tl_board **out) {
    return TL_CALL_OUT(ctx, "board_open", out,
                       tl_open_handle(ctx, name, TL_SEGMENT_BOARD, options, out));
}

static tl_status join(tl_context *ctx, tl_segment *board) {
    TL_REQUIRE_POINTER(ctx, board);
    tl_member_table *publishers = &view_of(board).control->publishers;
    return tl_join_table(ctx, &board->mapping, publishers, 0, "publishers", true);
}

tl_status tl_board_join(tl_context *ctx, tl_board *board) {
    return TL_CALL(ctx, "board_join", join(ctx, (tl_segment *)board));
}

/* The last publisher to go decides whether readers are told of a death, so one that has outlived
 * the dead forgets them. It does so before leaving, so that no reader is told meanwhile, and
 * otherwise looks again afterwards, in case the others were leaving too. */
static void stop_publishing(tl_segment *board) {
    tl_mapping *mapping = &board->mapping;
    tl_member_table *publishers = &view_of(board).control->publishers;
    if (!tl_has_joined(mapping, 0)) {
        return;
    }
    bool is_last = tl_count_members(mapping, publishers, 2).alive < 2;
    if (is_last) {
        tl_forget_dead_members(mapping, publishers, UINT64_MAX);
    }
    tl_leave_table(mapping, publishers);
    if (!is_last && tl_count_members(mapping, publishers, 1).alive == 0) {
        tl_forget_dead_members(mapping, publishers, UINT64_MAX);
    }
}

void tl_board_destroy(tl_board *board) {
    if (board != NULL) {
        stop_publishing((tl_segment *)board);
        tl_segment_release(board);
    }
}

static uint64_t current_of(const tl_segment *board) {
    return atomic_load(&((tl_board_control *)board->control)->current);
}

uint64_t tl_board_version(const tl_board *board) {
    return board != NULL ? tl_word_number(current_of((const tl_segment *)board)) : 0;
}

typedef struct buffer_set {
    uint64_t bits[(2 * TL_MAX_PARTICIPANTS + 1) / 64 + 1];
} buffer_set;

static void add_buffer(board_view board, buffer_set *set, uint32_t buffer) {
    if (buffer < board.buffers) {
        set->bits[buffer / 64] |= UINT64_C(1) << buffer % 64;
    }
}

static bool has_buffer(const buffer_set *set, uint32_t buffer) {
    return set->bits[buffer / 64] >> buffer % 64 & 1;
}

/* A buffer that the caller owns, and that is not in the result, is free to write. `current` must be
 * read before the pins. Only its owner can make a buffer current, so one that is not current stays
 * so. A reader that pins it too late for the scan will see that `current` has changed, and retry.
 */
static buffer_set buffers_in_use(board_view board) {
    buffer_set used = {0};
    add_buffer(board, &used, buffer_of(atomic_load(&board.control->current)));
    for (size_t reader = 0; reader < board.readers; reader++) {
        uint64_t pin = atomic_load(&board.pins[reader]);
        add_buffer(board, &used, pin != 0 ? tl_word_tag(pin) : NO_BUFFER);
    }
    return used;
}

/* The first scan of the pins is only a hint, which saves one for each pinned buffer. */
static uint32_t claim_unused_buffer(const tl_segment *segment, uint64_t owner) {
    board_view board = view_of(segment);
    for (int misses = 0; misses < MAX_MISSES; misses++) {
        buffer_set used = buffers_in_use(board);
        for (uint32_t buffer = 0; buffer < board.buffers; buffer++) {
            tl_word *word = &board.records[buffer].owner;
            if (has_buffer(&used, buffer) ||
                !atomic_compare_exchange_strong(word, &(uint64_t){0}, owner)) {
                continue;
            }
            used = buffers_in_use(board);
            if (!has_buffer(&used, buffer)) {
                return buffer;
            }
            atomic_store(word, 0);
        }
        for (uint32_t buffer = 0; buffer < board.buffers; buffer++) {
            tl_clear_dead_words(&segment->mapping, &board.records[buffer].owner, 1);
        }
    }
    return NO_BUFFER;
}

static tl_status make_current(tl_context *ctx, const tl_segment *board, uint32_t buffer,
                              uint64_t *version) {
    tl_board_control *control = board->control;
    uint64_t current = atomic_load(&control->current);
    do {
        TL_TRY(check_open(ctx, board, current));
        *version = tl_word_number(current) + 1;
    } while (
        !atomic_compare_exchange_weak(&control->current, &current, tl_word_of(*version, buffer)));
    return TL_OK;
}

/* It joins before it writes, so that a death in the first publication is reported too. */
static tl_status write_next(tl_context *ctx, tl_segment *board, const tl_bundle *bundle,
                            uint64_t owner, uint64_t *version) {
    TL_TRY(join(ctx, board));
    uint32_t buffer = claim_unused_buffer(board, owner);
    TL_REQUIRE(ctx, buffer != NO_BUFFER, TL_ERR_FORMAT, "segment %s is damaged: no buffer is free",
               tl_quote(board->mapping.name).text);
    tl_status status = tl_write_version(ctx, board, bundle, buffer);
    status = status != TL_OK ? status : make_current(ctx, board, buffer, version);
    atomic_store(&view_of(board).records[buffer].owner, 0);
    return status;
}

static tl_status publish(tl_context *ctx, tl_segment *board, const tl_bundle *bundle,
                         uint64_t *version) {
    TL_REQUIRE_POINTER(ctx, board);
    TL_REQUIRE_POINTER(ctx, bundle);
    TL_TRY(tl_check_version(ctx, board, bundle));
    TL_TRY(check_open(ctx, board, current_of(board)));
    board_view view = view_of(board);
    tl_member *member;
    TL_TRY(tl_member_of(ctx, &board->mapping, &member));
    uint64_t owner = tl_word_of(member->id, 0), published = 0;
    tl_word *writer_word = tl_claim_word(&board->mapping, view.active_writers, view.writers, owner);
    TL_REQUIRE(ctx, writer_word != NULL, TL_ERR_LIMIT,
               "%s was created for %" PRIu32 " writers at once, and has that many",
               tl_quote(board->mapping.name).text, view.writers);
    tl_status status = write_next(ctx, board, bundle, owner, &published);
    atomic_store(writer_word, 0);
    TL_TRY(status);
    tl_event_signal(&view.control->published);
    if (version != NULL) {
        *version = published;
    }
    return TL_OK;
}

tl_status tl_board_publish(tl_context *ctx, tl_board *board, const tl_bundle *bundle,
                           uint64_t *version) {
    return TL_CALL(ctx, "board_publish", publish(ctx, (tl_segment *)board, bundle, version));
}

static tl_status close_board(tl_context *ctx, const tl_segment *board) {
    TL_REQUIRE_POINTER(ctx, board);
    tl_board_control *control = board->control;
    atomic_fetch_or(&control->current, TL_BOARD_CLOSED);
    tl_event_signal(&control->published);
    return TL_OK;
}

tl_status tl_board_close(tl_context *ctx, tl_board *board) {
    return TL_CALL(ctx, "board_close", close_board(ctx, (tl_segment *)board));
}

typedef struct watch {
    const tl_segment *board;
    uint64_t after;
} watch;

static bool have_publishers_died(const tl_segment *board) {
    tl_member_table *table = &view_of(board).control->publishers;
    tl_member_counts publishers = tl_count_members(&board->mapping, table, 1);
    return publishers.alive == 0 && publishers.dead > 0;
}

/* Liveness is checked first, so a version published just before the last death is seen. */
static tl_status look_for_newer(tl_context *ctx, void *argument, bool check_liveness) {
    const watch *job = argument;
    bool have_died = check_liveness && have_publishers_died(job->board);
    uint64_t current = current_of(job->board);
    if (tl_word_number(current) > job->after) {
        return TL_OK;
    }
    TL_TRY(check_open(ctx, job->board, current));
    TL_REQUIRE(ctx, !have_died, TL_ERR_PEER_DIED,
               "every publisher of %s has died, at version %" PRIu64,
               tl_quote(job->board->mapping.name).text, tl_word_number(current));
    return TL_AGAIN;
}

static tl_status await_newer(tl_context *ctx, tl_segment *board, uint64_t after,
                             int64_t timeout_ns) {
    TL_REQUIRE_POINTER(ctx, board);
    return tl_wait(ctx, &board->mapping, &view_of(board).control->published, timeout_ns,
                   "a newer version of", look_for_newer, &(watch){board, after});
}

tl_status tl_board_wait(tl_context *ctx, tl_board *board, uint64_t after, int64_t timeout_ns) {
    return TL_CALL(ctx, "board_wait", await_newer(ctx, (tl_segment *)board, after, timeout_ns));
}

/* Like a hazard pointer, the pin is valid only if its buffer is still current after it was
 * stored. */
static uint64_t pin_current(board_view board, const tl_guard *pin) {
    uint64_t current, again = atomic_load(&board.control->current);
    do {
        current = again;
        atomic_store(pin->word, tl_word_of(pin->member_id, buffer_of(current)));
        again = atomic_load(&board.control->current);
    } while (again != current);
    return current;
}

static tl_status read_latest(tl_context *ctx, tl_segment *board, uint64_t after, int64_t timeout_ns,
                             uint64_t *version, tl_bundle **out) {
    TL_TRY(await_newer(ctx, board, after, timeout_ns));
    board_view view = view_of(board);
    tl_guard *pin;
    tl_tensor *storage_ref;
    TL_TRY(tl_guard_with_storage(ctx, board, sizeof *pin, &pin, &storage_ref));
    TL_TRY(tl_destroy_later(ctx, storage_ref));
    pin->word = tl_claim_word(&board->mapping, view.pins, view.readers,
                              tl_word_of(pin->member_id, NO_BUFFER));
    TL_REQUIRE(ctx, pin->word != NULL, TL_ERR_LIMIT,
               "%s was created for %" PRIu32 " readers, and that many versions are held",
               tl_quote(board->mapping.name).text, view.readers);
    uint64_t current = pin_current(view, pin);
    uint32_t buffer = buffer_of(current);
    TL_REQUIRE(ctx, buffer < view.buffers, TL_ERR_FORMAT,
               "segment %s is damaged: it has no buffer %" PRIu32,
               tl_quote(board->mapping.name).text, buffer);
    tl_guard_share_lease(storage_ref->storage, pin, &view.records[buffer].generation);
    /* The storage is not frozen, so that a layer copies its weights and does not keep the pin. */
    TL_TRY(tl_read_version(ctx, board, buffer, storage_ref->storage, out));
    if (version != NULL) {
        *version = tl_word_number(current);
    }
    return TL_OK;
}

tl_status tl_board_read(tl_context *ctx, tl_board *board, uint64_t after, int64_t timeout_ns,
                        uint64_t *version, tl_bundle **out) {
    return TL_CALL_OUT(ctx, "board_read", out,
                       read_latest(ctx, (tl_segment *)board, after, timeout_ns, version, out));
}
