/* Files, segments and packed layers whose headers claim terabytes. Each is refused with no more
 * asked of the allocator than it takes to read the header. */
#include "os/allocator.h"
#include "shm/segment/format.h"
#include "support/scratch_shm.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { ENOUGH_FOR_A_HEADER = 16 << 10 };

static tl_context *counted;
static size_t asked;

static void *count_and_allocate(void *user, size_t size, size_t alignment) {
    asked += size;
    return tl_os_allocate(user, size, alignment);
}

static void start_counting(void) {
    tl_runtime_options hooks = {.size = sizeof hooks,
                                .allocate = count_and_allocate,
                                .deallocate = tl_os_deallocate,
                                .shared_directory = SEGMENTS,
                                .shared_namespace = tl_runtime_shared_namespace(runtime)};
    tl_context_options uncached = {.size = sizeof uncached, .flags = TL_CONTEXT_NO_CACHE};
    tl_runtime *own;
    assert_ok(tl_runtime_create(&hooks, NULL, &own));
    assert_ok(tl_context_create(own, &uncached, NULL, &counted));
    tl_runtime_destroy(own);
}

#define assert_costs_nothing(call, status)   \
    do {                                     \
        asked = 0;                           \
        CHECK_STATUS(counted, call, status); \
        CHECK(asked < ENOUGH_FOR_A_HEADER);  \
    } while (0)

#define TERABYTES "{'x':{'dtype':'F32','shape':[1000000,1000000],'data_offsets':[0,4000000000000]}}"

SHM_TEST(claims, of_a_file_are_refused_at_no_cost) {
    write_file("header", BYTES("\0\0\0\0\0\1\0\0{}"));
    write_file("endless header", BYTES("\xff\xff\xff\xff\xff\xff\xff\xff{}"));
    write_file("allowed header", BYTES("\0\0\0\5\0\0\0\0{}"));
    write_safetensors("data", TERABYTES, BYTES("abcd"));
    write_safetensors("shape", "{'x':{'dtype':'U8','shape':[1000000000000],'data_offsets':[0,1]}}",
                      BYTES("a"));
    write_json("index", "{'metadata':{'total_size':4000000000000},'weight_map':{'x':'data'}}");
    write_file("header.npy", BYTES("\x93NUMPY\2\0\xff\xff\xff\xff{"));
    write_file("allowed header.npy", BYTES("\x93NUMPY\2\0\0\0\0\5{"));
    write_file("data.npy", BYTES("\x93NUMPY\1\0\x3d\0"
                                 "{'descr':'<f4','fortran_order':False,'shape':(999999999999,)}"));
    const struct {
        const char *path, *text;
        tl_status status;
    } files[] = {
        {"header", "1099511627776 bytes, and TL_MAX_HEADER_BYTES", TL_ERR_LIMIT},
        {"endless header", "TL_MAX_HEADER_BYTES", TL_ERR_LIMIT},
        {"allowed header", "cut off", TL_ERR_FORMAT},
        {"data", "needs at least 4000000000", TL_ERR_FORMAT},
        {"shape", "which is not 1 bytes", TL_ERR_FORMAT},
        {"index", "needs at least 4000000000", TL_ERR_FORMAT},
        {"header.npy", "TL_MAX_HEADER_BYTES", TL_ERR_LIMIT},
        {"allowed header.npy", "cut off", TL_ERR_FORMAT},
        {"data.npy", "needs at least 4000000000", TL_ERR_FORMAT},
    };
    start_counting();
    for (size_t index = 0; index < 2 * COUNT_OF(files); index++) {
        const char *path = files[index / 2].path;
        tl_load_options options = {sizeof options, index % 2 ? TL_LOAD_MAP : 0};
        tl_bundle *bundle;
        assert_costs_nothing(strstr(path, ".npy")
                                 ? tl_npy_load(counted, path, &options, slot())
                                 : tl_bundle_load(counted, path, &options, &bundle),
                             files[index / 2].status);
        const char *message = tl_context_error(counted);
        cr_assert_not_null(strstr(message, files[index / 2].text), "%s", message);
    }
    tl_context_destroy(counted);
}

/* Each segment is named after its kind. */
static tl_status open_kind(tl_segment_kind kind) {
    const char *name = tl_segment_kind_name(kind);
    switch (kind) {
    case TL_SEGMENT_TENSOR:
        return tl_shared_open(counted, name, NULL, &(tl_tensor *){0});
    case TL_SEGMENT_BUNDLE:
        return tl_bundle_open(counted, name, NULL, &(tl_bundle *){0});
    case TL_SEGMENT_MUTEX:
        return tl_mutex_open(counted, name, NULL, &(tl_mutex *){0});
    case TL_SEGMENT_SEMAPHORE:
        return tl_semaphore_open(counted, name, NULL, &(tl_semaphore *){0});
    case TL_SEGMENT_BARRIER:
        return tl_barrier_open(counted, name, NULL, &(tl_barrier *){0});
    case TL_SEGMENT_QUEUE:
        return tl_queue_open(counted, name, NULL, &(tl_queue *){0});
    case TL_SEGMENT_LOADER:
        return tl_worker_open(counted, name, NULL, &(tl_worker *){0});
    default:
        return tl_board_open(counted, name, NULL, &(tl_board *){0});
    }
}

static void make_every_kind_and_park(void *unused) {
    (void)unused;
    const tl_field field = {"x", TL_U8, 1, {1}};
    tl_loader_options options = {.size = sizeof options, .workers = 1};
    tl_bundle *bundle = new_bundle();
    CHECK_OK(ctx, tl_bundle_add(ctx, bundle, "x", new_counters(ctx, "tensor", 1)));
    CHECK_OK(ctx, tl_bundle_share(ctx, "bundle", bundle, NULL, &(tl_bundle *){0}));
    CHECK_OK(ctx, tl_mutex_create(ctx, "mutex", NULL, &(tl_mutex *){0}));
    CHECK_OK(ctx, tl_semaphore_create(ctx, "semaphore", 1, 1, NULL, &(tl_semaphore *){0}));
    CHECK_OK(ctx, tl_barrier_create(ctx, "barrier", 1, NULL, &(tl_barrier *){0}));
    CHECK_OK(ctx, tl_queue_create(ctx, "queue", &field, 1, 1, NULL, &(tl_queue *){0}));
    CHECK_OK(ctx, tl_loader_create(ctx, "loader", &field, 1, 1, 1, &options, &(tl_loader *){0}));
    CHECK_OK(ctx, tl_board_create(ctx, "board", bundle, 1, 1, NULL, &(tl_board *){0}));
    park();
}

SHM_TEST(claims, of_a_segment_are_refused_at_no_cost) {
    enum {
        NO_FIELDS = 1 << TL_SEGMENT_MUTEX | 1 << TL_SEGMENT_SEMAPHORE | 1 << TL_SEGMENT_BARRIER
    };
    enum { NO_CAPACITY = 1 << TL_SEGMENT_TENSOR | 1 << TL_SEGMENT_BUNDLE | 1 << TL_SEGMENT_MUTEX };
    const struct {
        off_t offset;
        size_t bytes;
        uint64_t value;
        unsigned not_for; /* a set of kinds */
    } claims[] = {
        {offsetof(tl_header, field_count), 4, UINT32_MAX, 0},
        {offsetof(tl_header, field_count), 4, 1 << 20, 0},
        {offsetof(tl_header, metadata_count), 4, UINT32_MAX, 0},
        {offsetof(tl_header, text_bytes), 8, UINT64_C(1) << 42, 0},
        {offsetof(tl_header, text_bytes), 8, 1 << 29, 0},
        {offsetof(tl_header, capacity), 4, UINT32_MAX, NO_CAPACITY},
        {offsetof(tl_header, extent), 4, UINT32_MAX, (1 << TL_SEGMENT_LOADER) - 1},
        {sizeof(tl_header) + offsetof(tl_stored_field, shape), 8, UINT64_C(1) << 42, NO_FIELDS},
    };
    pid_t holder = parked_child(make_every_kind_and_park, NULL);
    start_counting();
    for (tl_segment_kind kind = TL_SEGMENT_TENSOR; kind <= TL_SEGMENT_BOARD; kind++) {
        const char *name = tl_segment_kind_name(kind);
        int file = open(segment_path(ctx, name), O_RDWR);
        char sound[1024];
        cr_assert_eq(read(file, sound, sizeof sound), sizeof sound);
        for (size_t index = 0; index < COUNT_OF(claims); index++) {
            if (!(claims[index].not_for & 1U << kind)) {
                CHECK(pwrite(file, &claims[index].value, claims[index].bytes,
                             claims[index].offset) > 0);
                assert_costs_nothing(open_kind(kind), TL_ERR_FORMAT);
                tl_listing *listing;
                assert_costs_nothing(tl_shared_inspect(counted, name, &listing), TL_OK);
                tl_listing_destroy(listing);
                CHECK(pwrite(file, sound, sizeof sound, 0) > 0);
            }
        }
        close(file);
        assert_ok(tl_shared_unlink(ctx, name));
    }
    tl_context_destroy(counted);
    kill_child(holder);
}

SHM_TEST(claims, of_a_packed_layer_are_refused_at_no_cost) {
    enum { FIRST_SIZE = 64 }; /* the offset of the number of inputs */
    tl_linear *layer;
    assert_ok(tl_linear_create(ctx, zeros(TL_F32, SHAPE(2, 3)), NULL, NULL, &layer));
    tl_tensor *packed = RESULT(tl_contiguous, RESULT(tl_linear_packed, layer));
    tl_linear_destroy(layer);
    uint64_t *sizes = element_address(packed, FIRST_SIZE);
    cr_assert(sizes[0] == 3 && sizes[1] == 2);
    sizes[0] = sizes[1] = 1000000;
    start_counting();
    assert_costs_nothing(tl_linear_from_packed(counted, packed, &layer), TL_ERR_FORMAT);
    tl_context_destroy(counted);
}
