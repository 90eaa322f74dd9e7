// Replies in each format, cut at every two places and into single characters. They are written with
// ' for ".
#include "tests/text/fixture.h"

#include <time.h>

#include "tests/chat/calls/transcript.h"
#include "worker/base/numbers.h"

static const struct reply_syntax HERMES = {.calls = CALLS_HERMES, .reasoning = REASONING_THINK},
                                 LLAMA = {.calls = CALLS_LLAMA, .reasoning = REASONING_NONE},
                                 MISTRAL = {.calls = CALLS_MISTRAL, .reasoning = REASONING_MISTRAL},
                                 CODER = {.calls = CALLS_QWEN_CODER, .reasoning = REASONING_NONE},
                                 THINKER = {.calls = CALLS_NONE, .reasoning = REASONING_THINK},
                                 OPENED = {CALLS_HERMES, REASONING_THINK,
                                           .starts_in_reasoning = true};

#define NOW "<tool_call>\n{'name': 'now', 'arguments': {}}\n</tool_call>"
#define PARAMETER(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define GET(parameters) "<tool_call>\n<function=get>\n" parameters "</function>\n</tool_call>"

static char *requote(const char *text) {
  char *copy = string_format("%s", text);
  for (char *at = copy; (at = strchr(at, '\''));) *at = '"';
  return copy;
}

static bool is_boundary(const char *text, size_t at) {
  return (text[at] & 0xc0) != 0x80;
}

static void push_characters(struct transcript *transcript, const char *text) {
  for (size_t size; *text; text += size) {
    for (size = 1; !is_boundary(text, size);) size++;
    reply_parser_push(transcript->parser, text, size);
  }
}

static void assert_finishes(struct transcript *transcript, const char *expected) {
  transcript_finish(transcript);
  assert_text(&transcript->text, expected);
  array_free(&transcript->text);
}

static void assert_parses(struct reply_syntax syntax, const char *reply, const char *pieces) {
  char *text = requote(reply), *expected = requote(pieces);
  size_t size = strlen(text);
  struct transcript transcript;
  for (size_t first = 0; first <= size; first++) {
    for (size_t second = first; second <= size; second++) {
      if (!is_boundary(text, first) || !is_boundary(text, second)) continue;
      transcript_start(&transcript, syntax);
      reply_parser_push(transcript.parser, text, first);
      reply_parser_push(transcript.parser, text + first, second - first);
      reply_parser_push(transcript.parser, text + second, size - second);
      assert_finishes(&transcript, expected);
    }
  }
  transcript_start(&transcript, syntax);
  push_characters(&transcript, text);
  assert_finishes(&transcript, expected);
  free(text);
  free(expected);
}

static void assert_content(struct reply_syntax syntax, const char *reply) {
  char *expected = string_format("«C:%s", reply);
  assert_parses(syntax, reply, expected);
  free(expected);
}

static void hermes_calls(void **state) {
  (void)state;
  assert_parses(HERMES, "\n" NOW "\n" NOW "\n", "«now:{}«now:{}");
  assert_parses(HERMES, "Voilà.\n" NOW " Done. ", "«C:Voilà.«now:{}«C:\n Done. ");
  assert_parses(HERMES, NOW "\nDone.", "«now:{}«C:Done.");
  assert_parses(HERMES, "<tool_call>{'name':'now'}</tool_call>", "«now:{}");
  assert_parses(HERMES,
                "<tool_call>{'arguments': {'n': 123456789012345678901234, 'x': 0.10}, "
                "'name': 'get'}</tool_call>",
                "«get:{'n': 123456789012345678901234, 'x': 0.10}");
  assert_parses(HERMES,
                "<tool_call>{'name':'get','arguments':{'t':'é\\'}</tool_call>\\\\'}}</tool_call>",
                "«get:{'t':'é\\'}</tool_call>\\\\'}");
  assert_parses(HERMES, "<tool_call>{'name':'get','arguments':'{\\'a\\': 1}'}</tool_call>",
                "«get:{'a': 1}");
}

static void llama_calls(void **state) {
  (void)state;
  assert_parses(LLAMA, " {'name': 'get', 'parameters': {'a': [1]}}", "«get:{'a': [1]}");
  assert_parses(LLAMA, "Wait.<|python_tag|>{'type': 'function', 'name': 'now', 'parameters': {}}",
                "«C:Wait.«now:{}");
  assert_parses(LLAMA, "{'name':'now','parameters':{}}; {'name':'get','arguments':{}}\n",
                "«now:{}«get:{}");
}

static void mistral_calls(void **state) {
  (void)state;
  assert_parses(MISTRAL,
                "[TOOL_CALLS] [{'name':'get','arguments':{'a':']'},'id':'abcDEF123'}, "
                "{'name':'now','arguments':{}}]",
                "«get:{'a':']'}«now:{}");
  assert_parses(MISTRAL, "So[TOOL_CALLS]get[CALL_ID]abcDEF123[ARGS]{'a': 1}[TOOL_CALLS]now[ARGS]{}",
                "«C:So«get:{'a': 1}«now:{}");
  assert_parses(MISTRAL, "[THINK]Hm[/THINK][TOOL_CALLS]now{}", "«R:Hm«now:{}");
}

static void qwen_coder_calls(void **state) {
  (void)state;
  assert_parses(CODER, "So\n\n" GET("") "\n<tool_call><function=now></function></tool_call>",
                "«C:So«get:{}«now:{}");
  assert_parses(CODER, GET(PARAMETER("text", "  a 'é'\n") PARAMETER("count", "12")),
                "«get:{'text': '  a \\'é\\'\\n', 'count': 12}");
  assert_parses(CODER, GET(PARAMETER("text", "</parameter></function> </tool </tool_call>")),
                "«get:{'text': '</parameter></function> </tool </tool_call>'}");
}

static void qwen_coder_values_follow_the_schema(void **state) {
  (void)state;
  assert_parses(CODER, GET(PARAMETER("text", "12")), "«get:{'text': '12'}");
  assert_parses(CODER, GET(PARAMETER("text", "")), "«get:{'text': ''}");
  assert_parses(CODER, GET(PARAMETER("count", "12 or so")), "«get:{'count': '12 or so'}");
  assert_parses(CODER, GET(PARAMETER("flag", "True")), "«get:{'flag': true}");
  assert_parses(CODER, GET(PARAMETER("list", "[1, 'a']")), "«get:{'list': [1, 'a']}");
  assert_parses(CODER, GET(PARAMETER("maybe", "None")), "«get:{'maybe': null}");
  assert_parses(CODER, GET(PARAMETER("maybe", "7")), "«get:{'maybe': '7'}");
  assert_parses(CODER, GET(PARAMETER("level", "1")), "«get:{'level': '1'}");
  assert_parses(CODER, GET(PARAMETER("thing", "{'a': 1}")), "«get:{'thing': {'a': 1}}");
  assert_parses(CODER, GET(PARAMETER("other", "1")), "«get:{'other': '1'}");
}

static void what_only_looks_like_a_call_is_content(void **state) {
  (void)state;
  assert_content(HERMES, " \n a < b, <tool> and <tool_call> tags \n");
  assert_content(HERMES, "<tool_call>{'name': 'unknown', 'arguments': {}}</tool_call>");
  assert_content(HERMES, "<tool_call>{'name': 'get', 'arguments': [1]}</tool_call>");
  assert_content(HERMES, "<tool_call>{'name': 'get', 'text': 'lost'}</tool_call>");
  assert_content(HERMES, "<tool_call>{'name': 'get', 'arguments': {'a': 1,}}</tool_call>");
  assert_content(HERMES, "<tool_call>{'name': 'now'} and</tool_call>");
  assert_content(THINKER, NOW);
  assert_content(LLAMA, "{'name': 'Ada', 'parameters': {}}");
  assert_content(LLAMA, "{'name': 'now'}");
  assert_content(LLAMA, "Écris {'name': 'now', 'parameters': {}}");
  assert_content(LLAMA, "<|python_tag|>print(1)");
  assert_content(MISTRAL, "[1] [TOOL_CALLS][]");
  assert_content(MISTRAL, "[TOOL_CALLS][{'name': 'now'}, {'name': 'unknown'}]");
  assert_content(MISTRAL, "[TOOL_CALLS]now please[ARGS]{}");
  assert_content(CODER, GET("prose"));
  assert_content(CODER, GET("<parameter=text>\na\n" PARAMETER("count", "1")));
}

static void a_key_with_a_nul_is_no_argument(void **state) {
  (void)state;
  static const char REPLY[] = GET(PARAMETER("a\0", "b"));
  struct transcript transcript;
  transcript_start(&transcript, CODER);
  reply_parser_push(transcript.parser, REPLY, sizeof REPLY - 1);
  transcript_finish(&transcript);
  assert_int_equal(transcript.call_count, 0);
  array_free(&transcript.text);
}

static void a_call_after_a_broken_one_is_found(void **state) {
  (void)state;
  assert_parses(HERMES, "<tool_call>" NOW, "«C:<tool_call>«now:{}");
  assert_parses(HERMES, "<tool_call>{'name\n" NOW, "«C:<tool_call>{'name«now:{}");
  assert_parses(CODER, "<tool_call> " GET(""), "«C:<tool_call>«get:{}");
}

static void assert_every_prefix_is_content(struct reply_syntax syntax, const char *reply) {
  char *text = requote(reply);
  for (size_t size = 1; size < strlen(text); size++) {
    char *expected = string_format("«C:%.*s", (int)size, text);
    struct transcript transcript;
    transcript_start(&transcript, syntax);
    reply_parser_push(transcript.parser, text, size);
    assert_finishes(&transcript, expected);
    free(expected);
  }
  free(text);
}

static void a_call_that_is_cut_short_is_content(void **state) {
  (void)state;
  assert_every_prefix_is_content(HERMES, "So \n" NOW);
  assert_every_prefix_is_content(LLAMA, "<|python_tag|>{'name': 'now', 'parameters': {}}");
  assert_every_prefix_is_content(MISTRAL, "[TOOL_CALLS][{'name': 'now'}, {'name': 'get'}]");
  assert_every_prefix_is_content(MISTRAL, "[TOOL_CALLS]get[CALL_ID]abcDEF123[ARGS]{'a': 1}");
  assert_every_prefix_is_content(CODER, GET(PARAMETER("text", "a")));
}

static void reasoning(void **state) {
  (void)state;
  assert_parses(THINKER, "\n<think>\nA\n\n</b>é\n</think>\n\n  B\n", "«R:A\n\n</b>é«C:  B\n");
  assert_parses(THINKER, "<think>\n\n</think>\n\nB", "«C:B");
  assert_parses(THINKER, "<think>A\n</thi", "«R:A\n</thi");
  assert_parses(HERMES, "<think>" NOW "</think>\n" NOW, "«R:" NOW "«now:{}");
  assert_parses(OPENED, "A</think>B</think>", "«R:A«C:B</think>");
  assert_parses(OPENED, "<think>A</think>", "«R:A");
  assert_parses(OPENED, "<thi", "«R:<thi");
  assert_parses(THINKER, "", "");
  assert_content(THINKER, " \n");
  assert_content(THINKER, " <thin");
  assert_content(THINKER, "Write <think>A</think>");
  assert_content(LLAMA, "<think>A</think>");
}

static void pieces_come_as_soon_as_they_are_certain(void **state) {
  (void)state;
  static const char *const STEPS[][2] = {
      {"<think>A</", "«R:A"},
      {"think>B <tool", "«R:A«C:B"},
      {"s <tool_call>{\"name\": \"now\"}", "«R:A«C:B <tools"},
      {"</tool_call>", "«R:A«C:B <tools«now:{}"},
  };
  struct transcript transcript;
  transcript_start(&transcript, HERMES);
  for (size_t i = 0; i < COUNT_OF(STEPS); i++) {
    push_characters(&transcript, STEPS[i][0]);
    assert_text(&transcript.text, STEPS[i][1]);
  }
  assert_finishes(&transcript, STEPS[COUNT_OF(STEPS) - 1][1]);
}

// The processor time for `start` and then `unit` over and over, both whole and by characters.
static double parse_time_s(struct reply_syntax syntax, const char *start, const char *unit,
                           size_t size) {
  struct bytes text = {0};
  array_append(&text, start, strlen(start));
  while (text.count < size) array_append(&text, unit, strlen(unit));
  array_push(&text, '\0');
  clock_t started = clock();
  struct transcript whole, cut;
  transcript_start(&whole, syntax);
  reply_parser_push(whole.parser, text.items, text.count - 1);
  transcript_finish(&whole);
  transcript_start(&cut, syntax);
  push_characters(&cut, text.items);
  array_push(&whole.text, '\0');
  assert_finishes(&cut, whole.text.items);
  array_free(&whole.text);
  array_free(&text);
  return (double)(clock() - started) / CLOCKS_PER_SEC;
}

static void time_is_linear(void **state) {
  (void)state;
  const struct {
    struct reply_syntax syntax;
    const char *start, *unit;
  } cases[] = {
      {HERMES, "", " "},
      {HERMES, "<think>a", "\n"},
      {HERMES, "<tool_call>", " "},
      {HERMES, "", "<tool_call>{\""},
      {HERMES, "<tool_call>{\"", "<tool_call>{\\\""},
      {LLAMA, "", "{"},
      {MISTRAL, "[TOOL_CALLS]", "a"},
      {MISTRAL, "", "[TOOL_CALLS][\""},
      {CODER, "", "<tool_call><function=get>"},
      {CODER, "<tool_call><function=get>", "</function> "},
  };
  // Sixteen times the text would take 256 times as long if the time were quadratic.
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    double short_s = parse_time_s(cases[i].syntax, cases[i].start, cases[i].unit, 1 << 14);
    double long_s = parse_time_s(cases[i].syntax, cases[i].start, cases[i].unit, 1 << 18);
    if (long_s > 64 * short_s + 0.05) fail_msg("case %zu: %g s, then %g s", i, short_s, long_s);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(hermes_calls),
      cmocka_unit_test(llama_calls),
      cmocka_unit_test(mistral_calls),
      cmocka_unit_test(qwen_coder_calls),
      cmocka_unit_test(qwen_coder_values_follow_the_schema),
      cmocka_unit_test(what_only_looks_like_a_call_is_content),
      cmocka_unit_test(a_key_with_a_nul_is_no_argument),
      cmocka_unit_test(a_call_after_a_broken_one_is_found),
      cmocka_unit_test(a_call_that_is_cut_short_is_content),
      cmocka_unit_test(reasoning),
      cmocka_unit_test(pieces_come_as_soon_as_they_are_certain),
      cmocka_unit_test(time_is_linear),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
