// A checkpoint's chat template, which turns a conversation into the prompt's text. The text is the
// one that transformers gives, or there is an error that says why not.
#pragma once

#include <jansson.h>

#include "worker/base/array.h"
#include "worker/base/error.h"

// Constant once loaded, so any number of threads may use it at once.
struct chat_template;

// Takes the template in `file`, or if that is NULL the checkpoint's; the special tokens always come
// from `folder`. Only a bad `file` is an error, which names --chat-template and gives NULL. A
// checkpoint with no template that we can use still completes texts, so it gives one that refuses
// every conversation, and says why.
struct chat_template *chat_template_load(const char *folder, const char *file, struct error *error);
void chat_template_free(struct chat_template *template);

// Why every conversation is refused, or NULL if they are not.
const char *chat_template_refusal(const struct chat_template *template);

// The Jinja source that renders a request with tools, which shows how the model writes its calls.
// Empty if there is none.
const char *chat_template_source(const struct chat_template *template);

// Appends the prompt to `text`. It spells out its special tokens, so tokenize it without adding
// any.
//
// `request` is an object in OpenAI's form, parsed with integers as integers, which no other thread
// uses meanwhile. It is not changed. These members are read, with null as absent: `messages`,
// `tools`, `documents`, `chat_template_kwargs`, `add_generation_prompt` and
// `continue_final_message`. All are checked here, and an error, always ERROR_INPUT, names the
// member. Content may be text, null or a list of text parts, and a call's arguments an object or
// its JSON text.
//
// The time and memory are bounded, but are the client's to choose: this is work for an intake job.
bool chat_template_render(const struct chat_template *template, const json_t *request,
                          struct bytes *text, struct error *error);

// The same, but that null content stays null, as in transformers. Many templates fail on that, or
// print "None", so chat_template_render makes it an empty text, as vLLM does.
bool chat_template_render_keeping_null(const struct chat_template *template, const json_t *request,
                                       struct bytes *text, struct error *error);
