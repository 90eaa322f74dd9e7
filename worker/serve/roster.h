// The live generations of every transport, through which a drain, an abort or the group's last
// words reach them all. Any thread may use it.
//
// It also bounds them. Each choice has a seat from its call's arrival until the last of its output
// has left, so a client that stops reading goes on counting when the engine is long done with it.
// A seat has room for ordinary stop strings and biases, and larger ones draw on a common budget.
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "worker/base/array.h"
#include "worker/serve/outcome.h"

struct roster_entry {
  const struct bytes *id;
  // Tells of an abort or of last words. It must be quick, and must not call into the roster.
  void (*wake)(void *context);
  void *context;
  size_t rule_bytes; // See params_rule_bytes.
  atomic_bool is_aborted;

  // Private, and zero at first.
  LIST_ENTRY(roster_entry) in_roster;
  size_t seat_count, drawn_bytes;
  bool is_listed;
};

struct roster;

struct roster *roster_create(size_t seat_count);
void roster_free(struct roster *roster);

// Lists the entry with so many seats, or else refuses it: the group drains, too few are free,
// or its rules do not fit the budget.
enum outcome roster_enter(struct roster *roster, struct roster_entry *entry, size_t seat_count,
                          struct error *error);
// Gives back all but so many of its seats, and with the last its part of the budget. Only the
// entry's owner calls this.
void roster_keep_seats(struct roster *roster, struct roster_entry *entry, size_t seat_count);
// It is not woken once this returns. It need not have entered.
void roster_leave(struct roster *roster, struct roster_entry *entry);

// The entries that have a seat.
int roster_open_count(const struct roster *roster);

// Marks and wakes the entries with this id. An empty id names none.
void roster_abort(struct roster *roster, const char *id, size_t id_bytes);

// Refuses new entries from now on.
void roster_drain(struct roster *roster);
bool roster_is_draining(const struct roster *roster);

// Drains, and has every live generation end at once with these words. Only the first count.
void roster_cut_off(struct roster *roster, const char *last_words);
// The time that clients then get to take them.
#define ROSTER_LAST_WORDS_S 0.5
// NULL until then.
const char *roster_last_words(const struct roster *roster);

// Waits until every entry has left, or returns false at the deadline.
bool roster_await_empty(struct roster *roster, double deadline_s);
