/* Describing a model. Its names come from a file, so all text is escaped. */
#ifndef TL_TOOL_MODEL_SHOW_H
#define TL_TOOL_MODEL_SHOW_H

#include "tool/model/session.h"

int show_model(session *call);

#endif
