/* The board: the latest version of a bundle, in multiple buffers. A reader pins at most one buffer
 * and a writer owns at most one. With one more for the current version, a writer always finds a
 * free buffer, so no one blocks. */
#include "tenlane/board.h"

#include "shm/control/board.h"
#include "shm/segment/buffer.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"
#include "shm/sync/guard.h"
#include "tensor/bundle.h"
#include "tensor/check.h"
#include "tensor/result.h"

/* A scan can miss every free buffer only while others are moving. This many misses mean damage. */
enum { NO_BUFFER = 0xffff, MAX_MISSES = 10000 };

typedef struct board_view {
    tl_board_control *control;
    tl_word *pins, *active_writers, *owners;
    uint32_t readers, writers, buffers;
} board_view;

static board_view view_of(const tl_segment *board) {
    tl_board_control *control = board->control;
    uint32_t readers = board->layout.contents.capacity, writers = board->layout.contents.extent;
    tl_word *words = control->words;
    return (board_view){control, words,   words + readers,      words + readers + writers,
                        readers, writers, readers + writers + 1};
}

static tl_status write_first_version(tl_context *ctx, tl_segment *board, const void *bundle) {
    TL_TRY(tl_check_storable_in(ctx, board, bundle));
    TL_TRY(tl_copy_to_buffer(ctx, bundle, board, 0));
    atomic_store(&view_of(board).control->current, tl_word_of(1, 0));
    return TL_OK;
}

static tl_status create(tl_context *ctx, const char *name, const tl_bundle *first, uint32_t readers,
                        uint32_t writers, const tl_shared_options *options, tl_board **out) {
    tl_contents contents = {.kind = TL_SEGMENT_BOARD, .capacity = readers, .extent = writers};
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

void tl_board_destroy(tl_board *board) {
    tl_segment_release(board);
}

static uint64_t version_of(const tl_segment *board) {
    return tl_word_number(atomic_load(&view_of(board).control->current));
}

uint64_t tl_board_version(const tl_board *board) {
    return board != NULL ? version_of((const tl_segment *)board) : 0;
}

static tl_status check_same_fields(tl_context *ctx, const tl_segment *board,
                                   const tl_bundle *bundle) {
    const tl_contents *contents = &board->layout.contents;
    for (size_t index = 0; index < contents->field_count; index++) {
        const tl_field *field = &contents->fields[index];
        const tl_string_map_entry *given = tl_string_map_find(&bundle->tensors, field->name);
        TL_REQUIRE(ctx, given != NULL, TL_ERR_NOT_FOUND, "the bundle lacks the board's tensor %s",
                   tl_quote(field->name).text);
        const tl_tensor *x = given->value;
        TL_REQUIRE(ctx, x->dtype == field->dtype, TL_ERR_DTYPE, "%s is %s, and the board's is %s",
                   tl_quote(field->name).text, tl_dtype_name(x->dtype),
                   tl_dtype_name(field->dtype));
        TL_REQUIRE(
            ctx, tl_bundle_block_format(bundle, field->name) == tl_format_of_field(contents, index),
            TL_ERR_DTYPE, "%s does not have the block format of the board's",
            tl_quote(field->name).text);
        TL_REQUIRE(ctx, tl_has_shape(x, field->shape, field->rank), TL_ERR_SHAPE,
                   "%s has shape %s, and the board's has %s", tl_quote(field->name).text,
                   tl_shape_of(x).text, tl_shape_text(field->shape, field->rank).text);
    }
    TL_REQUIRE(ctx, tl_bundle_count(bundle) == contents->field_count, TL_ERR_SHAPE,
               "the bundle has %zu tensors, and the board has %zu", tl_bundle_count(bundle),
               contents->field_count);
    return TL_OK;
}

/* The caller owns `buffer`, and `current` must be read before the pins. Only its owner can make a
 * buffer current, so one that is not current stays so. A reader that pins it too late for the scan
 * will see that `current` has changed, and retry. */
static bool is_in_use(board_view board, uint32_t buffer) {
    if (tl_word_tag(atomic_load(&board.control->current)) == buffer) {
        return true;
    }
    for (size_t reader = 0; reader < board.readers; reader++) {
        uint64_t pin = atomic_load(&board.pins[reader]);
        if (pin != 0 && tl_word_tag(pin) == buffer) {
            return true;
        }
    }
    return false;
}

static uint32_t claim_unused_buffer(const tl_segment *segment, uint64_t owner) {
    board_view board = view_of(segment);
    for (int misses = 0; misses < MAX_MISSES; misses++) {
        for (uint32_t buffer = 0; buffer < board.buffers; buffer++) {
            if (!atomic_compare_exchange_strong(&board.owners[buffer], &(uint64_t){0}, owner)) {
                continue;
            }
            if (!is_in_use(board, buffer)) {
                return buffer;
            }
            atomic_store(&board.owners[buffer], 0);
        }
        tl_clear_dead_words(&segment->mapping, board.owners, board.buffers);
    }
    return NO_BUFFER;
}

static uint64_t make_current(board_view board, uint32_t buffer) {
    uint64_t current = atomic_load(&board.control->current);
    while (!atomic_compare_exchange_weak(&board.control->current, &current,
                                         tl_word_of(tl_word_number(current) + 1, buffer))) {
    }
    atomic_store(&board.owners[buffer], 0);
    tl_event_signal(&board.control->published);
    return tl_word_number(current) + 1;
}

/* Gives up the claim on `buffer`, whether or not it succeeds. */
static tl_status write_version(tl_context *ctx, const tl_segment *board, const tl_bundle *bundle,
                               uint32_t buffer, uint64_t *version) {
    TL_REQUIRE(ctx, buffer != NO_BUFFER, TL_ERR_FORMAT, "segment %s is damaged: no buffer is free",
               tl_quote(board->mapping.name).text);
    tl_status status = tl_copy_to_buffer(ctx, bundle, board, buffer);
    if (status == TL_OK) {
        *version = make_current(view_of(board), buffer);
    } else {
        atomic_store(&view_of(board).owners[buffer], 0);
    }
    return status;
}

static tl_status publish(tl_context *ctx, tl_segment *board, const tl_bundle *bundle,
                         uint64_t *version) {
    TL_REQUIRE_POINTER(ctx, board);
    TL_REQUIRE_POINTER(ctx, bundle);
    TL_TRY(check_same_fields(ctx, board, bundle));
    TL_TRY(tl_check_storable_in(ctx, board, bundle));
    tl_member *member;
    TL_TRY(tl_member_of(ctx, &board->mapping, &member));
    board_view view = view_of(board);
    uint64_t owner = tl_word_of(member->id, 0), published = 0;
    tl_word *writer_word = tl_claim_word(&board->mapping, view.active_writers, view.writers, owner);
    TL_REQUIRE(ctx, writer_word != NULL, TL_ERR_LIMIT,
               "%s was created for %" PRIu32 " writers at once, and has that many",
               tl_quote(board->mapping.name).text, view.writers);
    uint32_t buffer = claim_unused_buffer(board, owner);
    tl_status status = write_version(ctx, board, bundle, buffer, &published);
    atomic_store(writer_word, 0);
    TL_TRY(status);
    if (version != NULL) {
        *version = published;
    }
    return TL_OK;
}

tl_status tl_board_publish(tl_context *ctx, tl_board *board, const tl_bundle *bundle,
                           uint64_t *version) {
    return TL_CALL(ctx, "board_publish", publish(ctx, (tl_segment *)board, bundle, version));
}

typedef struct watch {
    const tl_segment *board;
    uint64_t after;
} watch;

static tl_status look_for_newer(tl_context *ctx, void *argument, bool check_liveness) {
    (void)ctx, (void)check_liveness;
    const watch *job = argument;
    return version_of(job->board) > job->after ? TL_OK : TL_AGAIN;
}

/* Like a hazard pointer, the pin is valid only if its buffer is still current after it was
 * stored. */
static uint64_t pin_current(board_view board, const tl_guard *pin) {
    uint64_t current, again = atomic_load(&board.control->current);
    do {
        current = again;
        atomic_store(pin->word, tl_word_of(pin->member_id, tl_word_tag(current)));
        again = atomic_load(&board.control->current);
    } while (again != current);
    return current;
}

static tl_status read_latest(tl_context *ctx, tl_segment *board, uint64_t after, int64_t timeout_ns,
                             uint64_t *version, tl_bundle **out) {
    TL_REQUIRE_POINTER(ctx, board);
    board_view view = view_of(board);
    TL_TRY(tl_wait(ctx, &board->mapping, &view.control->published, timeout_ns, "a newer version of",
                   look_for_newer, &(watch){board, after}));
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
    TL_REQUIRE(ctx, tl_word_tag(current) < view.buffers, TL_ERR_FORMAT,
               "segment %s is damaged: it has no buffer %" PRIu32,
               tl_quote(board->mapping.name).text, tl_word_tag(current));
    /* The storage is not frozen, so that a layer copies its weights and does not keep the pin. */
    TL_TRY(tl_buffer_as_bundle(ctx, board, tl_word_tag(current), storage_ref->storage, out));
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
