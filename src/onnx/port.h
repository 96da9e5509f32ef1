/* Reading a ValueInfoProto: the name and type of an input or an output. */
#ifndef TL_ONNX_PORT_H
#define TL_ONNX_PORT_H

#include "onnx/protobuf.h"
#include "tenlane/model.h"

/* `lack` is empty, or says why we cannot hold the type. The port then declares less than it. */
tl_status tl_read_onnx_port(tl_protobuf *in, const tl_proto_field *field, tl_arena *arena,
                            tl_model_port *port, tl_text *lack);

#endif
