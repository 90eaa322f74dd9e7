#include "worker/cli/sampling_options.h"

#include <limits.h>

#include "worker/serve/params.h"

#define AT(field) offsetof(struct sampling_options, field)

static const struct option OPTIONS[] = {
    {"--temperature", "T", OPTION_NUMBER, AT(temperature), 0, MAX_SAMPLING_MAGNITUDE,
     "0 is greedy; this and the next three default to the checkpoint's"},
    {"--top-k", "K", OPTION_INTEGER, AT(top_k), 0, INT_MAX,
     "keep the K likeliest tokens; 0 is off"},
    {"--top-p", "P", OPTION_NUMBER, AT(top_p), 0, 1, "keep the likeliest tokens that sum to P"},
    {"--min-p", "P", OPTION_NUMBER, AT(min_p), 0, 1, "drop tokens below P times the likeliest"},
    {"--seed", "N", OPTION_SEED, AT(seed), 0, 0, "for repeatable sampling (default: a fresh one)"},
};

struct option_set sampling_options_init(struct sampling_options *options) {
  *options = (struct sampling_options){.temperature = -1, .top_p = -1, .min_p = -1, .top_k = -1};
  return OPTION_SET(OPTIONS, options);
}

Lockstep__V1__Sampling sampling_options_message(const struct sampling_options *options) {
  Lockstep__V1__Sampling message = LOCKSTEP__V1__SAMPLING__INIT;
#define CHOOSE(field, FIELD, given, value)                                                         \
  if (given) {                                                                                     \
    message.field##_choice_case = LOCKSTEP__V1__SAMPLING__##FIELD##_CHOICE_##FIELD;                \
    message.field = (value);                                                                       \
  }
  CHOOSE(temperature, TEMPERATURE, options->temperature >= 0, (float)options->temperature)
  CHOOSE(top_k, TOP_K, options->top_k >= 0, (uint32_t)options->top_k)
  CHOOSE(top_p, TOP_P, options->top_p >= 0, (float)options->top_p)
  CHOOSE(min_p, MIN_P, options->min_p >= 0, (float)options->min_p)
  CHOOSE(seed, SEED, options->seed.given, options->seed.value)
  return message;
}
