/* Chaos among names: creating, opening, replacing and sweeping them. */
#include "robustness/chaos/chaos.h"

static tl_status share_stamp(const char *name, int64_t stamp, uint32_t flags, tl_tensor **out) {
    tl_tensor *x;
    CHECK_OK(ctx, tl_tensor_zeros(ctx, TL_I64, &(int64_t){2000}, 1, &x));
    stamp_tensor(x, stamp);
    tl_status status;
    UNTIL_NOT_CANCELLED(status,
                        tl_shared_create_from(ctx, name, x, SHARED_OPTIONS(.flags = flags), out));
    tl_tensor_destroy(x);
    return status;
}

/* While a handle is open, its name refers to one fully created segment. Other workers hold it only
 * briefly. */
static bool step_segments(int number) {
    const char *name = (book->begun[number]++ & 1) != 0 ? "odd" : "even";
    tl_tensor *held;
    CHECK_OK(ctx, share_stamp(name, (int64_t)++book->serial, TL_SHARED_OR_OPEN, &held));
    if (number == 0) {
        sweep_segments(ctx);
    }
    tl_tensor *again = open_tensor(ctx, name);
    CHECK(stamp_of_tensor(held) != 0 && stamp_of_tensor(again) == stamp_of_tensor(held));
    tl_tensor_destroy(held);
    tl_tensor_destroy(again);
    return true;
}

const scenario segments_scenario = {.name = "segments", .step = step_segments};

/* The first two workers replace one name, with a stamp of a serial number and the worker. */
enum { REPLACERS = 2 };

static void replace(int number) {
    tl_tensor *created;
    int64_t stamp = (int64_t)++book->serial * REPLACERS + number;
    CHECK_OK(ctx, share_stamp("name", stamp, TL_SHARED_REPLACE | TL_SHARED_PERSISTENT, &created));
    book->begun[number] = (uint64_t)stamp;
    tl_tensor_destroy(created);
}

static void create_replaced(void) {
    replace(0);
}

/* The name always opens, and never to a segment that its creator has since replaced. */
static bool step_replaced(int number) {
    if (number < REPLACERS) {
        replace(number);
    } else if (below(8) == 0) {
        sweep_segments(ctx);
    }
    uint64_t least[REPLACERS] = {book->begun[0], book->begun[1]};
    tl_tensor *opened = open_tensor(ctx, "name");
    uint64_t stamp = (uint64_t)stamp_of_tensor(opened);
    CHECK(stamp != 0 && stamp >= least[stamp % REPLACERS]);
    tl_tensor_destroy(opened);
    return number < REPLACERS;
}

static void verify_replaced(void) {
    CHECK_OK(ctx, tl_shared_unlink(ctx, "name"));
}

const scenario replacing_scenario = {.name = "replacing",
                                     .create = create_replaced,
                                     .verify = verify_replaced,
                                     .step = step_replaced};
