#include "tests/chat/calls/transcript.h"

#include "worker/base/utf8.h"

static const char TOOLS[] =
    "[{\"function\": {\"name\": \"now\"}},"
    " {\"function\": {\"name\": \"get\", \"parameters\": {\"properties\": {"
    "  \"text\": {\"type\": \"string\"}, \"count\": {\"type\": \"integer\"},"
    "  \"flag\": {\"type\": \"boolean\"}, \"list\": {\"type\": [\"array\", \"null\"]},"
    "  \"maybe\": {\"anyOf\": [{\"type\": \"string\"}, {\"type\": \"null\"}]},"
    "  \"level\": {\"enum\": [\"1\", \"2\"]}, \"thing\": {\"$ref\": \"#/$defs/Thing\"}}}}}]";

static void check_arguments(const struct reply_piece *piece) {
  json_t *arguments =
      json_loadb(piece->text, piece->text_bytes, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
  ASSERT(json_is_object(arguments));
  json_decref(arguments);
}

static void take(void *context, const struct reply_piece *piece) {
  struct transcript *transcript = context;
  ASSERT(piece->text_bytes > 0);
  ASSERT(utf8_valid_bytes(piece->text, piece->text_bytes) == piece->text_bytes);
  ASSERT(piece->kind != PIECE_REASONING || !transcript->text.count ||
         transcript->last_kind == PIECE_REASONING);
  bool is_call = piece->kind == PIECE_CALL;
  if (is_call) check_arguments(piece);
  if (is_call || !transcript->text.count || piece->kind != transcript->last_kind) {
    const char *kind = piece->kind == PIECE_CONTENT ? "C" : "R";
    char *label = string_format("«%s:", is_call ? piece->name : kind);
    array_append(&transcript->text, label, strlen(label));
    free(label);
  }
  array_append(&transcript->text, piece->text, piece->text_bytes);
  transcript->last_kind = piece->kind;
  transcript->call_count += is_call;
}

void transcript_start(struct transcript *transcript, struct reply_syntax syntax) {
  static json_t *tools;
  if (!tools) tools = json_loads(TOOLS, 0, NULL);
  *transcript = (struct transcript){
      .parser = reply_parser_create(syntax, tools, (struct reply_listener){take, transcript})};
  array_reserve(&transcript->text, 1);
}

void transcript_finish(struct transcript *transcript) {
  reply_parser_finish(transcript->parser);
  reply_parser_free(transcript->parser);
}
