/* Stepping through a script's runs, and judging each call. */
#include "core/context.h" /* first, because its parameters would shadow the fixture's globals */

#include "robustness/faults/script.h"
#include "support/stack.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct variant {
    const char *name;
    tl_dtype floats;
    uint32_t threads, context_flags;
    tl_isa isa;
    bool awkward; /* scrambled strides, destinations that are given, and a file system like NFS */
} variant;

static const variant variants[] = {
    {"plain", TL_F32, 1, TL_CONTEXT_NO_CACHE, TL_ISA_BEST, false},
    {"awkward", TL_F16, 3, TL_CONTEXT_NO_CACHE, TL_ISA_BEST, true},
    {"cached", TL_F64, 1, 0, TL_ISA_PORTABLE, false},
};

/* The first run of a variant finds the shapes of the results, and the second is the reference. */
typedef enum { NOT_BEGUN, MEASURING, RECORDING, INJECTING } stage;

enum { MOST_CALLS = 64, MOST_RETRIES = 20 };

/* What a run leaves for those after it, in memory that a forked run shares. */
typedef struct record {
    int call_counts[MOST_FAULTS];
    uint64_t digests[MOST_CALLS];
    const fault *last_complaint;
} record;

static struct {
    const char *file;
    int line;
    bool forked;
    const variant *variant;
    stage stage;
    record *record;
} script;

static struct {
    injection plan;
    holdings at_start;
    size_t calls;
    bool may_leave_files; /* the fault was injected where no error can be returned */
} run;

static struct {
    const char *function;
    holdings holdings;
    tl_live_counts live;
    size_t files;
} call;

tl_context *faulty_ctx;
tl_error report;

static void complain_unless(bool condition, const char *what) {
    const fault *planned = run.plan.fault;
    if (condition || (planned != NULL && planned == script.record->last_complaint)) {
        return;
    }
    script.record->last_complaint = planned != NULL ? planned : faults + fault_count;
    dprintf(STDERR_FILENO, "%s:%d: %s %s, in the %s variant", script.file, script.line,
            call.function, what, script.variant->name);
    if (planned != NULL) {
        dprintf(STDERR_FILENO, ", when %s number %d gave error %d, %d times", planned->call,
                run.plan.skipped + 1, planned->error, run.plan.injected);
    }
    dprintf(STDERR_FILENO, ": \"%s%s\"\n", report.message, tl_context_error(faulty_ctx));
}

static size_t count_all_files(void) {
    return count_files(".") + count_files(SEGMENTS);
}

static void open_run(void) {
    const variant *how = script.variant;
    run.plan = (injection){run.plan.fault, run.plan.skipped, .like_nfs = how->awkward};
    run.calls = 0;
    run.may_leave_files = false;
    run.at_start = current_holdings();

    tl_runtime *owner;
    tl_runtime_options options = failing_options();
    options.max_isa = how->isa;
    options.shared_directory = tl_runtime_shared_directory(runtime);
    options.shared_namespace = tl_runtime_shared_namespace(runtime);
    CHECK(tl_runtime_create(&options, NULL, &owner) == TL_OK);
    CHECK(tl_context_create(owner,
                            OPTIONS(tl_context_options, .threads = how->threads,
                                    .flags = how->context_flags | TL_CONTEXT_SEEDED),
                            NULL, &faulty_ctx) == TL_OK);
    tl_runtime_destroy(owner);
    faulty_ctx->grain = (tl_grain){.cycles = 1e-3};
    start_watching(how->floats, how->awkward, how->awkward && script.stage != MEASURING);
}

/* A fault lasts only until the end of the call that it was injected into. */
static void disarm(bool can_fail) {
    arm(NULL);
    if (run.plan.injected > 0 && !run.plan.over) {
        run.plan.over = true;
        run.may_leave_files = !can_fail || strcmp(run.plan.fault->call, "unlink") == 0;
        complain_unless(run.plan.injected <= MOST_RETRIES, "kept on trying");
    }
}

/* What could not be removed must at least be what a sweep, or the user, can remove. */
static void remove_leftovers(void) {
    sweep_segments(ctx);
    glob_t drafts;
    if (glob(".tenlane-*.tmp", 0, NULL, &drafts) == 0) { // NOLINT(concurrency-mt-unsafe): no ~
        complain_unless(run.may_leave_files, "left a temporary file");
        CHECK(unlink(drafts.gl_pathv[0]) == 0);
    }
    globfree(&drafts);
}

static void close_run(void) {
    call.function = "the script";
    arm(&run.plan);
    destroy_all_watched();
    tl_context_destroy(faulty_ctx);
    faulty_ctx = NULL;
    disarm(false);
    drop_kept();
    holdings now = current_holdings();
    complain_unless(now.heap_bytes == run.at_start.heap_bytes, "leaked memory");
    complain_unless(now.mapped_bytes == run.at_start.mapped_bytes, "leaked a mapping");
    complain_unless(now.threads == run.at_start.threads, "leaked a thread");
    complain_unless(now.descriptors == run.at_start.descriptors, "leaked a descriptor");
    complain_unless(run.may_leave_files || count_files(SEGMENTS) == 0, "left a segment");
    remove_leftovers();
    complain_unless(count_files(SEGMENTS) == 0, "left a segment that no sweep removes");
}

static void finish_run(void) {
    close_run();
    if (script.stage == RECORDING) {
        memcpy(script.record->call_counts, run.plan.call_counts, sizeof run.plan.call_counts);
    }
    complain_unless(script.stage != INJECTING || run.plan.injected > 0, "never met its fault");
}

/* Moves on to the next stage, point, fault or variant. Gives false after the last. */
static bool advance(void) {
    if (script.stage < RECORDING) {
        script.stage++;
        return true;
    }
    bool first = script.stage == RECORDING;
    script.stage = INJECTING;
    run.plan.skipped = first ? 0 : run.plan.skipped + 1;
    for (size_t row = first ? 0 : (size_t)(run.plan.fault - faults); row < fault_count; row++) {
        if (run.plan.skipped < script.record->call_counts[row]) {
            run.plan.fault = &faults[row];
            return true;
        }
        run.plan.skipped = 0;
    }
    run.plan.fault = NULL;
    script.stage = MEASURING;
    return ++script.variant < variants + COUNT_OF(variants);
}

void begin_script(const char *file, int line, bool forked) {
    if (script.record == NULL) {
        script.record = memory_shared_with_children(sizeof *script.record);
    }
    *script.record = (record){0};
    script.file = file;
    script.line = line;
    script.forked = forked;
    script.variant = variants;
    script.stage = NOT_BEGUN;
}

bool next_run(void) {
    if (script.stage != NOT_BEGUN) {
        finish_run();
        if (script.forked) {
            _exit(0);
        }
    }
    while (advance()) {
        open_run();
        pid_t child = script.forked ? fork() : 0;
        if (child == 0) {
            run.at_start.threads += script.forked ? script.variant->threads - 1 : 0;
            return true;
        }
        call.function = "the child";
        complain_unless(child > 0 && finish_child(child) == 0, "failed");
        close_run();
    }
    cr_expect_null(script.record->last_complaint, "the script at %s:%d", script.file, script.line);
    return false;
}

void begin_call(const char *function) {
    call.function = function;
    report = (tl_error){0};
    if (!run.plan.over) {
        call.holdings = current_holdings();
        call.live = live_counts(tl_context_runtime(faulty_ctx));
        call.files = count_all_files();
    }
    note_before_call();
    arm(&run.plan);
    paint_stack();
}

static void judge_failure(tl_status status) {
    const fault *planned = run.plan.fault;
    bool reported = report.status != TL_OK;
    complain_unless(status == planned->status, tl_status_name(status));
    complain_unless(strstr(reported ? report.message : tl_context_error(faulty_ctx), ": ") != NULL,
                    "gave no message");
    int os_error = reported ? report.os_error : tl_context_os_error(faulty_ctx);
    complain_unless(os_error == planned->error || (os_error == 0 && run.plan.allocator_refused),
                    "gave another errno");
    /* This destroys the tracked handles that were made as the call's arguments. */
    const char *change = note_failure();
    holdings now = current_holdings();
    tl_live_counts live = live_counts(tl_context_runtime(faulty_ctx));
    complain_unless(now.threads == call.holdings.threads, "kept a thread");
    /* On NFS a handle keeps a descriptor open for its liveness lock. */
    int64_t kept = now.descriptors - call.holdings.descriptors;
    complain_unless(kept == 0 || (kept == 1 && run.plan.like_nfs), "kept a descriptor");
    /* A tape holds the gradients that it has so far, until the script's end looks for leaks. */
    bool in_tape = strcmp(call.function, "tl_tape_backward") == 0;
    complain_unless(live.contexts == call.live.contexts &&
                        (live.tensors == call.live.tensors || in_tape) &&
                        live.objects == call.live.objects,
                    "kept or destroyed a handle");
    /* Where unlink fails, the temporary files that probe a file system stay until a sweep. */
    complain_unless(count_all_files() <= call.files || (run.may_leave_files && run.plan.like_nfs),
                    "left a file");
    complain_unless(change == NULL, change);
}

bool end_call(tl_status status) {
    complain_unless(stack_used() <= MOST_STACK, "took too much stack");
    bool met_the_fault = run.plan.injected > 0 && !run.plan.over;
    disarm(true);
    if (status != TL_OK) {
        script.record->last_complaint = met_the_fault ? script.record->last_complaint : NULL;
        complain_unless(met_the_fault, "failed with no fault injected");
        CHECK(met_the_fault);
        judge_failure(status);
        return false;
    }
    CHECK(run.calls < MOST_CALLS);
    uint64_t digest = note_success(), *recorded = &script.record->digests[run.calls++];
    *recorded = script.stage == INJECTING ? *recorded : digest;
    complain_unless(digest == *recorded, "came out otherwise than with no fault");
    complain_unless(tl_context_error(faulty_ctx)[0] == '\0', "succeeded and left a message");
    return true;
}

void drop_handle(const void *handle) {
    arm(&run.plan);
    destroy_watched(handle);
    disarm(false);
}
