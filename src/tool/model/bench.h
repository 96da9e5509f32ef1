/* Timing a model. */
#ifndef TL_TOOL_MODEL_BENCH_H
#define TL_TOOL_MODEL_BENCH_H

#include "tool/model/session.h"

int bench_model(session *call);

#endif
