/* Contexts: threads, the buffer cache and messages. */
#include "core/context.h"
#include "support/process.h"
#include "support/support.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>

TEST(context, automatic_threads_follow_the_affinity_mask) {
    uint32_t cpu = (uint32_t)sched_getcpu();
    assert_ok(tl_context_set_threads(ctx, 3));
    assert_status(tl_context_set_threads(ctx, 0), TL_ERR_ARGUMENT, "threads is 0");
    assert_status(tl_context_set_threads(ctx, 1025), TL_ERR_LIMIT, "limit of 1024");
    cr_assert_eq(tl_context_threads(ctx), 3);
    assert_ok(tl_pin_calling_thread(ctx, &cpu, 1));
    assert_ok(tl_context_set_threads(ctx, TL_THREADS_AUTO));
    cr_assert_eq(tl_context_threads(ctx), 1);
}

TEST(context, the_calling_threads_cpus_are_those_of_its_affinity_mask) {
    cpu_set_t mask;
    cr_assert_eq(sched_getaffinity(0, sizeof mask, &mask), 0);
    uint32_t cpus[TL_MAX_CPUS];
    const size_t count = tl_calling_thread_cpus(cpus, TL_MAX_CPUS);
    cr_assert_eq(count, (size_t)CPU_COUNT(&mask));
    const uint32_t last = cpus[count - 1];
    assert_ok(tl_pin_calling_thread(ctx, &last, 1));
    cr_assert_eq(tl_calling_thread_cpus(NULL, 0), 1);
    cr_assert(tl_calling_thread_cpus(cpus, 1) == 1 && cpus[0] == last);
}

TEST(context, a_seed_without_its_flag_is_an_error) {
    tl_error error;
    tl_context *made;
    cr_assert_eq(tl_context_create(runtime,
                                   &(tl_context_options){sizeof(tl_context_options), .seed = 7},
                                   &error, &made),
                 TL_ERR_ARGUMENT);
    cr_assert(made == NULL && strstr(error.message, "TL_CONTEXT_SEEDED") != NULL);
}

TEST(context, a_second_caller_is_refused_and_sets_no_message) {
    tl_tensor *x = zeros(TL_F32, SCALAR);
    tl_tensor *out = x;
    cr_assert(tl_enter(ctx, "held"));
    cr_assert_eq(tl_tensor_alias(ctx, x, &out), TL_ERR_BUSY);
    cr_assert(out == NULL && *tl_context_error(ctx) == '\0');
    tl_leave(ctx, TL_OK);
    cr_assert_eq(tl_fill(NULL, 1, x), TL_ERR_ARGUMENT);
    assert_status(tl_tensor_alias(ctx, x, NULL), TL_ERR_ARGUMENT, "alias: out is NULL");
    assert_ok(tl_fill(ctx, 1, x));
    cr_assert_str_empty(tl_context_error(ctx));
}

TEST(context, its_cache_is_reused_bounded_and_can_be_emptied) {
    tl_context *small;
    assert_ok(tl_context_create(
        runtime, &(tl_context_options){sizeof(tl_context_options), .cache_limit = 100000}, NULL,
        &small));
    for (int64_t size = 0; size < 150000; size += 997) {
        tl_tensor *tensors[3];
        for (size_t i = 0; i < COUNT_OF(tensors); i++) {
            assert_ok(tl_tensor_zeros(small, TL_U8, &size, 1, &tensors[i]));
        }
        for (size_t i = 0; i < COUNT_OF(tensors); i++) {
            tl_tensor_destroy(tensors[i]);
        }
        uint64_t cached = live_counts(runtime).cached_bytes;
        cr_assert(cached <= 100000 && (size > 80000 || cached >= (uint64_t)size));
    }
    tl_context_destroy(small);

    const void *first = tl_tensor_data(RESULT(tl_tensor_zeros, TL_F32, SHAPE(5000)));
    drop_kept();
    cr_assert_eq(tl_tensor_data(RESULT(tl_tensor_zeros, TL_F32, SHAPE(4990))), first);
    drop_kept();
    assert_ok(tl_context_empty_cache(ctx));
    cr_assert_eq(live_counts(runtime).cached_bytes, 0);
}

enum { HANDED_OVER = 50000 };

static void *destroy_all(void *argument) {
    _Atomic(tl_tensor *) *mailbox = argument;
    for (size_t i = 0; i < HANDED_OVER; i++) {
        while (mailbox[i] == NULL) {
            sched_yield();
        }
        CHECK(element(mailbox[i], 0) == (double)i);
        tl_tensor_destroy(mailbox[i]);
    }
    return NULL;
}

TEST(context, another_thread_destroys_its_tensors_during_and_after_its_life) {
    _Atomic(tl_tensor *) *mailbox = guarded_memory(HANDED_OVER * sizeof *mailbox);
    tl_context *maker;
    pthread_t thread;
    assert_ok(tl_context_create(runtime, NULL, NULL, &maker));
    cr_assert_eq(pthread_create(&thread, NULL, destroy_all, (void *)mailbox), 0);
    for (int64_t i = 0; i < HANDED_OVER; i++) {
        tl_tensor *x;
        assert_ok(tl_tensor_from_data(maker, TL_I64, SCALAR, &i, sizeof i, &x));
        mailbox[i] = x;
    }
    tl_context_destroy(maker);
    pthread_join(thread, NULL);
    cr_assert_eq(live_counts(runtime).tensors, 0);
}

TEST(errors, text_is_escaped_and_a_long_name_leaves_room_for_the_cause) {
    char name[3001] = "";
    for (size_t i = 0; i < 3000; i += 3) {
        memcpy(name + i, "\xE2\x82\xAC", 4);
    }
    tl_error error;
    tl_report_to(&error, "open", TL_ERR_IO, ENOENT, "%s %s",
                 tl_quote("\x1b[2J\n\xFF\xC3\xA9\xC2\x9B").text, tl_quote(name).text);
    cr_assert_not_null(
        strstr(error.message, "open: \"\\x1b[2J\\x0a\\xff\xC3\xA9\\xc2\\x9b\" \"\xE2\x82\xAC"),
        "%s", error.message);
    cr_assert_not_null(strstr(error.message, "\xE2\x82\xAC...\xE2\x82\xAC"));
    cr_assert_not_null(strstr(error.message, "\": no such file or directory (os error 2)"));
    cr_assert_str_eq(tl_status_name(TL_ERR_UNSUPPORTED), "TL_ERR_UNSUPPORTED");
    cr_assert_str_eq(tl_status_name(1000), "unknown");
}
