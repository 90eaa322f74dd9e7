// Ranks that start together find out whether they can go on together.
#include "worker/control/link.h"
#include "worker/control/rank_list.h"

bool control_agree(struct control *control, bool succeeded, struct error *error) {
  int rank_count = control->options.rank_count;
  struct error own = succeeded ? (struct error){0} : *error;
  struct error *all = NEW(struct error, rank_count);
  control_gather(control, &own, sizeof own, all);
  for (int rank = 1; rank < rank_count && !own.kind; rank++)
    if (all[rank].kind) {
      own = all[rank];
      error_prefix(&own, "rank %d on %s", rank, control->links[rank].member.host);
    }
  free(all);
  control_broadcast(control, &own, sizeof own);
  *error = own;
  return own.kind == ERROR_NONE;
}

static bool compare(struct control *control, const struct trait *own, struct error *error) {
  int rank_count = control->options.rank_count, first = 0;
  char(*values)[TRAIT_BYTES] = memory_zeroed((size_t)rank_count, TRAIT_BYTES);
  control_gather(control, own->value, TRAIT_BYTES, values);
  bool differs[CONTROL_MAX_RANKS] = {false};
  for (int rank = rank_count - 1; rank > 0 && control->options.rank == 0; rank--) {
    differs[rank] = strncmp(values[rank], own->value, TRAIT_BYTES) != 0;
    if (differs[rank]) first = rank;
  }
  if (first)
    error_input(error, "%s is not the same for %s as for rank 0: rank %d on %s has %.*s, not %s",
                own->name, rank_list_of(differs, rank_count).text, first,
                control->links[first].member.host, TRAIT_BYTES, values[first], own->value);
  free(values);
  return !first;
}

bool control_compare(struct control *control, const struct trait *traits, size_t count,
                     struct error *error) {
  bool alike = true;
  struct error later;
  for (size_t i = 0; i < count; i++) alike &= compare(control, &traits[i], alike ? error : &later);
  return control_agree(control, alike, error);
}
