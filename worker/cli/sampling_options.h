// The sampling options of the commands that call Generate.
#pragma once

#include "proto/inference.pb-c.h"
#include "worker/options/options.h"

// A negative value is left to the server.
struct sampling_options {
  double temperature, top_p, min_p;
  int top_k;
  struct option_seed seed;
};

struct option_set sampling_options_init(struct sampling_options *options);

Lockstep__V1__Sampling sampling_options_message(const struct sampling_options *options);
