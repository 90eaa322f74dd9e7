// How a family of models marks tool calls and reasoning in its replies, and what that asks of the
// prompt and the detokenizer.
#pragma once

#include <jansson.h>

#include "worker/text/tokenizer.h"

enum call_format {
  CALLS_NONE,
  CALLS_HERMES,     // <tool_call>{"name", "arguments"}</tool_call>
  CALLS_LLAMA,      // A reply that opens with {"name", "parameters"}
  CALLS_MISTRAL,    // [TOOL_CALLS], then a list of {"name", "arguments"}, or NAME[ARGS]{…}
  CALLS_QWEN_CODER, // <tool_call><function=NAME><parameter=KEY>…
};

enum reasoning_format {
  REASONING_NONE,
  REASONING_THINK,   // <think>…</think>
  REASONING_MISTRAL, // [THINK]…[/THINK]
};

struct reasoning_markers {
  const char *open, *close;
};

extern const struct reasoning_markers REASONING_MARKERS[]; // By format; zeroed for NONE.

// A zeroed one takes every reply for plain content.
struct reply_syntax {
  enum call_format calls;
  enum reasoning_format reasoning;
  bool starts_in_reasoning; // The prompt has opened it.
  bool has_reasoned;        // The prompt has closed it.
  bool is_constrained;      // White space at its start then belongs to the answer.
};

// What a chat template's source shows of its model. A format that we do not read is NONE.
struct reply_syntax reply_syntax_of_template(const char *source, size_t size);

// Takes the names of vLLM's --tool-call-parser. The error lists them.
bool call_format_by_name(const char *name, enum call_format *format, struct error *error);

// The model's syntax, narrowed to one request. `tools` is NULL or empty if it may call none.
struct reply_syntax reply_syntax_for_prompt(struct reply_syntax syntax, const json_t *tools,
                                            const char *prompt, size_t prompt_bytes);

// Whether one of its markers is a special token, so that the parser needs the text with those.
bool reply_syntax_needs_special_tokens(struct reply_syntax syntax,
                                       const struct tokenizer *tokenizer);

// Whether `text` is one of its markers.
bool reply_syntax_has_marker(struct reply_syntax syntax, const char *text, size_t size);

// A fresh id for a call, of a form that the format's templates accept.
enum { CALL_ID_BYTES = 32 };
void call_id_make(enum call_format format, char id[CALL_ID_BYTES]);

// Before rendering: rewrites the ids of calls and results in OpenAI's `messages` that the format's
// templates would refuse, such as those of another server. Equal ids stay equal.
void call_ids_fit(enum call_format format, json_t *messages);
