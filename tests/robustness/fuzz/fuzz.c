/* The process's folder, contexts, and the checks that follow every call. */
#include "robustness/fuzz/fuzz.h"

#include "core/context.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

// NOLINTBEGIN(concurrency-mt-unsafe): only the main thread comes here

char unset;
static char folder[512];

void broken(const char *promise, const char *detail, const char *file, int line) {
    fprintf(stderr, "%s:%d: BROKEN: %s %s\n", file, line, promise, detail);
    abort();
}

static void give_up(int signal_number) {
    (void)signal_number;
    abort();
}

/* libFuzzer's limits use wall-clock time, which means little on a busy machine, so these use CPU
 * time. SIGUSR1 makes it exit cleanly. */
int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
    REQUIRE(signal(SIGVTALRM, give_up) != SIG_ERR);
    const char *seconds = getenv("CPU_SECONDS");
    if (seconds != NULL) {
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
        struct itimerspec limit = {.it_value.tv_sec = strtol(seconds, NULL, 10)};
        timer_t timer;
        REQUIRE(limit.it_value.tv_sec > 0);
        REQUIRE(timer_create(CLOCK_PROCESS_CPUTIME_ID, &event, &timer) == 0);
        REQUIRE(timer_settime(timer, 0, &limit, NULL) == 0);
    }
    return 0;
}

static int remove_one(const char *name, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(name);
}

static void remove_folder(void) {
    nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

path path_of(const char *name) {
    if (folder[0] == '\0') {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/tenlane-fuzz-XXXXXX", parent != NULL ? parent : "/tmp");
        REQUIRE(mkdtemp(folder) != NULL && atexit(remove_folder) == 0);
    }
    path joined;
    snprintf(joined.text, sizeof joined.text, "%s/%s", folder, name);
    return joined;
}

void write_file(const char *name, const void *data, size_t bytes) {
    int file = open(path_of(name).text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    REQUIRE(file >= 0 && write(file, data, bytes) == (ssize_t)bytes && close(file) == 0);
}

void remove_files(void) {
    DIR *listing = opendir(path_of("").text);
    REQUIRE(listing != NULL);
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;) {
        REQUIRE(entry->d_type == DT_DIR || unlinkat(dirfd(listing), entry->d_name, 0) == 0);
    }
    closedir(listing);
}

// NOLINTEND(concurrency-mt-unsafe)

static uint8_t junk;

static void *allocate(void *user, size_t size, size_t alignment) {
    (void)user;
    void *block;
    return posix_memalign(&block, alignment, size) == 0 ? memset(block, junk, size) : NULL;
}

static void deallocate(void *user, void *memory, size_t size, size_t alignment) {
    (void)user, (void)size, (void)alignment;
    free(memory);
}

/* Counts among the first 64 descriptors. poll reports POLLNVAL for a closed one. */
static int closed_descriptors(void) {
    struct pollfd all[64];
    for (int descriptor = 0; descriptor < 64; descriptor++) {
        all[descriptor] = (struct pollfd){.fd = descriptor};
    }
    int closed = 0;
    REQUIRE(TEMP_FAILURE_RETRY(poll(all, COUNT_OF(all), 0)) >= 0);
    for (size_t index = 0; index < COUNT_OF(all); index++) {
        closed += all[index].revents == POLLNVAL;
    }
    return closed;
}

static int closed_before;

tl_context *open_context(context_settings options) {
    REQUIRE(setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = 20}, NULL) == 0);
    junk = options.junk;
    path directory = path_of("");
    closed_before = closed_descriptors();
    tl_runtime_options runtime_options = {.size = sizeof runtime_options,
                                          .allocate = allocate,
                                          .deallocate = deallocate,
                                          .memory_limit = options.memory_limit,
                                          .max_isa = options.isa,
                                          .flags = options.flags,
                                          .shared_directory = directory.text};
    tl_context_options context_options = {.size = sizeof context_options,
                                          .threads = options.threads,
                                          .flags = TL_CONTEXT_SEEDED | TL_CONTEXT_NO_CACHE};
    tl_runtime *runtime;
    tl_context *ctx;
    REQUIRE(tl_runtime_create(&runtime_options, NULL, &runtime) == TL_OK);
    REQUIRE(tl_context_create(runtime, &context_options, NULL, &ctx) == TL_OK);
    ctx->grain = (tl_grain){.cycles = 1}; /* so that even the smallest job is split */
    return ctx;
}

tl_context *open_plain_context(void) {
    return open_context((context_settings){.isa = TL_ISA_PORTABLE, .memory_limit = 16 << 20});
}

void close_context(tl_context *ctx) {
    tl_runtime *runtime = tl_context_runtime(ctx);
    tl_context_destroy(ctx);
    tl_live_counts live = {.size = sizeof live};
    REQUIRE(tl_runtime_live_counts(runtime, &live) == TL_OK);
    REQUIRE(live.contexts == 0 && live.tensors == 0 && live.objects == 0 && live.bytes == 0);
    tl_runtime_destroy(runtime);
    REQUIRE(closed_descriptors() == closed_before);
}

/* By the table of well-formed sequences in chapter 3 of the Unicode standard. */
bool is_utf8(const char *text) {
    for (const unsigned char *at = (const unsigned char *)text; *at != 0;) {
        unsigned lead = *at++;
        if ((lead >= 0x80 && lead < 0xc2) || lead > 0xf4) {
            return false;
        }
        unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
        unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
        for (int rest = (lead >= 0xc2) + (lead >= 0xe0) + (lead >= 0xf0); rest > 0; rest--, at++) {
            if (*at < low || *at > high) {
                return false;
            }
            low = 0x80, high = 0xbf;
        }
    }
    return true;
}

tl_status checked(const tl_context *ctx, tl_status status) {
    const char *message = tl_context_error(ctx);
    REQUIRE(strcmp(tl_status_name(status), "unknown") != 0);
    if (status == TL_OK) {
        REQUIRE(message[0] == '\0' && tl_context_os_error(ctx) == 0);
        return status;
    }
    const char *cause = strstr(message, ": ");
    REQUIRE(cause != NULL && cause != message && cause[2] != '\0');
    REQUIRE(ctx->error.status == status && is_utf8(message));
    for (const char *at = message; *at != '\0'; at++) {
        REQUIRE((unsigned char)*at >= ' ' && *at != 0x7f);
    }
    return status;
}

void check_out(tl_status status, const void *out) {
    void *handle;
    memcpy(&handle, out, sizeof handle);
    REQUIRE(handle != UNSET && (handle != NULL) == (status == TL_OK));
}

tl_status checked_out(const tl_context *ctx, tl_status status, const void *out) {
    check_out(status, out);
    return checked(ctx, status);
}

const char *last_call(const tl_context *ctx) {
    return ctx->error.message[0] != '\0' || ctx->frame->operation == NULL ? ctx->error.message
                                                                          : ctx->frame->operation;
}

bool refused_as_packed(const tl_context *ctx) {
    return strstr(tl_context_error(ctx), "is a packed layer") != NULL;
}
