/* Chaos on a board and in a loader. */
#include "robustness/chaos/chaos.h"

static tl_board *board;
static tl_loader *loader;

enum { WRITERS = 2 };

static void create_board(void) {
    tl_bundle *first = stamped_bundle(ctx, 0);
    CHECK_OK(ctx, tl_board_create(ctx, "board", first, WORKERS - WRITERS, WRITERS, NULL, &board));
    tl_bundle_destroy(first);
}

static void open_board(int number) {
    (void)number;
    CHECK_OK(ctx, tl_board_open(ctx, "board", NULL, &board));
}

static bool step_board(int number) {
    static uint64_t last;
    uint64_t version;
    if (number < WRITERS) {
        CHECK_OK(ctx, publish_stamp(ctx, board, (int64_t)++book->serial, &version));
        book->begun[number]++;
    } else {
        tl_bundle *pinned;
        tl_status status;
        UNTIL_NOT_CANCELLED(status, tl_board_read(ctx, board, last, -1, &version, &pinned));
        if (status == TL_ERR_PEER_DIED) {
            return false;
        }
        CHECK_OK(ctx, status);
        int64_t stamp = stamp_of_bundle(ctx, pinned);
        dawdle();
        CHECK(stamp_of_bundle(ctx, pinned) == stamp);
        tl_bundle_destroy(pinned);
    }
    CHECK(version > last);
    last = version;
    return true;
}

static void verify_board(void) {
    uint64_t published = tl_board_version(board) - 1;
    CHECK(total_of(book->begun) <= published && published <= book->serial);
    tl_board_destroy(board);
}

const scenario board_scenario = {.name = "board",
                                 .never_blocks = true,
                                 .create = create_board,
                                 .verify = verify_board,
                                 .open = open_board,
                                 .step = step_board};

/* Worker 0 is the consumer. When it is killed, the others move to the loader of the next one. */
enum { SAMPLES = 50 };

static void open_loader(int number) {
    tl_loader_options options = {.size = sizeof options,
                                 .workers = WORKERS - 1,
                                 .flags = TL_LOADER_SHUFFLE | TL_LOADER_REPLACE,
                                 .attempts = UINT32_MAX};
    if (number == 0) {
        tl_status status;
        UNTIL_NOT_CANCELLED(status, tl_loader_create(ctx, "loader", stamped_fields, STAMPED_FIELDS,
                                                     SAMPLES, 4, &options, &loader));
        CHECK_OK(ctx, status);
    }
}

static void consume_epoch(void) {
    uint64_t epoch = book->serial++, seen = 0;
    CHECK_OK(ctx, tl_loader_start_epoch(ctx, loader, epoch));
    tl_slot *batch;
    for (tl_status status; (status = tl_loader_next(ctx, loader, -1, &batch)) != TL_ERR_CLOSED;) {
        if (!was_cancelled(status) && status != TL_ERR_PEER_DIED) {
            CHECK_OK(ctx, status);
            dawdle();
            check_stamped_batch(ctx, batch, epoch);
            for (size_t row = 0; row < tl_slot_sample_count(batch); row++) {
                CHECK((seen >> tl_slot_indices(batch)[row] & 1) == 0);
                seen |= UINT64_C(1) << tl_slot_indices(batch)[row];
            }
            tl_slot_destroy(batch);
        }
    }
    CHECK(seen == (UINT64_C(1) << SAMPLES) - 1);
}

static tl_status load_slowly(void *user, tl_context *context, uint64_t epoch, int64_t index,
                             tl_slot *sample, tl_error *error) {
    stamp_slot(context, sample, -1);
    dawdle();
    return load_stamped(user, context, epoch, index, sample, error);
}

static bool step_loader(int number) {
    if (number == 0) {
        consume_epoch();
        return true;
    }
    tl_worker *worker;
    tl_status status;
    UNTIL_NOT_CANCELLED(status,
                        tl_worker_open(ctx, "loader", SHARED_OPTIONS(.timeout_ns = -1), &worker));
    CHECK_OK(ctx, status);
    UNTIL_NOT_CANCELLED(status, tl_worker_run(ctx, worker, load_slowly, NULL, -1));
    CHECK_STATUS(ctx, status, TL_ERR_PEER_DIED);
    tl_worker_destroy(worker);
    return false;
}

const scenario loader_scenario = {.name = "loader", .open = open_loader, .step = step_loader};
