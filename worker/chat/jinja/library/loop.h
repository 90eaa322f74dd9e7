// The variable `loop`: where a `for` has got to. It reads ahead only as far as it is asked to.
#pragma once

#include "worker/chat/jinja/values/cursor.h"

struct loop {
  struct value source;
  struct cursor cursor;
  struct buffer ahead; // The items that were read early, of which `ahead_used` have had their turn.
  size_t ahead_used;

  int64_t index; // From 0.
  struct value previous, current;
  struct value last_change; // For `changed`.

  // For a recursive call.
  const struct node *node;
  const struct frame *frame;
  int depth;
};

struct loop *loop_start(struct run *run, struct value source);
// Moves on to the next item, if there is one.
bool loop_advance(struct run *run, struct loop *loop);
// `index`, `last` and so on; absent for another name.
struct value loop_field(struct run *run, struct loop *loop, struct text name);
