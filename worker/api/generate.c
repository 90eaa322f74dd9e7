// One message is on its way at a time, and the next holds all that has come meanwhile. So a client
// that reads slowly gets fewer messages, and one that has stopped costs only its own tokens.
#include "worker/api/generate.h"

#include "worker/api/fields.h"
#include "worker/api/reply.h"
#include "worker/text/detokenizer.h"
#include "worker/text/stop_filter.h"

struct generation {
  struct rpc_call *call;
  struct request *request; // NULL once the last message has been sent.
  bool wants_logprobs;
  struct detokenizer *detokenizer; // NULL without a tokenizer.
  struct stop_filter *stop_filter;

  struct request_output pending;
  size_t sent_scores, sent_tokens; // Of `pending`.
  int token_count;                 // In all.
  struct bytes piece, text;
};

// Passes the latest piece of text through the stop filter. True if a stop string has matched.
static bool release_piece(struct generation *generation) {
  struct bytes *piece = &generation->piece;
  bool matched = false;
  if (generation->token_count < generation->request->min_tokens)
    array_append(&generation->text, piece->items, piece->count);
  else if (piece->count)
    matched =
        stop_filter_push(generation->stop_filter, piece->items, piece->count, &generation->text);
  piece->count = 0;
  return matched;
}

// Adds the text of a token, or with NO_TOKEN what is held back at the end. True on a stop string.
static bool add_text(struct generation *generation, int32_t id) {
  // With no token, all that could be held back is the prompt's own unfinished character.
  if (!generation->detokenizer || generation->token_count == 0) return false;
  if (id == NO_TOKEN)
    detokenizer_flush(generation->detokenizer, &generation->piece);
  else
    detokenizer_push(generation->detokenizer, id, &generation->piece);
  if (release_piece(generation)) return true;
  if (id == NO_TOKEN) stop_filter_flush(generation->stop_filter, &generation->text);
  return false;
}

// Moves pending output into `reply`, up to a stop string, and says how the stream ends with it.
static enum request_end fill_reply(struct generation *generation, struct reply *reply) {
  struct request_output *pending = &generation->pending;
  while (generation->sent_scores < pending->prompt_scores.count && !reply_is_full(reply))
    reply_add_score(reply, &pending->prompt_scores.items[generation->sent_scores++]);
  bool has_scores = reply->message.n_prompt_logprobs > 0;
  if (generation->sent_scores < pending->prompt_scores.count) return REQUEST_RUNNING;

  bool ends_on_token =
      pending->end == REQUEST_END_OF_SEQUENCE || pending->end == REQUEST_STOP_TOKEN;
  while (generation->sent_tokens < pending->generated.count) {
    if (has_scores || reply_is_full(reply)) return REQUEST_RUNNING;
    const struct token_result *token = &pending->generated.items[generation->sent_tokens++];
    reply_add_token(reply, token, generation->wants_logprobs);
    generation->token_count++;
    bool is_silent = ends_on_token && generation->sent_tokens == pending->generated.count;
    if (!is_silent && add_text(generation, token->token.id)) return REQUEST_STOP_TOKEN;
  }
  pending->prompt_scores.count = pending->generated.count = 0;
  generation->sent_scores = generation->sent_tokens = 0;
  if (pending->end != REQUEST_RUNNING && add_text(generation, NO_TOKEN)) return REQUEST_STOP_TOKEN;
  return pending->end;
}

static void finish(struct generation *generation, enum request_end end) {
  if (end == REQUEST_NO_TOKEN)
    rpc_call_finish(generation->call, RPC_INTERNAL,
                    "no token can follow the %d generated so far: the model's logits are not "
                    "finite, or logit_bias and min_tokens ban every token",
                    generation->token_count);
  else if (end == REQUEST_CANCELLED)
    rpc_call_finish(generation->call, RPC_UNAVAILABLE, "the group has stopped");
  else
    rpc_call_finish(generation->call, RPC_OK, "%s", "");
  request_abandon(generation->request);
  generation->request = NULL;
}

static void on_ready(void *context, struct rpc_call *call) {
  struct generation *generation = context;
  if (!generation->request || rpc_call_is_sending(call)) return;
  request_take_output(generation->request, &generation->pending);
  struct reply reply;
  reply_init(&reply, &generation->pending);
  enum request_end end = fill_reply(generation, &reply);
  reply.message.text = rpc_bytes(generation->text.items, generation->text.count);
  reply_set_end(&reply, end, (int)generation->request->prompt.count, generation->token_count,
                generation->pending.cached_tokens);
  if (!reply_is_empty(&reply)) rpc_call_send(call, &reply.message);
  reply_free(&reply);
  generation->text.count = 0;
  if (end != REQUEST_RUNNING) finish(generation, end);
}

static void on_close(void *context, struct rpc_call *call, enum rpc_code code, const char *why) {
  (void)call, (void)code, (void)why;
  struct generation *generation = context;
  if (generation->request) request_abandon(generation->request);
  if (generation->detokenizer) detokenizer_free(generation->detokenizer);
  stop_filter_free(generation->stop_filter);
  request_output_free(&generation->pending);
  array_free(&generation->piece);
  array_free(&generation->text);
  free(generation);
}

static void on_output(void *call) {
  rpc_call_wake(call);
}

static void submit(const struct service *service, struct generation *generation,
                   const Lockstep__V1__GenerateRequest *message) {
  const struct token_ids *prompt = &generation->request->prompt;
  generation->wants_logprobs = message->logprobs || message->top_logprobs;
  if (service->tokenizer)
    generation->detokenizer =
        detokenizer_create(service->tokenizer, prompt->items, prompt->count, false);
  for (size_t i = 0; i < message->n_stop; i++)
    stop_filter_add(generation->stop_filter, (const char *)message->stop[i].data,
                    message->stop[i].len);

  enum engine_admission admission = engine_submit(service->engine, generation->request);
  if (admission == ENGINE_QUEUE_FULL)
    rpc_call_finish(generation->call, RPC_RESOURCE_EXHAUSTED,
                    "the queue is full; try again later, or raise --max-queue");
  else if (admission == ENGINE_DRAINING)
    rpc_call_finish(generation->call, RPC_UNAVAILABLE, "the group is draining");
}

void generate_on_message(void *context, struct rpc_call *call, void *message) {
  static const struct rpc_method STREAMING = {.on_ready = on_ready, .on_close = on_close};
  struct generation *generation = NEW(struct generation, 1);
  generation->call = call;
  generation->request = request_create(on_output, call);
  generation->stop_filter = stop_filter_create();
  rpc_call_hand_over(call, &STREAMING, generation);

  struct error error;
  if (fields_read_request(context, message, generation->request, &error))
    submit(context, generation, message);
  else
    rpc_call_finish(call, RPC_INVALID_ARGUMENT, "%s", error.message);
  rpc_message_free(message);
}
