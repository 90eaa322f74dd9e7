// What ranks say to each other once they have joined: data, orders and acknowledgements.
#include "worker/control/link.h"

static void send_data(struct control *control, const void *data, size_t bytes) {
  ControlMessage message = CONTROL_MESSAGE;
  message.kind_case = MESSAGE_KIND(DATA);
  message.data = rpc_bytes(data, bytes);
  link_send_to_all(control, &message);
}

static void receive_data(struct link *link, void *data, size_t bytes) {
  ControlMessage *message = link_receive(link, LANE_DATA);
  if (message->data.len != bytes)
    fatal("rank %d has sent %zu bytes where %zu were due", link->rank, message->data.len, bytes);
  memcpy(data, message->data.data, bytes);
  rpc_message_free(message);
}

void control_gather(void *context, const void *own, size_t bytes, void *all) {
  struct control *control = context;
  if (control->options.rank != 0) {
    send_data(control, own, bytes);
    return;
  }
  memmove(all, own, bytes);
  for (int rank = 1; rank < control->options.rank_count; rank++)
    receive_data(&control->links[rank], (char *)all + rank * bytes, bytes);
}

void control_broadcast(void *context, void *data, size_t bytes) {
  struct control *control = context;
  if (control->options.rank == 0)
    send_data(control, data, bytes);
  else
    receive_data(&control->links[0], data, bytes);
}

static Lockstep__Control__Plan pack_plan(const struct step_plan *plan) {
  Lockstep__Control__Plan wire = LOCKSTEP__CONTROL__PLAN__INIT;
  wire.number = plan->number;
  wire.graph_size = (uint32_t)plan->graph_size;
  wire.gathers_logits = plan->gathers_logits;
  wire.mask_count = (uint32_t)plan->mask_count;
  wire.width = (uint32_t)plan->width;
  wire.draft_count = (uint32_t)plan->draft_count;
#define PACK(name, field)                                                                          \
  wire.field = rpc_bytes(plan->name.items, plan->name.count * sizeof *plan->name.items);
  STEP_PLAN_ARRAYS(PACK)
  return wire;
}

void control_send_order(struct control *control, struct step_order order,
                        const struct step_plan *plan) {
  Lockstep__Control__Plan wire_plan = pack_plan(plan);
  Lockstep__Control__Order wire = LOCKSTEP__CONTROL__ORDER__INIT;
  wire.launch = order.launches ? &wire_plan : NULL;
  wire.collects = order.collects;
  wire.reloads = order.reloads;
  if (order.finishes)
    wire.masks = rpc_bytes(plan->masks.items, plan->masks.count * sizeof(uint32_t));
  ControlMessage message = CONTROL_MESSAGE;
  message.kind_case = MESSAGE_KIND(ORDER);
  message.order = &wire;
  link_send_to_all(control, &message);
}

static void unpack_plan(const Lockstep__Control__Plan *wire, struct step_plan *plan) {
  step_plan_clear(plan);
  plan->number = wire->number;
  plan->graph_size = (int)wire->graph_size;
  plan->gathers_logits = wire->gathers_logits;
  plan->mask_count = (int)wire->mask_count;
  plan->width = (int)wire->width;
  plan->draft_count = (int)wire->draft_count;
#define UNPACK(name, field)                                                                        \
  array_append(&plan->name, wire->field.data, wire->field.len / sizeof *plan->name.items);
  STEP_PLAN_ARRAYS(UNPACK)
}

bool control_await_order(struct control *control, struct step_order *order,
                         struct step_plan *plan) {
  ControlMessage *message = link_receive(&control->links[0], LANE_STEPS);
  bool is_order = message->kind_case == MESSAGE_KIND(ORDER);
  if (is_order) {
    const Lockstep__Control__Order *wire = message->order;
    *order = (struct step_order){.launches = wire->launch != NULL,
                                 .collects = wire->collects,
                                 .finishes = wire->masks.len > 0,
                                 .reloads = wire->reloads};
    if (wire->launch) unpack_plan(wire->launch, plan);
    if (order->finishes)
      array_append(&plan->masks, wire->masks.data, wire->masks.len / sizeof(uint32_t));
  }
  rpc_message_free(message);
  return is_order;
}

void control_await_stop(struct control *control) {
  pthread_mutex_lock(&control->lock);
  while (!control->stopping) pthread_cond_wait(&control->changed, &control->lock);
  pthread_mutex_unlock(&control->lock);
}

void control_acknowledge(struct control *control, struct acknowledgement acknowledgement) {
  Lockstep__Control__Acknowledgement wire = LOCKSTEP__CONTROL__ACKNOWLEDGEMENT__INIT;
  wire.number = acknowledgement.number;
  wire.checksum = acknowledgement.checksum;
  wire.graph_replays = acknowledgement.graph_replays;
  wire.step_time_s = acknowledgement.step_time_s;
  ControlMessage message = CONTROL_MESSAGE;
  message.kind_case = MESSAGE_KIND(ACKNOWLEDGEMENT);
  message.acknowledgement = &wire;
  link_send_to_all(control, &message);
}

struct acknowledgement control_await_acknowledgement(struct control *control, int rank) {
  ControlMessage *message = link_receive(&control->links[rank], LANE_STEPS);
  ASSERT(message->kind_case == MESSAGE_KIND(ACKNOWLEDGEMENT));
  const Lockstep__Control__Acknowledgement *wire = message->acknowledgement;
  struct acknowledgement acknowledgement = {wire->number, wire->checksum, wire->graph_replays,
                                            wire->step_time_s};
  rpc_message_free(message);
  return acknowledgement;
}
