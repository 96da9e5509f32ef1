/* The target for the ONNX reader. An input is a file, beside which there is external data. */
#include "robustness/fuzz/models.h"

#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

/* Reports any opening of the file that is outside the model's folder. */
static int watcher;

static void write_external_data(void) {
    static const float data[2048] = {1, 2, 3};
    REQUIRE(mkdir(path_of("model").text, 0700) == 0);
    write_file("model/w", data, sizeof data);
    write_file("outside", "", 0);
    REQUIRE(symlink("../outside", path_of("model/l").text) == 0);
    watcher = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    REQUIRE(inotify_add_watch(watcher, path_of("outside").text, IN_OPEN) >= 0);
}

static outcome load_and_try(const uint8_t *data, size_t size, bool from_file) {
    tl_context *ctx = open_model_context(TL_ISA_PORTABLE, 1, from_file ? 0x5A : 0xFF);
    path folder = path_of("model");
    tl_model_options options = {.size = sizeof options, .data_folder = folder.text};
    tl_model *model = UNSET;
    outcome got = {.status = from_file ? tl_model_load(ctx, path_of("model/m").text, NULL, &model)
                                       : tl_model_load_bytes(ctx, data, size, &options, &model)};
    checked_out(ctx, got.status, &model);
    REQUIRE(read(watcher, &(struct inotify_event){0}, sizeof(struct inotify_event)) < 0);
    got = model != NULL ? try_model(ctx, model) : got;
    tl_model_destroy(model);
    close_model_context(ctx);
    return got;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static bool ready;
    if (!ready) {
        write_external_data();
        ready = true;
    }
    write_file("model/m", data, size);
    outcome file = load_and_try(data, size, true), bytes = load_and_try(data, size, false);
    REQUIRE(ran_out(file.status) || ran_out(bytes.status) ||
            (file.status == bytes.status && file.values == bytes.values));
    return 0;
}
