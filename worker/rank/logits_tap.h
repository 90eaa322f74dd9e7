// Shows the host a step's whole logits, for measurements. It waits for the device, so it is slow.
#pragma once

struct forward;

struct logits_tap {
  void (*take)(void *context, const float *logits); // [vocab_size], for each output in turn.
  void *context;
};

// For a step whose tail has been queued, and gathers the logits.
void logits_tap_run(struct logits_tap tap, const struct forward *forward, int output_count);
