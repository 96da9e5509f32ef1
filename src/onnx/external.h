/* External data: tensors in files beside the model, which may not name any other file. */
#ifndef TL_ONNX_EXTERNAL_H
#define TL_ONNX_EXTERNAL_H

#include "onnx/protobuf.h"
#include "tensor/bundle.h"

typedef struct tl_external_data {
    const char *model_path, *folder; /* either may be NULL */
    tl_arena *arena;                 /* which lasts while lazy tensors may be read */
    /* Once a tensor has needed them, these two have no symbolic links and end with a slash. */
    const char *real_folder, *real_model_folder;
    char *resolved; /* room for a path */
} tl_external_data;

/* A lazy tensor like `description` at `offset` in the file at `location`. The file is checked now,
 * and is not kept open, since a model may have one for each of thousands of tensors. */
tl_status tl_find_external(tl_protobuf *in, tl_external_data *data, const char *location,
                           const tl_tensor *description, uint64_t offset, tl_tensor **out,
                           tl_lazy_tensor *lazy);

#endif
