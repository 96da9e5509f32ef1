/* Timing a model's runs, and then profiling more of them, because profiling takes time too. */
#include "tool/model/bench.h"

#include "core/text.h"
#include "os/clock.h"
#include "tool/print.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_RUNS = 3, MAX_RUNS = 100000, MAX_OPERATORS = 512, SHOWN_NODES = 20 };

static int compare_times(const void *first, const void *second) {
    uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

/* The longest comes first. */
static int compare_entries(const void *first, const void *second) {
    const tl_node_profile_entry *a = first, *b = second;
    return compare_times(&b->nanoseconds, &a->nanoseconds);
}

static double milliseconds(uint64_t nanoseconds) {
    return (double)nanoseconds * 1e-6;
}

/* Gives the sorted times of as many runs as fit. */
static int time_runs(session *call, double seconds, uint64_t *times, size_t *count) {
    double spent = 0;
    for (*count = 0; *count < MIN_RUNS || (*count < MAX_RUNS && spent < seconds); ++*count) {
        uint64_t start = tl_os_now_ns();
        int outcome = run_model(call);
        if (outcome != 0) {
            return outcome;
        }
        times[*count] = tl_os_now_ns() - start;
        spent += (double)times[*count] * 1e-9;
    }
    qsort(times, *count, sizeof *times, compare_times);
    return 0;
}

static void print_row(const tl_node_profile_entry *entry, size_t runs, uint64_t total_ns) {
    double nanoseconds = (double)entry->nanoseconds;
    printf("%10.3f %5.1f%% %7.0f ", milliseconds(entry->nanoseconds) / (double)runs,
           100 * nanoseconds / (double)total_ns, (double)entry->calls / (double)runs);
    if (entry->flops > 0 && nanoseconds > 0) {
        printf("%8.1f  ", entry->flops / nanoseconds);
    } else {
        printf("%8s  ", "");
    }
    print_escaped(stdout, entry->operator_name);
    if (entry->node != NULL) {
        fputs("  ", stdout);
        print_escaped(stdout, entry->node);
    }
    if (entry->kernel != NULL) {
        printf("  (%s)", entry->kernel);
    }
    puts("");
}

static void print_profile(const tl_context *ctx, size_t runs) {
    static const char columns[] = "\n   MS/RUN   SHARE   CALLS  GFLOP/S  ";
    static tl_node_profile_entry operators[MAX_OPERATORS];
    tl_node_profile_entry node = {.size = sizeof node};
    size_t count = 0;
    uint64_t total_ns = 1;
    for (size_t i = 0; count < MAX_OPERATORS && tl_profile_get_by_node(ctx, i, &node); i++) {
        tl_node_profile_entry *sum = operators;
        while (sum < operators + count && strcmp(sum->operator_name, node.operator_name) != 0) {
            sum++;
        }
        count += sum == operators + count;
        sum->operator_name = node.operator_name;
        sum->calls += node.calls;
        sum->nanoseconds += node.nanoseconds;
        sum->flops += node.flops;
        total_ns += node.nanoseconds;
    }
    qsort(operators, count, sizeof *operators, compare_entries);
    printf("%sOPERATOR\n", columns);
    for (size_t i = 0; i < count; i++) {
        print_row(&operators[i], runs, total_ns);
    }
    printf("%sSLOWEST NODES\n", columns);
    for (size_t i = 0; i < SHOWN_NODES && tl_profile_get_by_node(ctx, i, &node); i++) {
        print_row(&node, runs, total_ns);
    }
}

static void print_inputs(const session *call) {
    for (size_t i = 0; i < call->input_count; i++) {
        const tl_tensor *x = call->inputs[i].tensor;
        if (x != NULL) {
            fputs("input      ", stdout);
            print_escaped(stdout, call->inputs[i].name);
            printf(": %s %s\n", tl_dtype_name(tl_tensor_dtype(x)),
                   tl_shape_text(tl_tensor_shape(x), tl_tensor_rank(x)).text);
        }
    }
}

int bench_model(session *call) {
    static uint64_t times[MAX_RUNS];
    size_t runs;
    int outcome = call->inputs_path != NULL ? read_inputs(call) : make_inputs(call);
    uint64_t start = tl_os_now_ns();
    outcome = outcome != 0 ? outcome : run_model(call);
    uint64_t first_ns = tl_os_now_ns() - start;
    outcome = outcome != 0 ? outcome : time_runs(call, call->seconds, times, &runs);
    if (outcome != 0) {
        return outcome;
    }
    tl_runtime *runtime = tl_context_runtime(call->ctx);
    print_inputs(call);
    printf("threads    %" PRIu32 " (%s)\n", tl_context_threads(call->ctx),
           tl_runtime_kernels(runtime));
    printf("load       %.3f ms\n", milliseconds(call->load_ns));
    printf("first run  %.3f ms\n", milliseconds(first_ns));
    printf("median     %.3f ms of %zu runs, from %.3f to %.3f\n", milliseconds(times[runs / 2]),
           runs, milliseconds(times[0]), milliseconds(times[runs - 1]));
    tl_live_counts live = {.size = sizeof live};
    if (tl_runtime_live_counts(runtime, &live) == TL_OK) {
        printf("peak       %.1f MiB\n", (double)live.peak_bytes / (1 << 20));
    }
    outcome = report(call, tl_profile_start(call->ctx));
    outcome = outcome != 0 ? outcome : time_runs(call, call->seconds / 2, times, &runs);
    if (outcome == 0) {
        print_profile(call->ctx, runs);
    }
    return outcome;
}
