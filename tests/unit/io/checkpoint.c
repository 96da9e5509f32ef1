/* Checkpoints: what the file holds, what a restore refuses, and that a refusal changes nothing. */
#include "core/state.h"
#include "support/files.h"
#include "support/steps.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>

enum { WEIGHT, MOMENT, GENERATOR, LOADER, STEP, BEST, WORKERS, ENTRY_COUNT };

typedef struct run {
    int64_t step;
    double best;
    tl_loader_position position;
    tl_checkpoint_entry entries[ENTRY_COUNT + 1];
} run;

/* A state that follows from `number`. It reseeds the fixture's context. */
static run *new_run(uint64_t number) {
    run *made = guarded_memory(sizeof *made);
    assert_ok(tl_context_set_generator(ctx, &(tl_generator_state){number, ~number, 3 * number}));
    *made =
        (run){-(int64_t)number,
              1.0 / (double)number,
              {sizeof made->position, .epoch = number, .batch = 2 * number, .seed = 4, .rank = 9},
              {{"weight", .tensor = scrambled(random_tensor(TL_F32, SHAPE(3, 5), number), number)},
               {"moment", .tensor = random_tensor(TL_BF16, SHAPE(4), number)},
               {"generator", .generator = ctx},
               {"loader", .position = &made->position},
               {"step", .integer = &made->step},
               {"best", .real = &made->best},
               {"workers", .setting = "2"}}};
    return made;
}

static void assert_run_is(const run *found, uint64_t number) {
    tl_generator_state state;
    assert_ok(tl_context_generator(ctx, &state));
    cr_assert(state.seed == number && state.stream == ~number && state.counter == 3 * number);
    cr_assert(found->step == -(int64_t)number && found->best == 1.0 / (double)number);
    cr_assert(found->position.epoch == number && found->position.batch == 2 * number);
    assert_same_bits(found->entries[WEIGHT].tensor, random_tensor(TL_F32, SHAPE(3, 5), number));
    assert_same_bits(found->entries[MOMENT].tensor, random_tensor(TL_BF16, SHAPE(4), number));
}

static void save_run(uint64_t number) {
    assert_ok(tl_checkpoint_save(ctx, new_run(number)->entries, ENTRY_COUNT, "f", NULL));
}

FILE_TEST(checkpoint, is_a_safetensors_file_with_a_mark) {
    assert_ok(tl_context_set_generator(ctx, &(tl_generator_state){1, UINT64_MAX, 3}));
    const tl_checkpoint_entry entries[] = {{"w", .tensor = tensor_of(TL_U8, SCALAR, VALUES(7))},
                                           {"g", .generator = ctx},
                                           {"n", .integer = &(int64_t){-2}},
                                           {"x", .real = &(double){2}},
                                           {"k", .setting = "v"}};
    assert_ok(tl_checkpoint_save(ctx, entries, COUNT_OF(entries), "f", NULL));
    static const char header[] =
        "{\"__metadata__\":{\"tenlane.checkpoint\":\"1\",\"k\":\"v\"},"
        "\"w\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[40,41]},"
        "\"g\":{\"dtype\":\"I64\",\"shape\":[3],\"data_offsets\":[0,24]},"
        "\"n\":{\"dtype\":\"I64\",\"shape\":[],\"data_offsets\":[24,32]},"
        "\"x\":{\"dtype\":\"F64\",\"shape\":[],\"data_offsets\":[32,40]}} ";
    const int64_t data[] = {1, -1, 3, -2, INT64_C(0x4000000000000000), 7};
    size_t bytes;
    const char *file = read_file("f", &bytes);
    cr_assert_arr_eq(file + sizeof(uint64_t), header, strlen(header));
    cr_assert_arr_eq(file + bytes - 41, data, 41);
}

FILE_TEST(checkpoint, restores_every_kind_of_entry_under_other_strides) {
    save_run(5);
    run *resumed = new_run(6);
    assert_ok(tl_checkpoint_restore(ctx, resumed->entries, ENTRY_COUNT, "f"));
    assert_run_is(resumed, 5);
    assert_ok(tl_checkpoint_save(ctx, resumed->entries, ENTRY_COUNT, "again", NULL));
    size_t bytes, again_bytes;
    const char *file = read_file("f", &bytes), *again = read_file("again", &again_bytes);
    cr_assert(bytes == again_bytes && memcmp(file, again, bytes) == 0);

    tl_bundle *saved;
    assert_ok(tl_checkpoint_load(ctx, "f", &saved));
    const tl_bundle *sources[] = {saved, loaded_bundle("f", TL_LOAD_MAP),
                                  loaded_bundle("f", TL_LOAD_LAZY)};
    for (size_t index = 0; index < COUNT_OF(sources); index++) {
        resumed = new_run(7);
        assert_ok(tl_checkpoint_apply(ctx, resumed->entries, ENTRY_COUNT, sources[index]));
        assert_run_is(resumed, 5);
    }
    tl_bundle_destroy(saved);
}

FILE_TEST(checkpoint, may_be_empty) {
    assert_ok(tl_checkpoint_save(ctx, NULL, 0, "f", NULL));
    assert_ok(tl_checkpoint_restore(ctx, NULL, 0, "f"));
}

/* Restoring "f" to a run whose entry `index` is replaced fails, and changes nothing. */
static void assert_mismatch(size_t index, tl_checkpoint_entry entry, size_t count, tl_status status,
                            const char *text) {
    run *other = new_run(2);
    tl_checkpoint_entry entries[ENTRY_COUNT + 1];
    memcpy(entries, other->entries, sizeof entries);
    entries[index] = entry;
    assert_status(tl_checkpoint_restore(ctx, entries, count, "f"), status, text);
    assert_run_is(other, 2);
}

#define ENTRY(...) ((tl_checkpoint_entry){__VA_ARGS__})

FILE_TEST(checkpoint, names_what_differs_and_changes_nothing) {
    save_run(1);
    int64_t number = 0;
    const size_t all = ENTRY_COUNT;
    assert_mismatch(all, ENTRY("epoch", .integer = &number), all + 1, TL_ERR_FORMAT,
                    "\"epoch\" is missing from \"f\"");
    assert_mismatch(all, ENTRY("seed", .setting = "0"), all + 1, TL_ERR_FORMAT,
                    "\"seed\" is missing from \"f\"");
    assert_mismatch(WORKERS, ENTRY("workers", .setting = "3"), all, TL_ERR_ARGUMENT,
                    "\"workers\" is \"2\" in \"f\", but \"3\" in this run");
    assert_mismatch(WORKERS, ENTRY(0), all - 1, TL_ERR_FORMAT,
                    "\"f\" has \"workers\", which this run does not");
    assert_mismatch(BEST, ENTRY("workers", .setting = "2"), all - 1, TL_ERR_FORMAT,
                    "\"f\" has \"best\", which this run does not");
    assert_mismatch(BEST, ENTRY("best", .integer = &number), all, TL_ERR_DTYPE,
                    "\"best\" is f64 [] in \"f\", but i64 [] in this run");
    assert_mismatch(MOMENT, ENTRY("moment", .tensor = zeros(TL_BF16, SHAPE(1, 4))), all,
                    TL_ERR_SHAPE, "\"moment\" is bf16 [4] in \"f\", but bf16 [1, 4] in this run");
    tl_loader_position position = {sizeof position, .seed = 5, .rank = 9};
    assert_mismatch(LOADER, ENTRY("loader", .position = &position), all, TL_ERR_ARGUMENT,
                    "a loader whose seed is 4, and this one's is 5");
    tl_tensor *read_only = RESULT(tl_bundle_get, loaded_bundle("f", 0), "moment");
    assert_mismatch(MOMENT, ENTRY("moment", .tensor = read_only), all, TL_ERR_READ_ONLY,
                    "\"moment\" is read-only");
    cr_assert(number == 0 && position.epoch == 0);
}

static void assert_file_refused(const char *path, tl_status status, const char *text) {
    run *other = new_run(2);
    assert_status(tl_checkpoint_restore(ctx, other->entries, ENTRY_COUNT, path), status, text);
    assert_run_is(other, 2);
    tl_bundle *saved;
    assert_status(tl_checkpoint_load(ctx, path, &saved), status, text);
}

FILE_TEST(checkpoint, refuses_a_file_that_is_cut_off_anywhere) {
    save_run(1);
    size_t bytes;
    const char *file = read_file("f", &bytes);
    for (size_t length = 0; length < bytes; length += length < 16 ? 1 : 7) {
        write_file("cut", file, length);
        assert_file_refused("cut", TL_ERR_FORMAT, length > 8 ? "is cut off" : "\"cut\"");
    }
}

FILE_TEST(checkpoint, refuses_other_files) {
    assert_file_refused("absent", TL_ERR_NOT_FOUND, "\"absent\"");
    assert_file_refused("", TL_ERR_ARGUMENT, "path is empty");
    assert_file_refused(NULL, TL_ERR_ARGUMENT, "path is NULL");
    cr_assert_eq(mkdir("folder", 0700), 0);
    assert_file_refused("folder", TL_ERR_FORMAT, "is a directory");
    write_json("index", "{'weight_map':{'a':'absent'}}");
    assert_file_refused("index", TL_ERR_FORMAT, "not a safetensors file");
    write_safetensors("later", "{'__metadata__':{'tenlane.checkpoint':'2'}}", BYTES(""));
    assert_file_refused("later", TL_ERR_VERSION, "version \"2\"");

    write_safetensors("weights", "{'a':{'dtype':'U8','shape':[],'data_offsets':[0,1]}}",
                      BYTES("a"));
    assert_file_refused("weights", TL_ERR_FORMAT, "\"weights\" is not a checkpoint");
    assert_status(tl_checkpoint_apply(ctx, NULL, 0, loaded_bundle("weights", 0)), TL_ERR_FORMAT,
                  "the bundle is not a checkpoint");
    assert_status(tl_checkpoint_apply(ctx, NULL, 0, NULL), TL_ERR_ARGUMENT, "saved is NULL");
}

FILE_TEST(checkpoint, reports_a_tensor_that_loading_skips) {
    write_safetensors("f",
                      "{'__metadata__':{'tenlane.checkpoint':'1'},"
                      "'a':{'dtype':'U16','shape':[],'data_offsets':[0,2]}}",
                      BYTES("ab"));
    assert_status(tl_checkpoint_restore(ctx, NULL, 0, "f"), TL_ERR_FORMAT, "has \"a\"");
    assert_status(tl_checkpoint_restore(ctx, &ENTRY("a", .real = &(double){0}), 1, "f"),
                  TL_ERR_DTYPE, "that Tenlane lacks");
}

FILE_TEST(checkpoint, refuses_a_wrong_list_and_keeps_the_old_file) {
    save_run(1);
    double x = NAN;
    const struct {
        tl_checkpoint_entry entry;
        const char *text;
    } cases[] = {
        {{NULL, .real = &x}, "name is NULL"},
        {{"\xff", .real = &x}, "UTF-8"},
        {{"a", .setting = "\xff"}, "UTF-8"},
        {{.name = "a"}, "\"a\" has 0 of"},
        {{"a", .real = &x, .setting = ""}, "\"a\" has 2 of"},
        {{"a", .position = &(tl_loader_position){0}}, "\"a\" is no position"},
        {{"step", .setting = ""}, "two entries are named \"step\""},
        {{"tenlane.checkpoint", .setting = "1"}, "reserved"},
    };
    run *other = new_run(2);
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        other->entries[ENTRY_COUNT] = cases[index].entry;
        assert_status(tl_checkpoint_save(ctx, other->entries, ENTRY_COUNT + 1, "f", NULL),
                      TL_ERR_ARGUMENT, cases[index].text);
    }
    assert_status(tl_checkpoint_save(ctx, NULL, 1, "f", NULL), TL_ERR_ARGUMENT, "entries is NULL");
    assert_status(
        tl_checkpoint_save(ctx, NULL, 0, "f", OPTIONS(tl_save_options, .flags = TL_SAVE_EXCLUSIVE)),
        TL_ERR_EXISTS, "\"f\"");
    assert_ok(tl_checkpoint_restore(ctx, other->entries, ENTRY_COUNT, "f"));
    assert_run_is(other, 1);
}

static void save_inherited_generator(void *entry) {
    CHECK(tl_checkpoint_save(ctx, entry, 1, "child", NULL) == TL_ERR_FORKED);
    CHECK(strstr(tl_context_error(ctx), "seeded before a fork") != NULL);
}

FILE_TEST(checkpoint, holds_the_generators_of_other_contexts) {
    tl_context *other; /* with no seed */
    assert_ok(tl_context_create(runtime, NULL, NULL, &other));
    const tl_checkpoint_entry entries[] = {{"a", .generator = other}, {"b", .generator = other}};
    tl_tensor *first = zeros(TL_F64, SHAPE(9)), *again = zeros_like(first);
    assert_ok(tl_checkpoint_save(ctx, entries, 2, "f", NULL));
    assert_ok(tl_random_normal(other, 0, 1, first));

    atomic_store(&other->busy, true);
    assert_status(tl_checkpoint_restore(ctx, entries, 2, "f"), TL_ERR_BUSY, "context of \"a\"");
    atomic_store(&other->busy, false);
    assert_ok(tl_checkpoint_restore(ctx, entries, 2, "f"));
    assert_ok(tl_random_normal(other, 0, 1, again));
    assert_same_bits(again, first);
    cr_assert_eq(run_child(save_inherited_generator, (void *)entries), 0);
    tl_context_destroy(other);
}

static run *next_run;
static int kept, replaced;

static const char *save_the_old(void) {
    save_run(1);
    cr_assert_eq(count_files("."), 1); /* that save removed what the last victim left */
    next_run = new_run(2);
    return NULL;
}

static void save_the_new(void *unused) {
    (void)unused;
    CHECK(tl_context_set_generator(ctx, &(tl_generator_state){2, ~UINT64_C(2), 6}) == TL_OK);
    begin_steps();
    CHECK(tl_checkpoint_save(ctx, next_run->entries, ENTRY_COUNT, "f", NULL) == TL_OK);
    park();
}

static void kill_and_restore(pid_t victim) {
    kill_child(victim);
    run *resumed = new_run(3);
    assert_ok(tl_checkpoint_restore(ctx, resumed->entries, ENTRY_COUNT, "f"));
    bool is_old = resumed->step == -1;
    assert_run_is(resumed, is_old ? 1 : 2);
    kept += is_old;
    replaced += !is_old;
    drop_kept();
}

FILE_TEST(checkpoint, a_kill_at_any_system_call_leaves_the_old_state_or_the_new_and_no_litter) {
    stop_at_each_step((stepping){save_the_old, save_the_new, kill_and_restore});
    cr_assert(kept > 10 && replaced > 0);
}
