/* Chaos in a group. After each death the survivors and the new worker make a new one. */
#include "robustness/chaos/chaos.h"

/* The large tensor takes several rounds. */
enum { SMALL = 5, LARGE = 40000 };

static tl_group *group;
static tl_tensor *tensors[2], *gathered;
static int64_t calls; /* in this group */

static void join_group(int number) {
    tl_status status;
    calls = 0;
    UNTIL_NOT_CANCELLED(status,
                        tl_group_create(ctx, "group", number, WORKERS,
                                        SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN), &group));
    CHECK_OK(ctx, status);
}

static void open_group(int number) {
    CHECK_OK(ctx, tl_tensor_zeros(ctx, TL_I64, (int64_t[]){SMALL}, 1, &tensors[0]));
    CHECK_OK(ctx, tl_tensor_zeros(ctx, TL_I64, (int64_t[]){LARGE}, 1, &tensors[1]));
    CHECK_OK(ctx, tl_tensor_zeros(ctx, TL_I64, (int64_t[]){WORKERS, SMALL}, 2, &gathered));
    join_group(number);
}

/* No two calls, ranks or elements have the same, nor does any other set of ranks sum alike. */
static int64_t element_of(int rank, int64_t index) {
    return (2 * (calls * LARGE + index) + 1) << 2 * rank;
}

static int64_t result_of(int64_t kind, int64_t index) {
    if (kind == 0) {
        return element_of((int)(calls % WORKERS), index);
    }
    int64_t sum = 0;
    for (int rank = 0; rank < WORKERS; rank++) {
        sum += element_of(rank, index);
    }
    return sum;
}

static tl_status gather(int number) {
    tl_status status;
    stamp_tensor(tensors[0], element_of(number, 0));
    stamp_tensor(gathered, 0);
    UNTIL_NOT_CANCELLED(status, tl_group_all_gather(ctx, group, (const tl_tensor *const *)tensors,
                                                    1, -1, &gathered));
    const int64_t *values = tl_tensor_data(gathered);
    for (int index = 0; index < WORKERS * SMALL; index++) {
        CHECK(values[index] == (status == TL_OK ? element_of(index / SMALL, 0) : 0));
    }
    return status;
}

static tl_status overwrite(int number, int64_t kind, tl_tensor *x) {
    int64_t *values = tl_tensor_data_mut(x), count = tl_tensor_count(x);
    for (int64_t index = 0; index < count; index++) {
        values[index] = element_of(number, index);
    }
    tl_status status;
    UNTIL_NOT_CANCELLED(status, kind == 0
                                    ? tl_group_broadcast(ctx, group, calls % WORKERS, &x, 1, -1)
                                    : tl_group_all_reduce(ctx, group, TL_REDUCE_SUM, &x, 1, -1));
    for (int64_t index = 0; index < count; index++) {
        CHECK(values[index] == result_of(kind, index) ||
              (status != TL_OK && values[index] == element_of(number, index)));
    }
    return status;
}

static bool step_group(int number) {
    int64_t kind = (calls + 1) % 3;
    tl_status status =
        kind == 2 ? gather(number) : overwrite(number, kind, tensors[(calls + 1) % 2]);
    calls++;
    if (status != TL_OK) {
        CHECK_STATUS(ctx, status, TL_ERR_PEER_DIED);
        tl_group_destroy(group);
        join_group(number);
    }
    return status == TL_OK;
}

const scenario group_scenario = {.name = "group", .open = open_group, .step = step_group};
