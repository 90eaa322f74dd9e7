// A batch's two files, and which lines of the input the output has answered. The output is its own
// record: each answer's id holds the number of its line, and a hash of that line and the model.
#pragma once

#include "worker/cli/batch/lines.h"

struct ledger_line {
  uint64_t hash;
  bool is_due;
};

struct ledger {
  const char *input_path, *output_path, *model_name; // For the caller to set, with `max_bytes`.
  struct lines input;
  FILE *output;
  struct ARRAY_OF(struct ledger_line) lines;
  size_t request_count, answer_count, error_count; // With those of earlier runs.
};

// Reads both files, and drops an answer that was cut short. It refuses an output that holds
// anything but answers to this input, or that another run has open, and leaves that as it is.
bool ledger_open(struct ledger *ledger, struct error *error);

// Call it whether or not the ledger has opened. Returns whether the run has `succeeded` and its
// answers are on the disk.
bool ledger_close(struct ledger *ledger, bool succeeded, struct error *error);

// Moves `input` to the next line with no answer. Sets `is_found` to false after the last.
bool ledger_next(struct ledger *ledger, bool *is_found, struct error *error);

// Appends the answer to a line: an object of an id and `members`, which are JSON on one line.
bool ledger_write(struct ledger *ledger, size_t line_number, const struct bytes *members,
                  bool is_error, struct error *error);
