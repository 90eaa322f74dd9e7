// Tool calls as rules, in the formats that worker/chat/calls reads.
#pragma once

#include "worker/chat/calls/syntax.h"
#include "worker/grammar/rules.h"

struct call_wishes {
  enum call_format format;
  const json_t *tools; // In OpenAI's form.
  const char *name;    // Of the only one that may be called, or NULL.
  bool is_single;
  bool minds_all_schemas; // Else a tool that is not strict takes any arguments.
};

bool tool_is_strict(const json_t *tool);

struct call_rules {
  rule_t calls; // One or more.
  rule_t prose; // Any text. It may end in calls, but has no other that the parser would take.
};

// `prose` is written only if it is wanted. An error names the tool.
bool calls_write(struct rules *rules, const struct call_wishes *wishes, bool wants_prose,
                 struct call_rules *written, struct error *error);
