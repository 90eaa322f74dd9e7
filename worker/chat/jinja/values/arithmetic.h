// The operators that make a new value of two.
#pragma once

#include "worker/chat/jinja/values/value.h"

enum operation {
  OPERATION_ADD,
  OPERATION_SUBTRACT,
  OPERATION_MULTIPLY,
  OPERATION_DIVIDE,
  OPERATION_FLOOR_DIVIDE,
  OPERATION_MODULO,
  OPERATION_POWER,
  OPERATION_JOIN, // ~
};

struct value value_operate(struct run *run, enum operation operation, struct value a,
                           struct value b);
struct value value_negate(struct run *run, struct value number);
// Unary +, which turns a boolean into an integer.
struct value value_affirm(struct run *run, struct value number);
