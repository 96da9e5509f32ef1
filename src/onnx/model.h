/* Reading a ModelProto into a module. */
#ifndef TL_ONNX_MODEL_H
#define TL_ONNX_MODEL_H

#include "graph/graph.h"
#include "io/source.h"

/* Reads from `data`, or from the source's file if that is NULL. Large initializers stay lazy, so
 * `data` must last as long as the module. */
tl_status tl_read_onnx(tl_context *ctx, tl_source *source, const void *data, tl_module *module);

#endif
