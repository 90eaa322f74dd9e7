#include "worker/rank/penalty_feed.h"

struct penalty_feed penalty_feed_create(struct allotter *allotter, int vocab_size) {
  struct penalty_feed feed = {.vocab_size = vocab_size, .place_of_id = NEW(int, vocab_size)};
  for (int i = 0; i < STEPS_IN_FLIGHT; i++)
    feed.staging[i] = allot_pinned(allotter, vocab_size * sizeof(struct penalty_entry));
  return feed;
}

void penalty_feed_free(struct penalty_feed *feed) {
  free(feed->place_of_id);
}

// Folds the facts into one entry for each id, and returns how many those are.
static int fold(struct penalty_feed *feed, const struct penalty_fact *facts, int fact_count,
                struct penalty_entry *entries) {
  int count = 0;
  for (int i = 0; i < fact_count; i++) {
    struct penalty_fact fact = facts[i];
    ASSERT(fact.id >= 0 && fact.id < feed->vocab_size);
    int *place = &feed->place_of_id[fact.id];
    if (*place >= count || entries[*place].id != fact.id)
      entries[ *place = count++] = (struct penalty_entry){.id = fact.id};
    struct penalty_state *state = &entries[*place].state;
    switch (fact.kind) {
    case PENALTY_BIAS: state->bias = fact.bias; break;
    case PENALTY_IN_PROMPT: state->in_prompt = 1; break;
    case PENALTY_GENERATED: state->generated_count++; break;
    default: state->stops = 1;
    }
  }
  return count;
}

void penalty_feed_upload(struct penalty_feed *feed, struct device *device,
                         const struct step_plan *plan, struct penalty_state *penalties) {
  struct penalty_entry *staging = feed->staging[plan->number % STEPS_IN_FLIGHT];
  int used = 0, first_fact = 0;
  for (size_t i = 0; i < plan->admissions.count; i++) {
    struct step_admission admission = plan->admissions.items[i];
    if (!admission.has_penalties) continue;
    // Rarely, a step's sequences have more than a vocabulary between them.
    if (used + MIN(admission.penalty_count, feed->vocab_size) > feed->vocab_size) {
      device_synchronize(device);
      used = 0;
    }
    const struct penalty_fact *facts =
        admission.penalty_count ? &plan->penalties.items[first_fact] : NULL;
    int count = fold(feed, facts, admission.penalty_count, staging + used);
    device->kernels->set_penalties(device, penalties + (size_t)admission.slot * feed->vocab_size,
                                   feed->vocab_size, staging + used, count);
    used += count;
    first_fact += admission.penalty_count;
  }
}
