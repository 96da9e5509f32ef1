/* The tenlane-shm command, run as a user would. */
#include "support/command.h"
#include "support/gguf.h"
#include "support/scratch_shm.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define TOOL(...) run_tool((const char *[]){__VA_ARGS__, NULL})
#define IN_TEST "--namespace", "test"

static int run_tool(const char *const *words) {
    const char *arguments[16] = {built_program("tenlane-shm"), "--directory", SEGMENTS};
    for (size_t index = 0; words[index] != NULL; index++) {
        arguments[3 + index] = words[index];
    }
    return run_command(arguments);
}

static void create_and_park(void *unused) {
    (void)unused;
    new_counters(context_in(SEGMENTS, "gone"), "left", 1);
    park();
}

SHM_TEST(tool, ls_shows_every_namespace_and_sweep_removes_only_the_stale) {
    RESULT(tl_shared_create, "live", TL_F32, SHAPE(512, 1024), NULL);
    RESULT(tl_shared_create, "kept", TL_U8, SCALAR, SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT));
    kill_when_parked(create_and_park, NULL);
    cr_assert_eq(TOOL("ls"), 0);
    cr_assert_str_eq(output, "NAMESPACE  NAME  KIND    STATE       SIZE     CONTENTS\n"
                             "gone       left  tensor  stale       4.1 KiB  i64 [1]\n"
                             "test       kept  tensor  persistent  4.1 KiB  u8 []\n"
                             "test       live  tensor  live        2.0 MiB  f32 [512, 1024]\n");
    cr_assert_eq(TOOL("sweep", "--json", IN_TEST), 0);
    cr_assert_str_eq(output, "[]\n");
    cr_assert_eq(TOOL("sweep"), 0);
    assert_output("left");
    cr_assert_eq(count_files(SEGMENTS), 2);
    cr_assert_eq(TOOL("rm", "--json", IN_TEST, "missing", "kept"), 1);
    assert_output("no segment is named \"missing\"");
    assert_output("[\"kept\"]");
    cr_assert_eq(count_files(SEGMENTS), 1);
}

SHM_TEST(tool, ls_says_what_each_kind_holds) {
    tl_bundle *source = stamped_bundle(ctx, 1), *bundle;
    tl_barrier *barrier;
    tl_mutex *mutex;
    tl_semaphore *semaphore;
    assert_ok(tl_bundle_share(ctx, "a", source, NULL, &bundle));
    assert_ok(tl_barrier_create(ctx, "b", 3, NULL, &barrier));
    assert_ok(tl_mutex_create(ctx, "c", NULL, &mutex));
    assert_ok(tl_semaphore_create(ctx, "d", 1, 5, NULL, &semaphore));
    cr_assert_eq(TOOL("ls"), 0);
    assert_output(" tensors\ntest       b ");
    assert_output("  parties 3\ntest       c ");
    assert_output("  -\ntest       d ");
    assert_output("  limit 5\n");
    cr_assert_eq(TOOL("ls", "--json"), 0);
    assert_output("[{\"name\": \"a\", ");
    assert_output("\"tensors\": []},\n {\"name\": \"d\", ");
    assert_output("\"tensors\": []}]\n");
    tl_semaphore_destroy(semaphore);
    tl_mutex_destroy(mutex);
    tl_barrier_destroy(barrier);
    tl_bundle_destroy(bundle);
    tl_bundle_destroy(source);
}

SHM_TEST(tool, ls_gives_the_ranks_of_a_group) {
    tl_group *group;
    assert_ok(tl_group_create(ctx, "trainers", 0, 2, NULL, &group));
    cr_assert_eq(TOOL("ls"), 0);
    assert_output("trainers  group  live   1.0 MiB  ranks 2\n");
    tl_group_destroy(group);
}

SHM_TEST(tool, output_that_cannot_be_written_is_an_error) {
    int full = open("/dev/full", O_WRONLY);
    cr_assert_geq(full, 0);
    const char *arguments[] = {
        built_program("tenlane-shm"), "--directory", SEGMENTS, "ls", "--json", NULL};
    cr_assert_eq(finish_child(spawn_child(arguments, full)), 1);
    close(full);
}

SHM_TEST(tool, names_are_printed_escaped) {
    const char *name = "-\x1b[2J\"\\\n\xc2\x9bé\xe2\x80\xa8";
    tl_queue *queue;
    assert_ok(tl_queue_create(ctx, name, &(tl_field){"\a", TL_F16, 2, {3, 4}}, 1, 5, NULL, &queue));
    cr_assert_eq(TOOL("ls"), 0);
    assert_output("-\\x1b[2J");
    assert_output("5 x 1 tensor\n");
    cr_assert_eq(TOOL(IN_TEST, "show", "--", name), 0);
    assert_output("  \\x07  f16 [3, 4]\n");
    cr_assert(strpbrk(output, "\x1b\a\x9b") == NULL, "%s", output);
    cr_assert_eq(TOOL(IN_TEST, "--json", "show", "--", name), 0);
    assert_output(
        "{\"name\": \"-\\u001b[2J\\\"\\\\\\u000a\\u009bé\\u2028\", \"namespace\": \"test\"");
    assert_output("\"kind\": \"queue\", \"state\": \"live\"");
    assert_output(
        "\"tensors\": [{\"name\": \"\\u0007\", \"dtype\": \"f16\", \"shape\": [3, 4]}]}\n");
    cr_assert_eq(TOOL("\x1b"), 2);
    assert_output("unknown command \\x1b");
    cr_assert_eq(TOOL("--\x1b"), 2);
    assert_output("unknown option --\\x1b");
    tl_queue_destroy(queue);
}

SHM_TEST(tool, load_and_save_go_between_a_file_and_a_persistent_bundle) {
    tl_bundle *bundle = stamped_bundle(ctx, 5), *opened;
    assert_ok(tl_bundle_set_metadata(ctx, bundle, "epoch", "3"));
    assert_ok(tl_bundle_save(ctx, bundle, "in.safetensors", NULL));
    tl_bundle_destroy(bundle);
    cr_assert_eq(TOOL("load", "in.safetensors", "model", "--json", IN_TEST), 0, "%s", output);
    assert_output("\"kind\": \"bundle\", \"state\": \"persistent\"");
    assert_ok(tl_bundle_open(ctx, "model", NULL, &opened));
    cr_assert_eq(stamp_of_bundle(ctx, opened), 5);
    tl_bundle_destroy(opened);
    cr_assert_eq(TOOL("load", "in.safetensors", "model", IN_TEST), 1);
    assert_output("already exists");
    assert_output("--force");
    assert_ok(tl_shared_unlink(ctx, "model"));
    keep(new_counters(ctx, "model", 1));
    cr_assert_eq(TOOL("load", "in.safetensors", "model", "--force", IN_TEST), 0, "%s", output);

    write_file("out.safetensors", BYTES("precious"));
    cr_assert_eq(TOOL("save", "model", "out.safetensors", IN_TEST), 1);
    assert_output("--force");
    cr_assert_eq(TOOL("save", "model", "out.safetensors", "--force", "--json", IN_TEST), 0);
    assert_output("{\"name\": \"model\", ");
    tl_bundle *saved = loaded_bundle("out.safetensors", 0);
    cr_assert_eq(stamp_of_bundle(ctx, saved), 5);
    cr_assert_str_eq(tl_bundle_metadata(saved, "epoch"), "3");
    cr_assert_eq(TOOL("rm", "model", IN_TEST), 0);
}

SHM_TEST(tool, a_writable_bundle_is_loaded_listed_and_saved_as_it_is_now) {
    tl_bundle *bundle = new_bundle();
    assert_ok(tl_bundle_add(ctx, bundle, "x", zeros(TL_I64, SHAPE(3))));
    assert_ok(tl_bundle_set_metadata(ctx, bundle, "epoch", "3"));
    assert_ok(tl_bundle_save(ctx, bundle, "in.safetensors", NULL));
    cr_assert_eq(TOOL("load", "--writable", "in.safetensors", "model", IN_TEST), 0, "%s", output);
    cr_assert_eq(TOOL("ls"), 0);
    assert_output("model  writable-bundle  persistent  4.1 KiB  1 tensor\n");
    cr_assert_eq(TOOL("show", "model", IN_TEST), 0);
    assert_output("  x  i64 [3]\n");

    tl_writable_bundle *opened;
    assert_ok(tl_writable_bundle_open(ctx, "model", NULL, &opened));
    stamp_tensor(RESULT(tl_writable_bundle_get, opened, "x"), 7);
    tl_writable_bundle_destroy(opened);
    cr_assert_eq(TOOL("save", "model", "out.safetensors", IN_TEST), 0, "%s", output);
    tl_bundle *saved = loaded_bundle("out.safetensors", 0);
    assert_values(RESULT(tl_bundle_get, saved, "x"), SHAPE(3), VALUES(7, 7, 7));
    cr_assert_str_eq(tl_bundle_metadata(saved, "epoch"), "3");
    cr_assert_eq(TOOL("save", "--writable", "model", "other.safetensors", IN_TEST), 2);
    assert_output("--writable is not an option of save");
    cr_assert_eq(TOOL("rm", "model", IN_TEST), 0);
}

SHM_TEST(tool, a_gguf_file_loads_and_shows_its_block_formats) {
    gguf_model();
    write_file("in.gguf", GGUF_BYTES);
    cr_assert_eq(TOOL("load", "in.gguf", "model", "--json", IN_TEST), 0, "%s", output);
    assert_output("\"shape\": [2, 3]}");
    assert_output("\"shape\": [2, 34], \"block_format\": \"Q8_0\"}");
    cr_assert_eq(TOOL("show", "model", IN_TEST), 0);
    assert_output("blocks  u8 [2, 34]  Q8_0 blocks\n");
    cr_assert_eq(TOOL("save", "model", "out.safetensors", IN_TEST), 1);
    assert_output("is quantised");
    cr_assert_eq(TOOL("rm", "model", IN_TEST), 0);
}

SHM_TEST(tool, save_takes_a_tensor_or_a_board_and_nothing_else) {
    stamp_tensor(keep(new_counters(ctx, "x", 3)), 4);
    cr_assert_eq(TOOL("save", "x", "x.safetensors", IN_TEST), 0);
    assert_values(RESULT(tl_bundle_get, loaded_bundle("x.safetensors", 0), "x"), SHAPE(3),
                  VALUES(4, 4, 4));
    tl_bundle *first = stamped_bundle(ctx, 1);
    tl_board *board;
    tl_mutex *mutex;
    assert_ok(tl_board_create(ctx, "board", first, 1, 1, NULL, &board));
    assert_ok(publish_stamp(ctx, board, 2, NULL));
    cr_assert_eq(TOOL("save", "board", "board.safetensors", IN_TEST), 0);
    cr_assert_eq(stamp_of_bundle(ctx, loaded_bundle("board.safetensors", 0)), 2);
    assert_ok(tl_mutex_create(ctx, "mutex", NULL, &mutex));
    cr_assert_eq(TOOL("save", "mutex", "mutex.safetensors", IN_TEST), 1);
    assert_output("kind mutex");
    tl_mutex_destroy(mutex);
    tl_board_destroy(board);
    tl_bundle_destroy(first);
}

SHM_TEST(tool, save_leaves_a_stale_segment_where_it_is) {
    kill_when_parked(create_and_park, NULL);
    cr_assert_eq(TOOL("save", "left", "left.safetensors", "--namespace", "gone"), 1);
    assert_output("is stale");
    cr_assert_eq(count_files(SEGMENTS), 1);
    cr_assert_eq(TOOL("sweep"), 0);
}

SHM_TEST(tool, misuse_is_explained) {
    cr_assert_eq(TOOL("--help"), 0);
    assert_output("load FILE NAME");
    cr_assert_eq(TOOL("--version"), 0);
    assert_output(tl_version());
    cr_assert_eq(TOOL("--json"), 2);
    assert_output("a command is missing");
    cr_assert_eq(TOOL("load", "only-one"), 2);
    assert_output("takes FILE NAME");
    cr_assert_eq(TOOL("ls", "--namespace"), 2);
    assert_output("a value must follow --namespace");
    cr_assert_eq(TOOL("ls", "--name", "test"), 2);
    assert_output("unknown option --name");
    cr_assert_eq(TOOL("ls", "--namespace=test", "--js"), 2);
    assert_output("unknown option --js");
    cr_assert_eq(TOOL("rm", "--force", "name"), 2);
    assert_output("not an option of rm");
    cr_assert_eq(TOOL("--json", "-h"), 0);
    cr_assert_eq(TOOL("ls", "--directory", ""), 1);
    assert_output("empty");
    cr_assert_eq(TOOL("ls", "--directory", "missing"), 1);
    assert_output("/missing\"");
}
