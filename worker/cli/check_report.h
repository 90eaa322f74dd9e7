// What `lockstep check` has found, as text or as one JSON object.
#pragma once

#include "worker/group/team.h"

enum { CHECK_SUM_SIZES = 3 };

// A token's sum in a large model, a batch's, and a short prompt's.
static const size_t CHECK_SUM_BYTES[CHECK_SUM_SIZES] = {16 << 10, 128 << 10, 768 << 10};

// What the small model has done over one path, with the paths beneath it.
struct path_figures {
  bool has_run;
  double logprob_error, step_s;
  double sum_s[CHECK_SUM_SIZES]; // Zero for a size that was not timed.
};

struct checked_rank {
  char host[HOST_NAME_BYTES], device[DEVICE_NAME_BYTES], transports[ERROR_MESSAGE_BYTES];
};

// It is filled in as the check goes on, and can be printed at any point.
struct check_report {
  int rank_count;
  const struct team *team;
  struct checked_rank *ranks; // NULL until all have a device.
  char *paths_in_use;
  struct path_figures paths[PATH_COUNT];
};

// `failure` is NULL if the check has passed.
void check_report_print(const struct check_report *report, const char *failure);
void check_report_print_json(const struct check_report *report, const char *failure);
