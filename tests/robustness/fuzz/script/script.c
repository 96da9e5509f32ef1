/* The loop over a script's calls, and what it requires of their statuses and results. */
#include "robustness/fuzz/script/script.h"

#include "robustness/fuzz/script/tape.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum { MOST_CALLS = 16, MOST_MADE = 64, MOST_RESULTS = 4, MOST_BYTES = 4 << 20 };

tl_context *valid_ctx, *ctx;

/* The call in progress. */
static struct {
    void *outs[MOST_RESULTS]; /* of the coming step */
    tl_tensor *made[MOST_MADE];
    struct {
        tl_tensor *tensor, *given;
        uint64_t values;
        unsigned style;
    } results[MOST_RESULTS], first_results[MOST_RESULTS];
    size_t out_count, made_count, result_count, results_settled;
    bool again, repeatable, other_rounding;
} call;

static uint64_t transcript;
static bool parted, tracing;

void record(uint64_t value) {
    transcript = digest_bytes(transcript, &value, sizeof value);
}

void *out_to(void *variable) {
    void *value = rarely() ? NULL : UNSET;
    memcpy(variable, &value, sizeof value);
    REQUIRE(call.out_count < MOST_RESULTS);
    return value != NULL ? call.outs[call.out_count++] = variable : NULL;
}

tl_tensor **out(void) {
    REQUIRE(call.made_count < MOST_MADE);
    return out_to(&call.made[call.made_count++]);
}

tl_tensor **result(void) {
    if (rarely()) {
        return NULL;
    }
    size_t index = call.result_count++;
    REQUIRE(index < MOST_RESULTS);
    tl_tensor *given = NULL;
    if (rarely()) {
        given = written(any_tensor());
        call.repeatable = false;
    } else if (call.again) {
        given = destination_like(call.first_results[index].tensor, call.first_results[index].style);
    }
    call.results[index].tensor = call.results[index].given = given;
    return &call.results[index].tensor;
}

void allow_other_rounding(void) {
    call.other_rounding = true;
}

static void settle_results(tl_status status) {
    for (; call.results_settled < call.result_count; call.results_settled++) {
        size_t index = call.results_settled;
        tl_tensor *tensor = call.results[index].tensor, *given = call.results[index].given;
        REQUIRE(status == TL_OK && given == NULL ? tensor != NULL : tensor == given);
        if (status == TL_OK) {
            record(call.results[index].values = digest_values(tensor));
        }
    }
}

void stop_comparing(void) {
    parted = true;
}

/* Each thread's scratch counts towards the memory limit. */
bool note_status(tl_status status) {
    parted |= status == TL_ERR_MEMORY;
    return status == TL_OK;
}

bool step(tl_status status) {
    if (tracing) {
        fprintf(stderr, "    %s %s\n", tl_status_name(status), last_call(valid_ctx));
    }
    REQUIRE(ctx != NULL || status == TL_ERR_ARGUMENT);
    if (ctx != NULL) {
        checked(ctx, status);
    }
    while (call.out_count > 0) {
        check_out(status, call.outs[--call.out_count]);
    }
    check_operands(status == TL_OK);
    settle_results(status);
    record(status);
    call.repeatable &= status == TL_OK;
    return note_status(status);
}

void *sized(const void *options) {
    size_t size = *(const size_t *)options;
    if (!rarely()) {
        return exact_copy(options, size);
    }
    const size_t sizes[] = {0, size - 8, size - 1, size + 1, size + 8, 4096, 4097, SIZE_MAX};
    size_t claimed = CHOOSE_FROM(sizes);
    size_t bytes = claimed > 4096 ? size : claimed < sizeof claimed ? sizeof claimed : claimed;
    char *copy = memcpy(buffer_of(bytes), options, size < bytes ? size : bytes);
    memcpy(copy, &claimed, sizeof claimed);
    if (bytes > size) {
        copy[bytes - 1] = (char)choose(2);
    }
    return choose(4) == 0 ? NULL : copy;
}

uint64_t flags_of(unsigned all) {
    return (uint64_t)mostly(choose(256) & all);
}

const char *text_like(const char *typical) {
    static const char *const others[] = {"",     ".",         "a/b",          "%s%n",
                                         "~",    "\x1b[2J\n", "\xc3\xa9\"\\", "__metadata__",
                                         "\xc3", "a",         "queue",        "tensor"};
    static const size_t lengths[] = {TL_MAX_SHARED_NAME, TL_MAX_SHARED_NAME + 1, 399, 1000};
    unsigned kind = rarely() ? 1 + choose(4) : 0;
    if (kind == 1) {
        size_t length = CHOOSE_FROM(lengths);
        char *text = buffer_of(length + 1);
        for (size_t index = 0; index < length; index++) {
            text[index] = index == 0 && length % 2 ? '/' : "\xc3\xa9"[(length - index) % 2];
        }
        return text;
    }
    const char *text = kind == 0 ? typical : kind == 2 ? NULL : CHOOSE_FROM(others);
    return text != NULL ? exact_copy(text, strlen(text) + 1) : NULL;
}

static void run_once(call_fn *function, bool again) {
    call.result_count = call.results_settled = 0;
    call.again = again;
    call.repeatable = true;
    call.other_rounding = false;
    ctx = rarely() && choose(32) == 31 ? NULL : valid_ctx;
    function();
    REQUIRE(call.out_count == 0 && call.results_settled == call.result_count);
    drop_operands();
}

/* Makes the same choices again, but with destinations of other strides, or that are operands. */
static void run_with_destinations(call_fn *function, const uint8_t *start) {
    size_t count = call.result_count;
    for (size_t index = 0; index < count; index++) {
        call.results[index].style = (unsigned)choose_raw(2);
    }
    memcpy(call.first_results, call.results, sizeof call.results);
    const uint8_t *end = move_choices(start);
    run_once(function, true);
    move_choices(end);
    REQUIRE(call.repeatable || parted);
    for (size_t index = 0; index < count && call.repeatable && !call.other_rounding; index++) {
        REQUIRE(call.results[index].values == call.first_results[index].values);
    }
    memcpy(call.results, call.first_results, sizeof call.results);
    call.result_count = count;
}

static void run_call(call_fn *function) {
    bool records = choose(4) == 3 && begin_recording();
    const uint8_t *start = move_choices(NULL);
    run_once(function, false);
    if (records) {
        for (size_t index = 0; index < call.result_count; index++) {
            run_backward(call.results[index].given == NULL ? call.results[index].tensor : NULL);
        }
        for (size_t index = 0; index < call.made_count; index++) {
            run_backward(call.made[index]);
        }
        end_recording();
        call.repeatable = false;
    }
    for (size_t index = 0; call.repeatable && index < call.result_count; index++) {
        call.repeatable = is_small(call.results[index].tensor);
    }
    if (call.repeatable && call.result_count != 0 && choose(2)) {
        run_with_destinations(function, start);
    }
    for (size_t index = 0; index < call.result_count; index++) {
        keep(call.results[index].given == NULL ? call.results[index].tensor : NULL);
    }
    for (size_t index = 0; index < call.made_count; index++) {
        if (is_small(call.made[index])) {
            record(digest_values(call.made[index]));
        }
        keep(call.made[index]);
    }
    call.made_count = 0;
}

static call_fn *choose_call(const family *const *families, size_t family_count) {
    size_t total = 0;
    for (size_t index = 0; index < family_count; index++) {
        total += families[index]->count;
    }
    REQUIRE(total != 0 && total <= 128); /* so that the seeds have every call */
    size_t number = choose((unsigned)total);
    for (; number >= (*families)->count; families++) {
        number -= (*families)->count;
    }
    return (*families)->calls[number];
}

/* Gives the transcript after each call, or zero once it cannot be compared. */
static void run_calls(context_settings options, const family *const *families, size_t family_count,
                      uint64_t transcripts[MOST_CALLS]) {
    valid_ctx = open_context(options);
    transcript = 0;
    parted = false;
    for (size_t index = 0; index < MOST_CALLS && choices_left(); index++) {
        if (tracing) {
            fprintf(stderr, "call %zu, %s, %u threads\n", index,
                    tl_runtime_kernels(tl_context_runtime(valid_ctx)),
                    tl_context_threads(valid_ctx));
        }
        run_call(choose_call(families, family_count));
        transcripts[index] = parted ? 0 : transcript;
    }
    for (size_t index = 0; index < family_count; index++) {
        if (families[index]->finish != NULL) {
            families[index]->finish();
        }
    }
    drop_kept();
    close_context(valid_ctx);
    free_buffers();
    remove_files();
}

/* The library refuses a segment past this limit, so no script fills the file system. */
static void set_up(void) {
    static bool done;
    if (!done) {
        struct rlimit limit = {MOST_BYTES, MOST_BYTES};
        REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
        tracing = getenv("TRACE") != NULL; // NOLINT(concurrency-mt-unsafe): nothing sets it
        done = true;
    }
}

void run_script(const uint8_t *data, size_t size, const family *const *families,
                size_t family_count, bool compare) {
    static const tl_isa tables[] = {TL_ISA_PORTABLE, TL_ISA_AVX2, TL_ISA_AVX512, TL_ISA_BEST};
    set_up();
    uint64_t transcripts[2][MOST_CALLS] = {0};
    unsigned runs = 1;
    for (unsigned run = 0; run < runs; run++) {
        start_choices(data, size);
        unsigned first = choose(16);
        runs = compare && first & 8 ? 2 : 1;
        context_settings options = {.isa = tables[first % COUNT_OF(tables)],
                                    .flags = first & 4 ? TL_RUNTIME_NO_BLIS : 0,
                                    .threads = run + 1,
                                    .memory_limit = MOST_BYTES,
                                    .junk = run == 0 ? 0xff : 0x3d};
        run_calls(options, families, family_count, transcripts[run]);
    }
    for (size_t index = 0; index < MOST_CALLS; index++) {
        uint64_t one_thread = transcripts[0][index], two_threads = transcripts[1][index];
        if (tracing && runs == 2) {
            fprintf(stderr, "call %zu: %s\n", index,
                    one_thread == two_threads ? "same" : "differs");
        }
        REQUIRE(one_thread == two_threads || one_thread == 0 || two_threads == 0);
    }
}
