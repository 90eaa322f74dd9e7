#include "worker/serve/roster.h"

#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/base/numbers.h"

enum { SEAT_RULE_BYTES = 32 << 10, BUDGET_BYTES = 128 << 20 };

struct roster {
  size_t seat_count;

  pthread_mutex_t lock; // Guards the rest, though the atomics are read without it.
  pthread_cond_t emptied;
  LIST_HEAD(, roster_entry) entries;
  size_t taken_seats, drawn_bytes;
  atomic_int open_count;
  atomic_bool is_draining, is_cut_off;
  char last_words[ERROR_MESSAGE_BYTES];
};

#define FOR_ENTRIES(entry, roster)                                                                 \
  for (struct roster_entry *entry = LIST_FIRST(&(roster)->entries); entry;                         \
       entry = LIST_NEXT(entry, in_roster))

struct roster *roster_create(size_t seat_count) {
  struct roster *roster = NEW(struct roster, 1);
  *roster = (struct roster){.seat_count = seat_count,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .emptied = PTHREAD_COND_INITIALIZER};
  return roster;
}

void roster_free(struct roster *roster) {
  ASSERT(LIST_EMPTY(&roster->entries));
  free(roster);
}

static void set_seats(struct roster *roster, struct roster_entry *entry, size_t seat_count) {
  roster->taken_seats = roster->taken_seats - entry->seat_count + seat_count;
  roster->open_count += (seat_count > 0) - (entry->seat_count > 0);
  entry->seat_count = seat_count;
  if (seat_count > 0) return;
  roster->drawn_bytes -= entry->drawn_bytes;
  entry->drawn_bytes = 0;
}

enum outcome roster_enter(struct roster *roster, struct roster_entry *entry, size_t seat_count,
                          struct error *error) {
  enum outcome outcome = OUTCOME_OK;
  size_t excess_bytes = entry->rule_bytes - MIN(entry->rule_bytes, seat_count * SEAT_RULE_BYTES);
  pthread_mutex_lock(&roster->lock);
  if (roster->is_draining) {
    outcome = OUTCOME_DRAINING;
    error_failure(error, "%s", roster->is_cut_off ? roster->last_words : "the group is draining");
  } else if (roster->taken_seats + seat_count > roster->seat_count) {
    outcome = OUTCOME_QUEUE_FULL;
    error_failure(error,
                  "the queue is full: %zu of at most %zu requests run, wait, or have output that "
                  "their clients have not read; try again later, or raise --max-queue",
                  roster->taken_seats, roster->seat_count);
  } else if (roster->drawn_bytes + excess_bytes > BUDGET_BYTES) {
    outcome = OUTCOME_QUEUE_FULL;
    error_failure(error,
                  "stop and logit_bias: with this call's, those of the open calls would take over "
                  "%d MiB; try again later, or send fewer",
                  BUDGET_BYTES >> 20);
  } else {
    LIST_INSERT_HEAD(&roster->entries, entry, in_roster);
    roster->drawn_bytes += entry->drawn_bytes = excess_bytes;
    set_seats(roster, entry, seat_count);
    entry->is_listed = true;
  }
  pthread_mutex_unlock(&roster->lock);
  return outcome;
}

void roster_keep_seats(struct roster *roster, struct roster_entry *entry, size_t seat_count) {
  if (seat_count >= entry->seat_count) return;
  pthread_mutex_lock(&roster->lock);
  set_seats(roster, entry, seat_count);
  pthread_mutex_unlock(&roster->lock);
}

void roster_leave(struct roster *roster, struct roster_entry *entry) {
  if (!entry->is_listed) return;
  pthread_mutex_lock(&roster->lock);
  set_seats(roster, entry, 0);
  LIST_REMOVE(entry, in_roster);
  if (LIST_EMPTY(&roster->entries)) pthread_cond_broadcast(&roster->emptied);
  pthread_mutex_unlock(&roster->lock);
}

int roster_open_count(const struct roster *roster) {
  return roster->open_count;
}

void roster_abort(struct roster *roster, const char *id, size_t id_bytes) {
  if (id_bytes == 0) return;
  pthread_mutex_lock(&roster->lock);
  FOR_ENTRIES(entry, roster) {
    if (entry->id->count != id_bytes || memcmp(entry->id->items, id, id_bytes) != 0) continue;
    if (!atomic_exchange(&entry->is_aborted, true)) entry->wake(entry->context);
  }
  pthread_mutex_unlock(&roster->lock);
}

void roster_drain(struct roster *roster) {
  pthread_mutex_lock(&roster->lock);
  roster->is_draining = true;
  pthread_mutex_unlock(&roster->lock);
}

bool roster_is_draining(const struct roster *roster) {
  return roster->is_draining;
}

void roster_cut_off(struct roster *roster, const char *last_words) {
  pthread_mutex_lock(&roster->lock);
  if (!roster->is_cut_off)
    snprintf(roster->last_words, sizeof roster->last_words, "%s", last_words);
  roster->is_draining = roster->is_cut_off = true;
  FOR_ENTRIES(entry, roster) entry->wake(entry->context);
  pthread_mutex_unlock(&roster->lock);
}

const char *roster_last_words(const struct roster *roster) {
  return roster->is_cut_off ? roster->last_words : NULL;
}

bool roster_await_empty(struct roster *roster, double deadline_s) {
  pthread_mutex_lock(&roster->lock);
  while (!LIST_EMPTY(&roster->entries) &&
         clock_wait_until(&roster->emptied, &roster->lock, deadline_s))
    continue;
  bool is_empty = LIST_EMPTY(&roster->entries);
  pthread_mutex_unlock(&roster->lock);
  return is_empty;
}
