#include "worker/api/openai/logprobs.h"

#include <math.h>

#include "worker/api/openai/out.h"
#include "worker/base/numbers.h"
#include "worker/base/utf8.h"
#include "worker/text/detokenizer.h"

// JSON has no infinity. This stands for a token that is all but impossible, as at OpenAI.
static const float LEAST_LOGPROB = -9999;

struct writer {
  const struct reply *reply;
  struct bytes *out;
  struct bytes token; // The latest that was looked up.
};

static void look_up(struct writer *writer, int32_t id, bool keeps_special) {
  const struct tokenizer *tokenizer = writer->reply->service->tokenizer;
  writer->token.count = 0;
  if (tokenizer) detokenizer_spell(tokenizer, id, keeps_special, &writer->token);
}

// A token that is part of a character is spelled out, so that no two such look alike.
static void write_token(struct writer *writer, int32_t id) {
  struct bytes *out = writer->out;
  const struct bytes *token = &writer->token;
  look_up(writer, id, true);
  if (writer->reply->query.spells_tokens_as_ids || !token->count) {
    out_format(out, "\"token_id:%d\"", id);
  } else if (utf8_valid_bytes(token->items, token->count) == token->count) {
    out_string(out, token->items, token->count);
  } else {
    out_raw(out, "\"bytes:");
    for (size_t i = 0; i < token->count; i++)
      out_format(out, "\\\\x%02x", (uint8_t)token->items[i]);
    out_raw(out, "\"");
  }
}

static void write_logprob(struct bytes *out, float logprob) {
  out_format(out, "%#.9g", fmaxf(logprob, LEAST_LOGPROB));
}

// Leaves its object open.
static void open_chat_entry(struct writer *writer, struct scored_token token) {
  struct bytes *out = writer->out;
  out_next(out);
  out_raw(out, "{\"token\":");
  write_token(writer, token.id);
  out_raw(out, ",\"logprob\":");
  write_logprob(out, token.logprob);
  out_raw(out, ",\"bytes\":[");
  for (size_t i = 0; i < writer->token.count; i++)
    out_format(out, i ? ",%d" : "%d", (uint8_t)writer->token.items[i]);
  out_raw(out, "]");
}

void logprobs_write_for_chat(const struct reply *reply, const struct news *news,
                             struct bytes *out) {
  bool has_any = reply->query.logprobs != NO_LOGPROBS && news->token_count;
  out_raw(out, has_any ? ",\"logprobs\":{\"content\":[" : ",\"logprobs\":null");
  if (!has_any) return;
  struct writer writer = {.reply = reply, .out = out};
  for (size_t i = 0; i < news->token_count; i++) {
    const struct token_result *result = &news->tokens[i];
    open_chat_entry(&writer, result->token);
    out_raw(out, ",\"top_logprobs\":[");
    for (int j = 0; j < MIN(result->alternative_count, reply->query.logprobs); j++) {
      open_chat_entry(&writer, result->alternatives[j]);
      out_raw(out, "}");
    }
    out_raw(out, "]}");
  }
  out_raw(out, "],\"refusal\":null}");
  array_free(&writer.token);
}

// The likeliest tokens, and then the position's own unless it is among them. Returns their count.
static int list_top(const struct token_result *result, int alternatives,
                    struct scored_token top[MAX_ALTERNATIVES + 1]) {
  int count = MIN(result->alternative_count, alternatives);
  bool has_own = false;
  for (int i = 0; i < count; i++) {
    top[i] = result->alternatives[i];
    has_own |= top[i].id == result->token.id;
  }
  top[count] = result->token;
  return count + !has_own;
}

// Two tokens can have one text, such as "A" and the byte 0x41. The likelier keeps the key.
static void write_top_by_text(struct writer *writer, const struct token_result *result) {
  struct bytes *out = writer->out;
  struct scored_token top[MAX_ALTERNATIVES + 1];
  size_t starts[MAX_ALTERNATIVES + 1], key_count = 0;
  int count = list_top(result, writer->reply->query.logprobs, top);
  out_raw(out, "{");
  for (int i = 0; i < count; i++) {
    size_t before = out->count;
    out_next(out);
    size_t start = out->count, earlier = 0;
    write_token(writer, top[i].id);
    while (earlier < key_count &&
           memcmp(out->items + starts[earlier], out->items + start, out->count - start) != 0)
      earlier++;
    if (earlier < key_count) {
      out->count = before;
      continue;
    }
    starts[key_count++] = start;
    out_raw(out, ":");
    write_logprob(out, top[i].logprob);
  }
  out_raw(out, "}");
}

static size_t count_characters(const char *text, size_t size) {
  size_t count = 0;
  for (size_t i = 0; i < size; i++) count += ((uint8_t)text[i] & 0xc0) != 0x80;
  return count;
}

// The echo lacks a token that the tokenizer has added, and a space that it has put before a word.
static void pass_in_echo(const struct bytes *echo, const struct bytes *token,
                         struct text_place *place) {
  for (size_t skipped = 0; skipped < token->count; skipped++) {
    size_t size = token->count - skipped;
    if (size <= echo->count - place->echo_bytes &&
        memcmp(echo->items + place->echo_bytes, token->items + skipped, size) == 0) {
      place->characters += count_characters(token->items + skipped, size);
      place->echo_bytes += size;
      return;
    }
    if (token->items[skipped] != ' ') return;
  }
}

// The positions of a completion's news: the echoed prompt's, whose first has no score, and the
// rest.
struct positions {
  const struct news *news;
  struct token_result first;
  size_t unscored_count, prompt_count, count;
};

static struct positions positions_of(const struct query *query, const struct news *news) {
  struct positions positions = {.news = news,
                                .first.token.id = news->choice->prompt->ids.items[0],
                                .unscored_count = query->echoes && news->is_first};
  positions.prompt_count = query->echoes ? positions.unscored_count + news->score_count : 0;
  positions.count = positions.prompt_count + news->token_count;
  return positions;
}

static const struct token_result *result_at(const struct positions *positions, size_t i) {
  if (i < positions->unscored_count) return &positions->first;
  if (i < positions->prompt_count) return &positions->news->scores[i - positions->unscored_count];
  return &positions->news->tokens[i - positions->prompt_count];
}

static void write_offset(struct writer *writer, const struct positions *positions, size_t i) {
  const struct bytes *echo = &positions->news->choice->prompt->text;
  struct text_place *place = positions->news->place;
  bool is_echoed = i < positions->prompt_count;
  if (!is_echoed && place->echo_bytes < echo->count)
    *place = (struct text_place){echo->count, count_characters(echo->items, echo->count)};
  out_format(writer->out, "%zu", place->characters);
  look_up(writer, result_at(positions, i)->token.id,
          is_echoed || writer->reply->query.params.text_kind == TEXT_WITH_SPECIAL_TOKENS);
  if (is_echoed)
    pass_in_echo(echo, &writer->token, place);
  else
    place->characters += count_characters(writer->token.items, writer->token.count);
}

enum column { TOKENS, TOKEN_LOGPROBS, TOP_LOGPROBS, TEXT_OFFSETS, COLUMN_COUNT };

static void write_cell(struct writer *writer, const struct positions *positions, enum column column,
                       size_t i) {
  const struct token_result *result = result_at(positions, i);
  if (column == TOKENS)
    write_token(writer, result->token.id);
  else if (column == TEXT_OFFSETS)
    write_offset(writer, positions, i);
  else if (i < positions->unscored_count)
    out_raw(writer->out, "null");
  else if (column == TOKEN_LOGPROBS)
    write_logprob(writer->out, result->token.logprob);
  else
    write_top_by_text(writer, result);
}

void logprobs_write_for_text(const struct reply *reply, const struct news *news,
                             struct bytes *out) {
  static const char *const NAMES[COLUMN_COUNT] = {"tokens", "token_logprobs", "top_logprobs",
                                                  "text_offset"};
  bool has_any = reply->query.logprobs != NO_LOGPROBS;
  out_raw(out, has_any ? ",\"logprobs\":{" : ",\"logprobs\":null");
  if (!has_any) return;
  struct writer writer = {.reply = reply, .out = out};
  struct positions positions = positions_of(&reply->query, news);
  for (enum column column = 0; column < COLUMN_COUNT; column++) {
    out_next(out);
    out_format(out, "\"%s\":[", NAMES[column]);
    for (size_t i = 0; i < positions.count; i++) {
      out_next(out);
      write_cell(&writer, &positions, column, i);
    }
    out_raw(out, "]");
  }
  out_raw(out, "}");
  array_free(&writer.token);
}

// A token's rank is known only among the alternatives.
static void write_top_by_id(struct writer *writer, const struct token_result *result) {
  struct bytes *out = writer->out;
  struct scored_token top[MAX_ALTERNATIVES + 1];
  int alternatives = MIN(result->alternative_count, writer->reply->query.prompt_logprobs);
  int count = list_top(result, alternatives, top);
  out_raw(out, ",{");
  for (int i = 0; i < count; i++) {
    out_next(out);
    out_format(out, "\"%d\":{\"logprob\":", top[i].id);
    write_logprob(out, top[i].logprob);
    if (i < alternatives)
      out_format(out, ",\"rank\":%d", i + 1);
    else
      out_raw(out, ",\"rank\":null");
    out_raw(out, ",\"decoded_token\":");
    write_token(writer, top[i].id);
    out_raw(out, "}");
  }
  out_raw(out, "}");
}

void logprobs_write_for_prompt(const struct reply *reply, const struct news *news,
                               struct bytes *out) {
  if (reply->query.prompt_logprobs == NO_LOGPROBS) return;
  struct writer writer = {.reply = reply, .out = out};
  out_raw(out, ",\"prompt_logprobs\":[null");
  for (size_t i = 0; i < news->score_count; i++) write_top_by_id(&writer, &news->scores[i]);
  out_raw(out, "]");
  array_free(&writer.token);
}
