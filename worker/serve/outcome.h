// How a call ends, in terms that each transport turns into a status of its own.
#pragma once

#include <stdbool.h>

enum outcome {
  OUTCOME_OK,
  OUTCOME_CANCELLED, // The client has left, or has aborted it.
  OUTCOME_FAILED,    // No token can follow.
  OUTCOME_CUT_OFF,   // The group has failed, or its time to drain is up.

  // The causes of a refusal, for which nothing has run.
  OUTCOME_INVALID,
  OUTCOME_TOO_LONG, // For the context.
  OUTCOME_UNSUPPORTED,
  OUTCOME_QUEUE_FULL,
  OUTCOME_INTAKE_FULL,
  OUTCOME_DRAINING,
  OUTCOME_COUNT,
};

static inline bool outcome_is_refusal(enum outcome outcome) {
  return outcome >= OUTCOME_INVALID;
}

// As the log and the metrics spell it.
static inline const char *outcome_name(enum outcome outcome) {
  static const char *const NAMES[OUTCOME_COUNT] = {
      [OUTCOME_OK] = "completed",
      [OUTCOME_CANCELLED] = "cancelled",
      [OUTCOME_FAILED] = "failed",
      [OUTCOME_CUT_OFF] = "cut_off",
      [OUTCOME_INVALID] = "invalid",
      [OUTCOME_TOO_LONG] = "too_long",
      [OUTCOME_UNSUPPORTED] = "unsupported",
      [OUTCOME_QUEUE_FULL] = "queue_full",
      [OUTCOME_INTAKE_FULL] = "intake_full",
      [OUTCOME_DRAINING] = "draining",
  };
  return NAMES[outcome];
}
