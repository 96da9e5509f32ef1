/* External data, which may not leave the model's folder. */
#include "support/files.h"
#include "support/onnx.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static const int32_t numbers[2000] = {10, 11, 12, 13, [1999] = 99};

static void write_model(const char *path, const char *text) {
    message file = ONNX_BYTES(text);
    write_file(path, file.data, file.size);
}

static tl_status load(const char *path, const char *folder, tl_tensor ***outputs) {
    tl_model *model;
    *outputs = slot();
    tl_status status =
        tl_model_load(ctx, path, OPTIONS(tl_model_options, .data_folder = folder), &model);
    if (status == TL_OK) {
        *outputs = RUN_MODEL(keep_model(model));
    }
    return status;
}

/* A model in m/ with one number at `location`. */
static tl_status load_number_at(const char *location) {
    tl_tensor **outputs;
    write_model("m/model.onnx", formatted("w = i32[]@\"%s\" 4", location));
    tl_status status = load("m/model.onnx", NULL, &outputs);
    cr_assert(status != TL_OK || element(outputs[0], 0) == 11);
    return status;
}

static void make_folders(const char *const *folders, size_t count) {
    for (size_t i = 0; i < count; i++) {
        cr_assert_eq(mkdir(folders[i], 0700), 0);
    }
}

#define FOLDERS(...) make_folders(ARRAY(char *, __VA_ARGS__))

FILE_TEST(onnx_external, tensors_are_at_any_offset) {
    tl_tensor **outputs;
    write_file("w.bin", numbers, sizeof numbers);
    write_model("model.onnx", "a = i32[2]@\"w.bin\" 8 8; b = i32[2000]@\"./w.bin\";"
                              "c = Constant<value=i16[1]@\"w.bin\" 3>(); output a, b, c");
    assert_ok(load("model.onnx", NULL, &outputs));
    assert_values(outputs[0], SHAPE(2), VALUES(12, 13));
    cr_assert_arr_eq(tl_tensor_data(outputs[1]), numbers, sizeof numbers);
    assert_values(outputs[2], SHAPE(1), VALUES(11 << 8));
}

FILE_TEST(onnx_external, no_path_or_link_leaves_the_folder) {
    char here[512];
    FOLDERS("m", "m/sub", "m2");
    write_file("other", numbers, sizeof numbers);
    write_file("m2/w", numbers, sizeof numbers);
    write_file("m/sub/..w", numbers, sizeof numbers);
    cr_assert(symlink("../other", "m/out") == 0 && symlink("../m2", "m/folder") == 0 &&
              symlink("sub/..w", "m/in") == 0 && getcwd(here, sizeof here) != NULL);
    assert_ok(load_number_at("sub/..w"));
    assert_ok(load_number_at("in"));
    const char *paths[] = {"../other", "sub/../../other", "..", formatted("%s/other", here)};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        assert_status(load_number_at(paths[i]), TL_ERR_FORMAT, "outside its folder");
    }
    assert_status(load_number_at("out"), TL_ERR_FORMAT, "a symbolic link leads outside");
    assert_status(load_number_at("folder/w"), TL_ERR_FORMAT, "a symbolic link leads outside");
}

FILE_TEST(onnx_external, a_hugging_face_cache_loads) {
    FOLDERS("blobs", "blobs/deeper", "m");
    write_file("blobs/2", numbers, sizeof numbers);
    write_file("blobs/deeper/3", numbers, sizeof numbers);
    write_file("other", numbers, sizeof numbers);
    cr_assert(symlink("../blobs/1", "m/model.onnx") == 0 && symlink("../blobs/2", "m/data") == 0 &&
              symlink("../blobs/deeper/3", "m/deeper") == 0 && symlink("../other", "m/out") == 0);
    assert_ok(load_number_at("data"));
    assert_status(load_number_at("deeper"), TL_ERR_FORMAT, "outside");
    assert_status(load_number_at("out"), TL_ERR_FORMAT, "outside");
}

FILE_TEST(onnx_external, a_folder_can_be_given_and_bytes_need_one) {
    const char *text = "w = i32[1]@\"w\"";
    tl_tensor **outputs;
    FOLDERS("data");
    write_file("w", numbers + 1, 4);
    write_file("data/w", numbers, 4);
    assert_load_fails(TL_ERR_ARGUMENT, "load it by its path, or set data_folder", text);
    const tl_model *model =
        onnx_model(ONNX_CASE(text), OPTIONS(tl_model_options, .data_folder = "data/"));
    cr_assert_eq(element(RUN_MODEL(model)[0], 0), 10);
    write_model("model.onnx", text);
    assert_ok(load("model.onnx", "data", &outputs));
    cr_assert_eq(element(outputs[0], 0), 10);
    assert_status(load("model.onnx", "none", &outputs), TL_ERR_NOT_FOUND, "\"none\"");
}

FILE_TEST(onnx_external, missing_or_wrong_data_names_its_cause) {
    tl_tensor **outputs;
    FOLDERS("m");
    write_file("m/short", numbers, 7);
    write_file("m/lfs",
               BYTES("version https://git-lfs.github.com/spec/v1\noid sha256:80\nsize 8\n"));
    cr_assert_eq(mkfifo("m/pipe", 0600), 0);
    assert_status(load_number_at("none"), TL_ERR_NOT_FOUND, "m/none\", for the model's external");
    assert_status(load_number_at("short"), TL_ERR_FORMAT, "m/short\" is cut off");
    assert_status(load_number_at("lfs"), TL_ERR_FORMAT, "git lfs pull");
    assert_status(load_number_at("pipe"), TL_ERR_FORMAT, "pipe or device");
    write_model("m/model.onnx", "w = u8[1]@\"short\" -1");
    assert_status(load("m/model.onnx", NULL, &outputs), TL_ERR_FORMAT, "whose offset is \"-1\"");
    write_model("m/model.onnx", "w = u8[1]@\"short\" 0 2");
    assert_status(load("m/model.onnx", NULL, &outputs), TL_ERR_FORMAT, "has 2 bytes");
}

FILE_TEST(onnx_external, there_may_be_more_files_than_descriptors) {
    enum { FILES = 100, DESCRIPTORS = 64 };
    const char *operands = "i32[2000]{0}";
    for (int i = 0; i < FILES; i++) {
        write_file(formatted("%d", i), numbers, sizeof numbers);
        operands = formatted("%s, i32[2000]@\"%d\"", operands, i);
    }
    write_model("model.onnx", formatted("Concat<axis=0>(%s)", operands));
    struct rlimit limit;
    cr_assert_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = DESCRIPTORS;
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    tl_tensor **outputs;
    assert_ok(load("model.onnx", NULL, &outputs));
    cr_assert_eq(element(outputs[0], 2000 * FILES + 1999), 99);
}
