// Equality, order and membership.
#pragma once

#include "worker/chat/jinja/values/value.h"

enum comparison {
  COMPARE_EQUAL,
  COMPARE_UNEQUAL,
  COMPARE_LESS,
  COMPARE_AT_MOST,
  COMPARE_GREATER,
  COMPARE_AT_LEAST,
  COMPARE_IN,
  COMPARE_NOT_IN,
};

bool value_equal(struct run *run, struct value a, struct value b);
bool value_compare(struct run *run, enum comparison comparison, struct value a, struct value b);

// A list of `items` in the order of their `keys`. Equal ones keep their order.
struct value value_sort(struct run *run, struct list items, const struct value *keys,
                        bool is_descending);
