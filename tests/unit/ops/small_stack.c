/* Operations with large working sets, on a thread that has 32 KB of stack. */
#include "support/axes.h"
#include "support/stack.h"

#include <pthread.h>

/* A sanitizer's frames are several times as large. */
enum { STACK_BYTES = (STACK_IS_MEASURED ? 32 : 512) * 1024, ROWS = 300, COLUMNS = 700 };

typedef struct thread_call {
    compute_fn *compute;
    const tl_tensor *x;
    tl_context *context;
    tl_tensor **result;
    tl_status status;
} thread_call;

static void *run_call(void *given) {
    thread_call *call = given;
    call->status = call->compute(call->context, call->x, call->result);
    return NULL;
}

static tl_status on_a_small_stack(tl_context *context, const void *user, tl_tensor **result) {
    thread_call call = *(const thread_call *)user;
    call.context = context;
    call.result = result;
    pthread_attr_t attributes;
    pthread_t thread;
    cr_assert_eq(pthread_attr_init(&attributes), 0);
    /* Where the minimum stack size is larger, this fails and the default stays. */
    (void)pthread_attr_setstacksize(&attributes, STACK_BYTES);
    /* A guard so wide that a large stack frame cannot step over it. */
    cr_assert_eq(pthread_attr_setguardsize(&attributes, 1 << 20), 0);
    cr_assert_eq(pthread_create(&thread, &attributes, run_call, &call), 0);
    cr_assert_eq(pthread_join(thread, NULL), 0);
    pthread_attr_destroy(&attributes);
    return call.status;
}

static tl_status sum_columns(tl_context *context, const void *x, tl_tensor **result) {
    return tl_reduce(context, TL_REDUCE_SUM, x, AXES(0), false, result);
}

static tl_status square(tl_context *context, const void *x, tl_tensor **result) {
    return tl_binary(context, TL_BINARY_MULTIPLY, x, x, result);
}

TEST(small_stack, holds_a_column_sum_and_a_strided_product) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_I8; dtype++) {
        tl_tensor *x = zeros(dtype, SHAPE(ROWS, COLUMNS)), *sums = zeros(TL_F64, SHAPE(COLUMNS));
        for (int64_t column = 0; column < COLUMNS; column++) {
            set_element(x, column, (double)(column % 7));
            set_element(x, (ROWS - 1) * COLUMNS + column, 1);
            set_element(sums, column, (double)(column % 7 + 1));
        }
        assert_everywhere(on_a_small_stack, &((thread_call){sum_columns, .x = x}), sums, 0, 0);

        x = scrambled(tensor_of(dtype, SHAPE(2, 2), VALUES(1, 2, 3, 4)), 1);
        assert_everywhere(on_a_small_stack, &((thread_call){square, .x = x}),
                          tensor_of(TL_F64, SHAPE(2, 2), VALUES(1, 4, 9, 16)), 0, 0);
    }
}
