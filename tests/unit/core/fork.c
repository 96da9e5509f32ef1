/* What a forked child can do with what it inherited. */
#include "core/context.h"
#include "support/process.h"
#include "support/support.h"

#include <pthread.h>
#include <string.h>

/* Squares a matrix of twos that is large enough for threads. */
static bool computes(tl_context *context) {
    tl_tensor *x = NULL;
    bool right = tl_tensor_zeros(context, TL_F32, SHAPE(150, 150), &x) == TL_OK &&
                 tl_fill(context, 2, x) == TL_OK && tl_matmul(context, x, x, &x) == TL_OK &&
                 element(x, 0) == 600 && element(x, 150 * 150 - 1) == 600;
    tl_tensor_destroy(x);
    return right;
}

static void compute_and_fork_again(void *depth) {
    CHECK(computes(ctx) && tl_context_threads(ctx) == 3);
    CHECK(--*(int *)depth == 0 || run_child(compute_and_fork_again, depth) == 0);
    CHECK(computes(ctx));
    tl_context_destroy(ctx);
}

TEST(fork, child_and_grandchild_keep_the_thread_count) {
    assert_ok(tl_context_set_threads(ctx, 3));
    cr_assert(computes(ctx));
    cr_assert_eq(run_child(compute_and_fork_again, &(int){3}), 0);
    cr_assert(computes(ctx));
}

TEST(fork, is_noticed_by_process_id_where_the_kernel_wipes_no_page) {
    tl_os_fork_watch_close(&runtime->fork_watch);
    runtime->fork_watch.page = NULL;
    assert_ok(tl_context_set_threads(ctx, 3));
    cr_assert_eq(run_child(compute_and_fork_again, &(int){2}), 0);
}

static void draw_in_child(void *tensor) {
    CHECK(tl_random_uniform(ctx, 0, 1, tensor) == TL_OK);
}

static void reseed_in_child(void *tensor) {
    CHECK(tl_random_uniform(ctx, 0, 1, tensor) == TL_ERR_FORKED);
    CHECK(strstr(tl_context_error(ctx), "seed it again") != NULL);
    CHECK(tl_context_seed(ctx, 7, 0) == TL_OK);
    draw_in_child(tensor);
}

TEST(fork, an_unseeded_generator_takes_new_entropy_and_a_seeded_one_must_be_seeded_again) {
    tl_tensor *childs =
        RESULT(tl_tensor_borrow, TL_F64, SCALAR, memory_shared_with_children(8), NULL);
    tl_tensor *parents = zeros(TL_F64, SCALAR);
    assert_ok(tl_random_uniform(ctx, 0, 1, parents));
    cr_assert_eq(run_child(draw_in_child, childs), 0);
    assert_ok(tl_random_uniform(ctx, 0, 1, parents));
    cr_assert(element(childs, 0) != 0 && element(childs, 0) != element(parents, 0));

    assert_ok(tl_context_seed(ctx, 7, 0));
    cr_assert_eq(run_child(reseed_in_child, childs), 0);
    assert_ok(tl_random_uniform(ctx, 0, 1, parents));
    assert_same_bits(childs, parents);
}

typedef struct other_thread {
    tl_context *context;
    atomic_bool stop;
} other_thread;

static void *keep_busy(void *argument) {
    other_thread *other = argument;
    for (uint32_t round = 0; !other->stop; round++) {
        CHECK(tl_context_set_threads(other->context, 2 + round / 4 % 2) == TL_OK &&
              computes(other->context));
    }
    return NULL;
}

static void use_and_destroy_all(void *argument) {
    other_thread *other = argument;
    tl_status status = tl_context_empty_cache(other->context);
    CHECK(status == TL_ERR_BUSY || (status == TL_OK && computes(other->context)));
    CHECK(computes(ctx));
    tl_context_destroy(other->context);
    tl_context_destroy(ctx);
    tl_runtime_destroy(runtime);
}

TEST(fork, a_child_uses_and_destroys_everything_whatever_other_threads_were_doing) {
    other_thread other = {0};
    pthread_t thread;
    assert_ok(tl_context_set_threads(ctx, 2));
    assert_ok(tl_context_create(runtime, NULL, NULL, &other.context));
    cr_assert_eq(pthread_create(&thread, NULL, keep_busy, &other), 0);
    for (int i = 0; i < 100; i++) {
        cr_assert_eq(run_child(use_and_destroy_all, &other), 0);
    }
    other.stop = true;
    pthread_join(thread, NULL);
    tl_context_destroy(other.context);
}
