// An input is a model's reply. Under every syntax it must give the same pieces whole, by characters
// and cut at random; and with no call or reasoning in it, it must come back as it is.
#include "tests/chat/calls/transcript.h"
#include "tests/fuzz/fuzzer.h"
#include "worker/base/numbers.h"
#include "worker/base/utf8.h"

static struct transcript parse(struct reply_syntax syntax, struct input reply, size_t max_bytes) {
  struct transcript transcript;
  transcript_start(&transcript, syntax);
  for (size_t at = 0, end; at < reply.size; at = end) {
    end = at + 1 + hash_step(reply.size, at) % max_bytes;
    while (end < reply.size && (reply.start[end] & 0xc0) == 0x80) end++;
    reply_parser_push(transcript.parser, reply.start + at, MIN(end, reply.size) - at);
  }
  transcript_finish(&transcript);
  return transcript;
}

static void check(struct reply_syntax syntax, struct input reply) {
  struct transcript whole = parse(syntax, reply, UINT32_MAX);
  for (size_t max_bytes = 1; max_bytes <= 16; max_bytes *= 16) {
    struct bytes cut = parse(syntax, reply, max_bytes).text;
    ASSERT(cut.count == whole.text.count && memcmp(cut.items, whole.text.items, cut.count) == 0);
    array_free(&cut);
  }
  if (!syntax.reasoning && !whole.call_count && reply.size) {
    ASSERT(whole.text.count == strlen("«C:") + reply.size);
    ASSERT(memcmp(whole.text.items + strlen("«C:"), reply.start, reply.size) == 0);
  }
  array_free(&whole.text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct input reply = {(const char *)data, utf8_valid_bytes((const char *)data, size)};
  for (enum call_format calls = CALLS_NONE; calls <= CALLS_QWEN_CODER; calls++) {
    check((struct reply_syntax){.calls = calls}, reply);
    check((struct reply_syntax){calls, calls == CALLS_MISTRAL ? REASONING_MISTRAL : REASONING_THINK,
                                .starts_in_reasoning = size % 4 == 0},
          reply);
  }
  return 0;
}
