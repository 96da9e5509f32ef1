/* Real exhaustion, with no injection: of space, of inodes, of descriptors and of the file size
 * limit. */
#include "support/mounts.h"
#include "support/scratch_shm.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define FIELDS stamped_fields, STAMPED_FIELDS
#define SAVED SEGMENTS "/saved"

static void run_on_tmpfs(const char *options, child_fn *body) {
    if (!run_on_private_tmpfs(SEGMENTS, options, body)) {
        cr_skip_test("no mount namespace");
    }
}

static bool said(const char *text) {
    return strstr(tl_context_error(ctx), text) != NULL;
}

/* Creating each kind of segment, and saving each kind of file over SAVED, gives `status`. */
static void check_that_nothing_can_be_made(const tl_bundle *bundle, tl_status status) {
    static union {
        tl_tensor *tensor;
        tl_bundle *bundle;
        tl_bundle_builder *builder;
        tl_mutex *mutex;
        tl_semaphore *semaphore;
        tl_barrier *barrier;
        tl_queue *queue;
        tl_loader *loader;
        tl_board *board;
    } out;
    tl_tensor *x = RESULT(tl_bundle_get, bundle, "body");
    tl_loader_options alone = {.size = sizeof alone, .load = load_stamped};
    CHECK_STATUS(ctx, tl_shared_create(ctx, "x", TL_U8, SCALAR, NULL, &out.tensor), status);
    CHECK_STATUS(ctx, tl_shared_create_from(ctx, "x", x, NULL, &out.tensor), status);
    CHECK_STATUS(ctx, tl_bundle_share(ctx, "x", bundle, NULL, &out.bundle), status);
    CHECK_STATUS(ctx, tl_bundle_builder_create(ctx, &out.builder), status);
    CHECK_STATUS(ctx, tl_mutex_create(ctx, "x", NULL, &out.mutex), status);
    CHECK_STATUS(ctx, tl_semaphore_create(ctx, "x", 1, 1, NULL, &out.semaphore), status);
    CHECK_STATUS(ctx, tl_barrier_create(ctx, "x", 1, NULL, &out.barrier), status);
    CHECK_STATUS(ctx, tl_queue_create(ctx, "x", FIELDS, 1, NULL, &out.queue), status);
    CHECK_STATUS(ctx, tl_loader_create(ctx, "x", FIELDS, 1, 1, &alone, &out.loader), status);
    CHECK_STATUS(ctx, tl_board_create(ctx, "x", bundle, 1, 1, NULL, &out.board), status);
    CHECK_STATUS(ctx, tl_bundle_save(ctx, bundle, SAVED, NULL), status);
    CHECK_STATUS(ctx, tl_npy_save(ctx, x, SAVED, NULL), status);
}

/* Fills the file system, whether its blocks or its inodes run out first. */
static void fill_up(void) {
    static const char page[4096];
    for (char path[] = SEGMENTS "/a";; path[sizeof SEGMENTS]++) {
        int file = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
        for (int pages = 0; file >= 0 && pages < 32; pages++) {
            file = write(file, page, sizeof page) < 0 ? -1 : file;
        }
        if (file < 0) {
            CHECK(errno == ENOSPC);
            return;
        }
    }
}

static void work_when_full(void *unused) {
    (void)unused;
    enum { SLOTS = 100, PAST_A_HUGE_PAGE = 300000 };
    tl_queue *queue;
    tl_tensor *untouched = new_counters(ctx, "untouched", PAST_A_HUGE_PAGE);
    CHECK_OK(ctx, tl_queue_create(ctx, "q", FIELDS, SLOTS, NULL, &queue));
    CHECK_OK(ctx, tl_bundle_save(ctx, stamped_bundle(ctx, 1), SAVED, NULL));
    fill_up();
    size_t files = count_files(SEGMENTS);
    check_that_nothing_can_be_made(stamped_bundle(ctx, 2), TL_ERR_NO_SPACE);
    CHECK(count_files(SEGMENTS) == files && stamp_of_bundle(ctx, loaded_bundle(SAVED, 0)) == 1);

    /* A page that had not been preallocated would raise SIGBUS here. */
    stamp_tensor(untouched, 1);
    for (int64_t stamp = 0; stamp < SLOTS; stamp++) {
        CHECK_OK(ctx, send_stamp(ctx, queue, 0, stamp));
    }
    tl_tensor_destroy(untouched);
    stamp_tensor(new_counters(ctx, "next", PAST_A_HUGE_PAGE), 1);
}

SHM_TEST(exhaustion, a_full_tmpfs_refuses_what_is_new_and_spares_what_is_there) {
    run_on_tmpfs("size=4m", work_when_full);
}

SHM_TEST(exhaustion, so_does_a_tmpfs_with_no_inodes_left) {
    run_on_tmpfs("size=4m,nr_inodes=8", work_when_full);
}

static void fill_and_park(void *unused) {
    (void)unused;
    new_counters(context_in(SEGMENTS, "other"), "large", 100000);
    park();
}

static void compete_for_space(void *unused) {
    (void)unused;
    tl_tensor *x;
    CHECK_STATUS(ctx, tl_shared_create(ctx, "x", TL_U8, SHAPE(2 << 20), NULL, &x), TL_ERR_NO_SPACE);
    CHECK(said("needs 2101248 bytes, and ") && said("/segments\" has 1048576 free"));
    CHECK(count_files(SEGMENTS) == 0);

    pid_t holder = fork_child(fill_and_park, NULL);
    CHECK(await_parked(holder));
    CHECK_STATUS(ctx, tl_shared_create(ctx, "x", TL_I64, SHAPE(100000), NULL, &x), TL_ERR_NO_SPACE);
    kill_child(holder);
    stamp_tensor(new_counters(ctx, "x", 100000), 1);
    CHECK(count_files(SEGMENTS) == 1);
}

SHM_TEST(exhaustion, a_full_tmpfs_is_swept_before_it_is_an_error) {
    run_on_tmpfs("size=1m", compete_for_space);
}

/* Small tensors cross the boundaries where a huge page is taken ahead. */
static void build_until_full(void *unused) {
    (void)unused;
    enum { ELEMENTS = 1 << 15, FITTING = 19, LEFT = (1 << 18) - 4096 };
    tl_bundle_builder *builder;
    tl_bundle *shared;
    tl_tensor *x = zeros(TL_I64, SHAPE(ELEMENTS)), *copy;
    stamp_tensor(x, 7);
    CHECK_OK(ctx, tl_bundle_builder_create(ctx, &builder));
    CHECK_STATUS(ctx, tl_bundle_builder_add(ctx, builder, "x", zeros(TL_U8, SHAPE(8 << 20)), NULL),
                 TL_ERR_NO_SPACE);
    CHECK(said("\"x\" needs 8388608 bytes after the bundle's first 4096") && said("5238784 free"));
    for (char name[] = "a"; name[0] < 'a' + FITTING; name[0]++) {
        CHECK_OK(ctx, tl_bundle_builder_add(ctx, builder, name, x, NULL));
    }
    /* A strided tensor is written through a mapping, where a missing page would raise SIGBUS. */
    tl_tensor *strided = RESULT(tl_tensor_broadcast, zeros(TL_I64, SCALAR), SHAPE(ELEMENTS));
    CHECK_STATUS(ctx, tl_bundle_builder_add(ctx, builder, "x", strided, &copy), TL_ERR_NO_SPACE);
    CHECK_STATUS(ctx, tl_bundle_builder_add(ctx, builder, "x", x, &copy), TL_ERR_NO_SPACE);
    tl_tensor *rest = new_counters(ctx, "rest", (LEFT - 4096) / 8);
    CHECK_STATUS(ctx, tl_bundle_builder_publish(ctx, builder, "b", NULL, &shared), TL_ERR_NO_SPACE);
    tl_tensor_destroy(rest);
    CHECK_OK(ctx, tl_bundle_builder_publish(ctx, builder, "b", NULL, &shared));
    CHECK(tl_bundle_count(shared) == FITTING &&
          stamp_of_tensor(RESULT(tl_bundle_get, shared, "s")) == 7);
}

SHM_TEST(exhaustion, a_builder_that_runs_out_of_space_gives_it_back_and_goes_on) {
    run_on_tmpfs("size=5m", build_until_full);
}

static void set_limit(int resource, rlim_t value) {
    struct rlimit limit;
    CHECK(getrlimit(resource, &limit) == 0);
    limit.rlim_cur = value;
    CHECK(setrlimit(resource, &limit) == 0);
}

static void meet_the_file_size_limit(void *unused) {
    (void)unused;
    enum { NPY_HEADER = 128, SEGMENT_HEADER = 4096, LIMIT = 1 << 16 };
    tl_tensor *x;
    CHECK(signal(SIGXFSZ, SIG_DFL) != SIG_ERR);
    set_limit(RLIMIT_FSIZE, LIMIT);
    CHECK_OK(ctx, tl_npy_save(ctx, zeros(TL_U8, SHAPE(LIMIT - NPY_HEADER)), "f", NULL));
    CHECK_STATUS(ctx, tl_npy_save(ctx, zeros(TL_U8, SHAPE(LIMIT - NPY_HEADER + 1)), "f", NULL),
                 TL_ERR_LIMIT);
    CHECK(said("65537 bytes") && said("ulimit -f") && tl_context_os_error(ctx) == EFBIG);
    CHECK(tl_tensor_count(RESULT(tl_npy_load, "f", NULL)) == LIMIT - NPY_HEADER);
    tl_tensor_destroy(new_counters(ctx, "x", (LIMIT - SEGMENT_HEADER) / 8));
    CHECK_STATUS(ctx,
                 tl_shared_create(ctx, "x", TL_U8, SHAPE(LIMIT - SEGMENT_HEADER + 1), NULL, &x),
                 TL_ERR_LIMIT);
    CHECK(said("65600 bytes") && said("ulimit -f"));
    set_limit(RLIMIT_FSIZE, 0);
    check_that_nothing_can_be_made(stamped_bundle(ctx, 1), TL_ERR_LIMIT);
}

SHM_TEST(exhaustion, the_file_size_limit_is_an_error_and_no_signal) {
    cr_assert_eq(run_child(meet_the_file_size_limit, NULL), 0);
}

static void run_out_of_descriptors(void *unused) {
    (void)unused;
    tl_loader *loader;
    tl_worker *worker;
    tl_loader_options options = {.size = sizeof options, .workers = 1};
    CHECK_OK(ctx, tl_loader_create(ctx, "l", FIELDS, 1, 1, &options, &loader));
    CHECK_OK(ctx, tl_worker_open(ctx, "l", NULL, &worker));
    set_limit(RLIMIT_NOFILE, 0);
    check_that_nothing_can_be_made(stamped_bundle(ctx, 1), TL_ERR_LIMIT);
    CHECK(said("ulimit -n"));
    tl_loader_destroy(loader); /* frees the name, though the worker holds the segment */
}

SHM_TEST(exhaustion, no_descriptor_is_an_error_and_a_loader_still_frees_its_name) {
    cr_assert_eq(run_child(run_out_of_descriptors, NULL), 0);
}
