// The options of `generate` that constrain its text.
#pragma once

#include "proto/inference.pb-c.h"
#include "worker/base/array.h"
#include "worker/options/options.h"

struct constraint_options {
  const char *schema, *regex;
  struct option_texts choices;
  bool wants_object;

  // What a request borrows.
  struct bytes schema_file;
  ProtobufCBinaryData choice_texts[OPTION_MAX_VALUES];
  Lockstep__V1__Texts choice_list;
  Lockstep__V1__StructuredOutputs outputs;
};

struct option_set constraint_options_init(struct constraint_options *options);
void constraint_options_free(struct constraint_options *options);

// After parsing: fills in `outputs`, which has no kind if none of the options was given.
bool constraint_options_read(struct constraint_options *options, struct error *error);
