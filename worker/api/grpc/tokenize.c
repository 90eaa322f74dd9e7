// Tokenize and Detokenize, which are worked out and answered on the intake pool. A reply counts
// against the pool's limits until its call has closed.
#include "worker/api/grpc/inference.h"
#include "worker/api/grpc/stream.h"
#include "worker/serve/tokenizing.h"

struct question {
  struct service *service;
  struct rpc_call *call; // Held.
  void *message;
};

// Each of these returns the bytes that it has left with the call.
static size_t refuse(struct service *service, struct rpc_call *call, enum outcome cause,
                     const char *why) {
  service->refusals[cause]++;
  stream_finish(call, cause, why);
  return 0;
}

static size_t answer(const struct question *question, const ProtobufCMessage *reply,
                     size_t room_bytes) {
  size_t bytes = protobuf_c_message_get_packed_size(reply);
  if (bytes > room_bytes)
    return refuse(question->service, question->call, OUTCOME_INTAKE_FULL,
                  "too many replies wait for their clients to read them; try again later");
  rpc_call_answer(question->call, reply);
  return bytes;
}

static size_t conclude(struct question *question, const ProtobufCMessage *reply_or_null,
                       const struct error *error, size_t room_bytes) {
  rpc_message_free(question->message);
  question->message = NULL;
  return reply_or_null ? answer(question, reply_or_null, room_bytes)
                       : refuse(question->service, question->call, OUTCOME_INVALID, error->message);
}

static size_t tokenize(void *data, size_t room_bytes) {
  struct question *question = data;
  const Lockstep__V1__TokenizeRequest *request = question->message;
  struct token_ids ids = {0};
  struct error error;
  bool is_valid =
      tokenizing_encode(question->service, (const char *)request->text.data, request->text.len,
                        request->add_special_tokens, SIZE_MAX, &ids, &error);
  Lockstep__V1__TokenIds reply = LOCKSTEP__V1__TOKEN_IDS__INIT;
  reply.ids = (uint32_t *)ids.items;
  reply.n_ids = ids.count;
  size_t bytes = conclude(question, is_valid ? &reply.base : NULL, &error, room_bytes);
  array_free(&ids);
  return bytes;
}

static size_t detokenize(void *data, size_t room_bytes) {
  struct question *question = data;
  const Lockstep__V1__TokenIds *request = question->message;
  struct bytes text = {0};
  struct error error;
  bool is_valid = tokenizing_decode(question->service, (const int32_t *)request->ids,
                                    request->n_ids, &text, &error);
  Lockstep__V1__DetokenizeResponse reply = LOCKSTEP__V1__DETOKENIZE_RESPONSE__INIT;
  reply.text = rpc_bytes(text.items, text.count);
  size_t bytes = conclude(question, is_valid ? &reply.base : NULL, &error, room_bytes);
  array_free(&text);
  return bytes;
}

static void free_question(void *data) {
  struct question *question = data;
  if (question->message) rpc_message_free(question->message);
  rpc_call_release(question->call);
  free(question);
}

static void on_close(void *job, struct rpc_call *call, enum rpc_code code, const char *why) {
  (void)call, (void)code, (void)why;
  intake_job_close(job);
}

static void ask(struct service *service, struct rpc_call *call, void *message,
                struct intake_work work) {
  static const struct rpc_method WAITING = {.on_close = on_close};
  struct question *question = work.data = NEW(struct question, 1);
  *question = (struct question){service, call, message};
  rpc_call_hold(call);
  work.free = free_question;
  struct error error;
  struct intake_job *job = intake_add(service->intake, work, &error);
  if (job)
    rpc_call_hand_over(call, &WAITING, job);
  else
    refuse(service, call, OUTCOME_INTAKE_FULL, error.message);
}

void inference_on_tokenize(void *context, struct rpc_call *call, void *message) {
  Lockstep__V1__TokenizeRequest *request = message;
  ask(context, call, message, (struct intake_work){.bytes = request->text.len, .run = tokenize});
}

void inference_on_detokenize(void *context, struct rpc_call *call, void *message) {
  Lockstep__V1__TokenIds *request = message;
  ask(context, call, message,
      (struct intake_work){.bytes = request->n_ids * sizeof *request->ids, .run = detokenize});
}
