// A set of texts as rules: one for each state of its automaton, so that a matcher is in one state
// at a time, however the set was put.
#pragma once

#include "worker/grammar/rules.h"

// Where the text stands. The rules include what closes it.
enum setting {
  SETTING_NUMBER, // Nothing closes it.
  SETTING_STRING, // After a JSON string's opening quote.
  SETTING_TAG,    // After <parameter=KEY>, where it can have no <.
  SETTING_REPLY,  // Up to GRAMMAR_END.
};

#define TAG_CLOSER "\"\\n</parameter>\\n\""

rule_t automaton_write(struct rules *rules, term_t term, enum setting setting);
