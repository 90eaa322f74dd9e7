#include "worker/chat/jinja/library/loop.h"

#include "worker/chat/jinja/library/tables.h"
#include "worker/chat/jinja/values/compare.h"

struct loop *loop_start(struct run *run, struct value source) {
  struct loop *loop = RUN_NEW(run, struct loop, 1);
  *loop = (struct loop){.source = source,
                        .cursor = cursor_open(run, source),
                        .index = -1,
                        .current = value_undefined(TEXT("previtem"))};
  return loop;
}

// The items to come, of which there are `count` or more, unless they run out.
static struct list look_ahead(struct run *run, struct loop *loop, size_t count) {
  for (struct value item;; buffer_push(run, &loop->ahead, item)) {
    struct list all = value_sequence(KIND_LIST, loop->ahead).list;
    if (all.count - loop->ahead_used >= count || !cursor_next(run, &loop->cursor, &item))
      return (struct list){all.items + loop->ahead_used, all.count - loop->ahead_used};
  }
}

bool loop_advance(struct run *run, struct loop *loop) {
  struct list ahead = look_ahead(run, loop, 0);
  struct value item;
  if (ahead.count) {
    item = ahead.items[0];
    if (++loop->ahead_used * sizeof item == loop->ahead.size)
      loop->ahead.size = loop->ahead_used = 0;
  } else if (!cursor_next(run, &loop->cursor, &item)) {
    return false;
  }
  loop->index++;
  loop->previous = loop->current;
  loop->current = item;
  return true;
}

static int64_t count_items(struct run *run, struct loop *loop) {
  if (loop->source.kind != KIND_GENERATOR) return value_length(run, loop->source);
  return loop->index + 1 + look_ahead(run, loop, SIZE_MAX).count;
}

struct value loop_field(struct run *run, struct loop *loop, struct text name) {
  if (text_is(name, "index0")) return value_integer(loop->index);
  if (text_is(name, "index")) return value_integer(loop->index + 1);
  if (text_is(name, "first")) return value_boolean(loop->index == 0);
  if (text_is(name, "last")) return value_boolean(look_ahead(run, loop, 1).count == 0);
  if (text_is(name, "length")) return value_integer(count_items(run, loop));
  if (text_is(name, "revindex")) return value_integer(count_items(run, loop) - loop->index);
  if (text_is(name, "revindex0")) return value_integer(count_items(run, loop) - loop->index - 1);
  if (text_is(name, "depth0")) return value_integer(loop->depth);
  if (text_is(name, "depth")) return value_integer(loop->depth + 1);
  if (text_is(name, "previtem")) return loop->previous;
  if (!text_is(name, "nextitem")) return VALUE_ABSENT;
  struct list ahead = look_ahead(run, loop, 1);
  return ahead.count ? ahead.items[0] : value_undefined(name);
}

static struct value cycle(const struct call *call) {
  struct list choices = call->all.positional;
  if (!choices.count || call->all.named.count) run_fail(call->run, "wrong arguments for 'cycle'");
  return choices.items[call->self.loop->index % choices.count];
}

static struct value changed(const struct call *call) {
  if (call->all.named.count) run_fail(call->run, "wrong arguments for 'changed'");
  struct value now = {.kind = KIND_TUPLE, .list = call->all.positional};
  bool has_changed = !value_equal(call->run, call->self.loop->last_change, now);
  call->self.loop->last_change = now;
  return value_boolean(has_changed);
}

const struct builtin LOOP_METHODS[] = {{"cycle", cycle, "*", 0}, {"changed", changed, "*", 0}, {0}};
