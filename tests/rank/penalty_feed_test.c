// An admission sends the device one entry for each token that has a penalty, and nothing more.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/rank/penalty_feed.h"

enum { VOCAB_SIZE = 100, SLOTS = 4, IDS = 40 };

// As on a GPU, the entries are read only when the host waits.
static struct {
  struct call {
    struct penalty_state *of_slot;
    const struct penalty_entry *entries;
    int count;
  } queued[SLOTS];
  int queued_count, entry_count;
  const struct kernels *real;
} stream;

static void queue(struct device *device, struct penalty_state *of_slot, int vocab_size,
                  const struct penalty_entry *entries, int count) {
  (void)device, (void)vocab_size;
  stream.queued[stream.queued_count++] = (struct call){of_slot, entries, count};
  stream.entry_count += count;
}

static void run_queued(struct device *device, int fence) {
  (void)fence;
  for (struct call *call = stream.queued; call < stream.queued + stream.queued_count; call++)
    stream.real->set_penalties(device, call->of_slot, VOCAB_SIZE, call->entries, call->count);
  stream.queued_count = 0;
}

static void more_than_a_vocabulary_of_entries_arrive_whole(void **state) {
  (void)state;
  struct device *device = cpu_device_open(DTYPE_F32, 1);
  stream.real = device->kernels;
  device->kernels = &(struct kernels){.set_penalties = queue};
  device->wait = run_queued;
  struct allotter allotter = allotter_of(device);
  struct penalty_feed feed = penalty_feed_create(&allotter, VOCAB_SIZE);
  struct step_plan plan = {0};
  for (int slot = 0; slot < SLOTS; slot++) {
    array_push(
        &plan.admissions,
        (struct step_admission){.slot = slot, .has_penalties = true, .penalty_count = 3 * IDS});
    for (int i = 0; i < 3 * IDS; i++)
      array_push(&plan.penalties, (struct penalty_fact){10 * slot + i % IDS,
                                                        i < IDS ? PENALTY_BIAS : PENALTY_GENERATED,
                                                        (float)slot + 1});
  }
  struct penalty_state penalties[SLOTS][VOCAB_SIZE];
  memset(penalties, 0xff, sizeof penalties);
  penalty_feed_upload(&feed, device, &plan, penalties[0]);
  device_synchronize(device);

  assert_int_equal(stream.entry_count, SLOTS * IDS);
  for (int slot = 0; slot < SLOTS; slot++)
    for (int id = 0; id < VOCAB_SIZE; id++) {
      struct penalty_state expected = {0};
      if (id >= 10 * slot && id < 10 * slot + IDS)
        expected = (struct penalty_state){.bias = (float)slot + 1, .generated_count = 2};
      assert_memory_equal(&penalties[slot][id], &expected, sizeof expected);
    }
  step_plan_free(&plan);
  penalty_feed_free(&feed);
  device->close(device);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(more_than_a_vocabulary_of_entries_arrive_whole)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
