/* Follow the edges of functions, classes and code objects. */
#pragma once

#include "summary/paths.h"

void read_function(NodeId node, PyFunctionObject *function);
void read_class(NodeId node, PyTypeObject *class);
void read_code(NodeId node, PyCodeObject *code);
