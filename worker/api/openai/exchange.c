#include "worker/api/openai/exchange.h"

#include "worker/api/openai/errand.h"
#include "worker/serve/generation.h"

// Events are gathered up to this size for one write, and a whole reply past it is an intake job.
enum { QUICK_BYTES = 64 << 10 };

enum { MAX_WHOLE_REPLY_BYTES = 120 << 20 };

enum stage { STAGE_READING, STAGE_GENERATING, STAGE_WRITING, STAGE_FINISHED };

// The generation of one prompt.
struct strand {
  struct exchange *exchange;
  struct generation *generation;
  bool is_finished;
};

struct exchange {
  struct service *service;
  struct outlet outlet;
  struct errand *errand;
  enum stage stage;
  struct intake_job *reading, *writing; // They count for what they have made until the end.

  struct strand *strands;
  size_t strand_count, open_count, turn;
  struct bytes events; // That the outlet has yet to get.
  bool has_streamed;
};

static void wake(void *context) {
  const struct strand *strand = context;
  strand->exchange->outlet.wake(strand->exchange->outlet.context);
}

static bool is_busy(void *context) {
  const struct exchange *exchange = ((const struct strand *)context)->exchange;
  return exchange->events.count >= QUICK_BYTES ||
         (exchange->has_streamed && exchange->outlet.is_busy(exchange->outlet.context));
}

static void take_part(void *context, const struct part *part) {
  const struct strand *strand = context;
  struct exchange *exchange = strand->exchange;
  struct reply *reply = &exchange->errand->reply;
  const struct dialect *dialect = exchange->errand->route->dialect;
  struct news news = reply_add_part(reply, (size_t)(strand - exchange->strands), part);
  if (!reply->query.streams) return;
  if (!exchange->has_streamed && dialect->stream_start)
    dialect->stream_start(reply, &exchange->events);
  exchange->has_streamed = true;
  dialect->stream_news(reply, &news, &exchange->events);
}

static void end_strand(void *context, enum outcome outcome, const char *why) {
  struct strand *strand = context;
  struct errand *errand = strand->exchange->errand;
  strand->is_finished = true;
  strand->exchange->open_count--;
  if (outcome != OUTCOME_OK && errand->outcome == OUTCOME_OK) errand_fail(errand, outcome, why);
}

static struct sink add_strand(struct exchange *exchange) {
  struct strand *strand = &exchange->strands[exchange->strand_count++];
  strand->exchange = exchange;
  exchange->open_count++;
  return (struct sink){wake, is_busy, take_part, end_strand, strand};
}

// Those that have finished stay on the roster, so that a drain or the last words wait for the
// reply.
static void close_strands(struct exchange *exchange, bool closes_finished) {
  for (size_t i = 0; i < exchange->strand_count; i++) {
    struct strand *strand = &exchange->strands[i];
    if (!strand->generation || (strand->is_finished && !closes_finished)) continue;
    generation_close(strand->generation);
    strand->generation = NULL;
  }
}

static void finish(struct exchange *exchange) {
  struct errand *errand = exchange->errand;
  const struct dialect *dialect = errand->route->dialect;
  bool has_failed = errand->outcome != OUTCOME_OK;
  const struct outlet *outlet = &exchange->outlet;
  close_strands(exchange, false);
  exchange->stage = STAGE_FINISHED;
  if (exchange->has_streamed) {
    if (has_failed)
      dialect->stream_error(&errand->reply, &errand->failure, &exchange->events);
    else
      dialect->stream_end(&errand->reply, &exchange->events);
    outlet->stream(outlet->context, &exchange->events, true);
  } else {
    if (has_failed) dialect->write_error(&errand->failure, &errand->out);
    outlet->answer(outlet->context, has_failed ? errand->failure.status : STATUS_OK, &errand->out);
  }
}

// Counts it as any other transport would.
static void refuse(struct exchange *exchange) {
  const struct errand *errand = exchange->errand;
  if (errand->route->read) {
    struct generate_params params = {0};
    exchange->strands = NEW(struct strand, 1);
    exchange->strands[0].generation = generation_refuse(
        exchange->service, &params, add_strand(exchange), errand->outcome, errand->failure.message);
  } else {
    exchange->service->refusals[errand->outcome]++;
  }
  finish(exchange);
}

static struct intake_job *add_job(struct exchange *exchange, struct intake_work work) {
  work.data = exchange->errand;
  work.free = errand_release;
  work.wake = exchange->outlet.wake;
  work.context = exchange->outlet.context;
  exchange->errand->holders++;
  struct error error;
  struct intake_job *job = intake_add(exchange->service->intake, work, &error);
  if (!job) errand_fail(exchange->errand, OUTCOME_INTAKE_FULL, error.message);
  return job;
}

struct exchange *exchange_open(struct service *service, const struct route *route,
                               struct bytes *body, struct outlet outlet) {
  struct exchange *exchange = NEW(struct exchange, 1);
  size_t bytes = body->count;
  *exchange = (struct exchange){
      .service = service, .outlet = outlet, .errand = errand_create(service, route, body)};
  exchange->reading = add_job(exchange, (struct intake_work){.bytes = bytes, .run = errand_read});
  if (!exchange->reading) refuse(exchange);
  return exchange;
}

static void open_strands(struct exchange *exchange) {
  const struct errand *errand = exchange->errand;
  const struct query *query = &errand->reply.query;
  exchange->stage = STAGE_GENERATING;
  exchange->strands = NEW(struct strand, query->prompts.count);
  for (size_t i = 0; i < query->prompts.count && errand->outcome == OUTCOME_OK; i++) {
    struct generate_params params = query_params(query, &query->prompts.items[i]);
    exchange->strands[i].generation =
        generation_open(exchange->service, &params, add_strand(exchange));
  }
}

static void take_request(struct exchange *exchange) {
  struct errand *errand = exchange->errand;
  if (errand->reply.query.streams && !exchange->outlet.stream)
    errand_fail(errand, OUTCOME_INVALID, "stream: this reply cannot be streamed");
  if (errand->outcome != OUTCOME_OK)
    refuse(exchange);
  else if (errand->route->read)
    open_strands(exchange);
  else
    finish(exchange);
}

static void write_whole(struct exchange *exchange) {
  struct errand *errand = exchange->errand;
  size_t bytes = reply_estimate_bytes(&errand->reply);
  if (bytes < QUICK_BYTES)
    errand_write(errand, SIZE_MAX);
  else if (bytes > MAX_WHOLE_REPLY_BYTES)
    errand_fail(errand, OUTCOME_INVALID,
                "stream: the reply is too large to send whole; stream it, or ask for fewer "
                "choices or log-probabilities");
  else
    exchange->writing =
        add_job(exchange, (struct intake_work){.bytes = bytes, .run = errand_write});
  exchange->stage = STAGE_WRITING;
  if (!exchange->writing) finish(exchange);
}

// Each pump starts at another prompt, so that a slow client hears of all of them.
static void pump_strands(struct exchange *exchange) {
  const struct errand *errand = exchange->errand;
  size_t count = exchange->strand_count, first = exchange->turn++;
  for (size_t i = 0; i < count && errand->outcome == OUTCOME_OK; i++)
    generation_pump(exchange->strands[(first + i) % count].generation);
  if (errand->outcome != OUTCOME_OK || (!exchange->open_count && exchange->has_streamed))
    finish(exchange);
  else if (!exchange->open_count)
    write_whole(exchange);
  else if (exchange->events.count)
    exchange->outlet.stream(exchange->outlet.context, &exchange->events, false);
}

void exchange_pump(struct exchange *exchange) {
  if (exchange->stage == STAGE_READING && intake_job_is_done(exchange->reading))
    take_request(exchange);
  if (exchange->stage == STAGE_GENERATING) pump_strands(exchange);
  if (exchange->stage == STAGE_WRITING && intake_job_is_done(exchange->writing)) finish(exchange);
}

void exchange_close(struct exchange *exchange) {
  close_strands(exchange, true);
  if (exchange->reading) intake_job_close(exchange->reading);
  if (exchange->writing) intake_job_close(exchange->writing);
  errand_release(exchange->errand);
  array_free(&exchange->events);
  free(exchange->strands);
  free(exchange);
}
