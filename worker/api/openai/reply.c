#include "worker/api/openai/reply.h"

#include "worker/base/numbers.h"

// What a token takes in JSON: its id, and each log-probability with its text.
enum { ID_BYTES = 8, LOGPROB_BYTES = 96 };

static void take_piece(void *context, const struct reply_piece *piece) {
  struct choice *choice = context;
  size_t count = choice->blocks.count;
  if (piece->kind == PIECE_CALL) {
    if (choice->query->makes_one_call && choice->call_count) return;
    struct block call = {.kind = PIECE_CALL,
                         .name = string_format("%s", piece->name),
                         .call_index = choice->call_count++};
    call_id_make(choice->query->syntax.calls, call.id);
    array_push(&choice->blocks, call);
  } else if (!count || choice->blocks.items[count - 1].kind != piece->kind) {
    array_push(&choice->blocks, (struct block){.kind = piece->kind});
  }
  struct bytes *text = &choice->blocks.items[choice->blocks.count - 1].text;
  array_append(text, piece->text, piece->text_bytes);
}

void reply_begin(struct reply *reply) {
  const struct query *query = &reply->query;
  size_t each = query->params.choice_count, count = query->prompts.count * each;
  reply->choices.items = NEW(struct choice, count);
  reply->choices.count = reply->choices.capacity = count;
  for (size_t i = 0; i < count; i++) {
    struct choice *choice = &reply->choices.items[i];
    *choice =
        (struct choice){.index = i,
                        .query = query,
                        .prompt = &query->prompts.items[i / each],
                        .stop_token = NO_TOKEN,
                        .parser = reply_parser_create(query->syntax, query->tools,
                                                      (struct reply_listener){take_piece, choice})};
    if (i % each == 0) reply->usage.prompt_tokens += choice->prompt->ids.count;
  }
}

static void free_choice(struct choice *choice) {
  for (size_t i = 0; i < choice->blocks.count; i++) {
    array_free(&choice->blocks.items[i].text);
    free(choice->blocks.items[i].name);
  }
  array_free(&choice->blocks);
  array_free(&choice->stop_string);
  array_free(&choice->scores);
  array_free(&choice->tokens);
  reply_parser_free(choice->parser);
}

void reply_free(struct reply *reply) {
  for (size_t i = 0; i < reply->choices.count; i++) free_choice(&reply->choices.items[i]);
  array_free(&reply->choices);
  query_free(&reply->query);
}

static void end_choice(struct choice *choice, const struct part *part) {
  choice->end = part->end;
  if (part->matched_stop) {
    array_append(&choice->stop_string, part->matched_stop, part->matched_stop_bytes);
    if (choice->query->keeps_stop_string)
      reply_parser_push(choice->parser, part->matched_stop, part->matched_stop_bytes);
  } else if (part->end == REQUEST_STOP_TOKEN) {
    choice->stop_token = part->tokens[part->token_count - 1].token.id;
  }
  reply_parser_finish(choice->parser);
}

static void add_text(struct choice *choice, const struct part *part, struct news *news) {
  size_t count = choice->blocks.count;
  size_t old_bytes = count ? choice->blocks.items[count - 1].text.count : 0;
  if (part->text_bytes) reply_parser_push(choice->parser, part->text, part->text_bytes);
  if (part->end != REQUEST_RUNNING) end_choice(choice, part);
  bool has_grown = count && choice->blocks.items[count - 1].text.count > old_bytes;
  news->first_block = has_grown ? count - 1 : count;
  news->old_bytes = has_grown ? old_bytes : 0;
}

struct news reply_add_part(struct reply *reply, size_t prompt, const struct part *part) {
  const struct query *query = &reply->query;
  struct choice *choice = &reply->choices.items[prompt * query->params.choice_count + part->choice];
  struct news news = {.choice = choice,
                      .is_first = !choice->has_begun,
                      .scores = part->scores,
                      .score_count = part->score_count,
                      .tokens = part->tokens,
                      .token_count = part->token_count,
                      .place = &choice->place};
  if (news.is_first && part->choice == 0) reply->usage.cached_tokens += (size_t)part->cached_tokens;
  reply->usage.completion_tokens += part->token_count;
  reply->usage.drafted_tokens += part->drafts.drafted_tokens;
  reply->usage.accepted_tokens += part->drafts.accepted_tokens;
  choice->has_begun = true;
  choice->completion_tokens = part->completion_tokens;
  choice->cached_tokens = part->cached_tokens;
  add_text(choice, part, &news);
  if (query->streams) return news;
  if (part->score_count) array_append(&choice->scores, part->scores, part->score_count);
  if (query->logprobs != NO_LOGPROBS || query->returns_ids)
    array_append(&choice->tokens, part->tokens, part->token_count);
  return news;
}

struct news reply_whole_choice(struct reply *reply, size_t index) {
  struct choice *choice = &reply->choices.items[index];
  return (struct news){.choice = choice,
                       .is_first = true,
                       .scores = choice->scores.items,
                       .score_count = choice->scores.count,
                       .tokens = choice->tokens.items,
                       .token_count = choice->tokens.count,
                       .place = &choice->place};
}

const char *news_text(const struct news *news, size_t block, size_t *size) {
  const struct bytes *text = &news->choice->blocks.items[block].text;
  size_t old_bytes = block == news->first_block ? news->old_bytes : 0;
  *size = text->count - old_bytes;
  return text->items + old_bytes;
}

size_t reply_estimate_bytes(const struct reply *reply) {
  const struct query *query = &reply->query;
  size_t score_bytes = (query->params.top_logprobs + 1) * (size_t)LOGPROB_BYTES;
  size_t token_bytes = query->logprobs == NO_LOGPROBS ? ID_BYTES : score_bytes, bytes = 0;
  for (size_t i = 0; i < reply->choices.count; i++) {
    const struct choice *choice = &reply->choices.items[i];
    bytes += choice->prompt->text.count + choice->scores.count * score_bytes +
             choice->tokens.count * token_bytes;
    if (query->returns_ids) bytes += choice->prompt->ids.count * ID_BYTES;
    for (size_t j = 0; j < choice->blocks.count; j++) bytes += choice->blocks.items[j].text.count;
  }
  return bytes;
}
