// Choosing a reply's syntax, and the ids of calls.
#include "tests/text/fixture.h"

#include "worker/base/file.h"
#include "worker/base/numbers.h"
#include "worker/chat/calls/syntax.h"

static void published_templates_show_their_formats(void **state) {
  (void)state;
  static const struct {
    const char *name;
    enum call_format calls;
    enum reasoning_format reasoning;
  } CASES[] = {
      {"NousResearch-Hermes-3-Llama-3.1-8B-tool_use", CALLS_HERMES, REASONING_NONE},
      {"Qwen-Qwen2.5-7B-Instruct", CALLS_HERMES, REASONING_NONE},
      {"Qwen-Qwen3-0.6B", CALLS_HERMES, REASONING_THINK},
      {"meta-llama-Llama-3.1-8B-Instruct", CALLS_LLAMA, REASONING_NONE},
      {"meta-llama-Llama-3.2-3B-Instruct", CALLS_LLAMA, REASONING_NONE},
      {"mistralai-Mistral-Nemo-Instruct-2407", CALLS_MISTRAL, REASONING_NONE},
      {"Mistral-Small-3.2-24B-Instruct-2506", CALLS_MISTRAL, REASONING_NONE},
      {"mistralai-Ministral-3-14B-Reasoning-2512", CALLS_MISTRAL, REASONING_MISTRAL},
      {"Qwen3-Coder", CALLS_QWEN_CODER, REASONING_NONE},
      {"deepseek-ai-DeepSeek-R1-Distill-Llama-8B", CALLS_NONE, REASONING_THINK},
      {"GLM-4.6", CALLS_NONE, REASONING_THINK},
      {"ByteDance-Seed-OSS", CALLS_NONE, REASONING_NONE},
      {"meetkai-functionary-medium-v3.2", CALLS_NONE, REASONING_NONE},
      {"HuggingFaceTB-SmolLM2-135M-Instruct", CALLS_NONE, REASONING_NONE},
  };
  const char *data = getenv("LOCKSTEP_TEST_DATA");
  if (!data || !file_exists(data, "templates")) skip();
  for (size_t i = 0; i < COUNT_OF(CASES); i++) {
    char *path = string_format("%s/templates/%s.jinja", data, CASES[i].name);
    struct bytes source = {0};
    struct error error;
    assert_true(file_read(path, MIB, &source, &error));
    struct reply_syntax syntax = reply_syntax_of_template(source.items, source.count);
    if (syntax.calls != CASES[i].calls || syntax.reasoning != CASES[i].reasoning)
      fail_msg("%s: formats %d and %d", CASES[i].name, syntax.calls, syntax.reasoning);
    array_free(&source);
    free(path);
  }
}

static void formats_have_names(void **state) {
  (void)state;
  enum call_format format;
  struct error error;
  assert_true(call_format_by_name("llama3_json", &format, &error));
  assert_int_equal(format, CALLS_LLAMA);
  assert_false(call_format_by_name("pythonic", &format, &error));
  assert_input_error(&error, "'pythonic'; use hermes");
}

static struct reply_syntax narrow(const json_t *tools, const char *prompt) {
  struct reply_syntax syntax = {.calls = CALLS_HERMES, .reasoning = REASONING_THINK};
  return reply_syntax_for_prompt(syntax, tools, prompt, strlen(prompt));
}

static void a_request_narrows_the_syntax(void **state) {
  (void)state;
  json_t *tools = json_pack("[{}]");
  assert_int_equal(narrow(tools, "").calls, CALLS_HERMES);
  assert_int_equal(narrow(NULL, "").calls, CALLS_NONE);
  assert_true(narrow(NULL, "assistant\n<think>\n").starts_in_reasoning);
  assert_false(narrow(NULL, "assistant\n<think>\n\n</think>\n\n").starts_in_reasoning);
  assert_false(narrow(NULL, "user\n<think>\nassistant\n").starts_in_reasoning);
  json_decref(tools);
}

static bool needs_special_tokens(const char *is_special) {
  char *changes = string_format(
      "{'added_tokens': [{'id': %d, 'content': '<think>', 'special': false, 'normalized': false},"
      " {'id': %d, 'content': '</think>', 'special': %s, 'normalized': false}]}",
      FIRST_ADDED, FIRST_ADDED + 1, is_special);
  struct tokenizer *tokenizer = fixture_load(SENTENCEPIECE, changes);
  assert_false(reply_syntax_needs_special_tokens((struct reply_syntax){0}, tokenizer));
  bool needs = reply_syntax_needs_special_tokens(
      (struct reply_syntax){.reasoning = REASONING_THINK}, tokenizer);
  tokenizer_free(tokenizer);
  free(changes);
  return needs;
}

static void special_tokens_are_needed_only_for_a_special_marker(void **state) {
  (void)state;
  assert_true(needs_special_tokens("true"));
  assert_false(needs_special_tokens("false"));
}

static void ids_suit_the_template(void **state) {
  (void)state;
  char foreign[CALL_ID_BYTES], own[CALL_ID_BYTES];
  call_id_make(CALLS_HERMES, foreign);
  call_id_make(CALLS_MISTRAL, own);
  assert_memory_equal(foreign, "call_", strlen("call_"));
  json_t *messages = json_pack("[{s:[{s:s}, {s:s}]}, {s:s}]", "tool_calls", "id", foreign, "id",
                               own, "tool_call_id", foreign);
  call_ids_fit(CALLS_MISTRAL, messages);
  const char *first, *second, *result;
  assert_int_equal(json_unpack(messages, "[{s:[{s:s}, {s:s}]}, {s:s}]", "tool_calls", "id", &first,
                               "id", &second, "tool_call_id", &result),
                   0);
  assert_int_equal(strlen(first), 9);
  assert_string_equal(first, result);
  assert_string_equal(second, own);
  json_decref(messages);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(published_templates_show_their_formats),
      cmocka_unit_test(formats_have_names),
      cmocka_unit_test(a_request_narrows_the_syntax),
      cmocka_unit_test(special_tokens_are_needed_only_for_a_special_marker),
      cmocka_unit_test(ids_suit_the_template),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
