// A JSON schema as rules. They have only valid values, though not every spelling of each: the
// members of an object come in the schema's order, and white space and digits are bounded.
#pragma once

#include "worker/grammar/rules.h"

enum schema_use {
  SCHEMA_OF_VALUE,
  SCHEMA_OF_OBJECT, // Only its objects.
  SCHEMA_OF_TAGS,   // The same, as a line of <parameter=KEY>VALUE</parameter> for each member.
};

// Unless this fails, the rule has a text.
bool schema_write(struct rules *rules, const json_t *schema, enum schema_use use, rule_t *rule,
                  struct error *error);

// Fails if the rules have outgrown their limits.
bool schema_check_cost(struct rules *rules, struct error *error);
