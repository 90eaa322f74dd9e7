// Clients that come, abort and leave at any moment, against an engine on a thread of its own. It is
// here for the sanitizers as much as for its own checks.
#include "tests/serve/harness.h"
#include "worker/base/numbers.h"
#include "worker/base/thread.h"

enum { CLIENTS = 3, CALLS = 300, TOKENS = 3 };

static atomic_bool is_over;

// Gives each request all of its tokens in turn.
static void *run_engine(void *argument) {
  struct engine *engine = argument;
  for (size_t next = 0; !is_over;) {
    pthread_mutex_lock(&engine->lock);
    struct request *request = next < engine->requests.count ? engine->requests.items[next++] : NULL;
    pthread_mutex_unlock(&engine->lock);
    if (!request) {
      bell_await(&engine->arrived);
    } else if (request_is_cancelled(request)) {
      request_advance(request, NULL, REQUEST_CANCELLED);
    } else {
      for (int i = 1; i <= TOKENS; i++)
        add_token(request, A, i < TOKENS ? REQUEST_RUNNING : REQUEST_LENGTH);
    }
  }
  return NULL;
}

struct client {
  struct service *service;
  uint64_t seed;
  int whole_count;
};

static uint32_t random_below(struct client *client, uint32_t limit) {
  return (uint32_t)(mix_bits(++client->seed) % limit);
}

static void make_call(struct client *client) {
  struct service *service = client->service;
  uint32_t n = 1 + random_below(client, 2);
  struct generate_params params = params_for(service, "ab c", n);
  stop_strings_add(&params.stops, "ab", 2);
  bool may_be_aborted = random_below(client, 2);
  if (may_be_aborted) array_push(&params.id, 'x');
  struct call call;
  call_open(&call, service, params);
  if (random_below(client, 4) == 0) roster_abort(service->roster, "x", 1);
  uint32_t pumps = random_below(client, 2) ? random_below(client, 3) : UINT32_MAX;
  while (!call.is_finished && pumps-- > 0) call_pump(&call);
  ASSERT(!call.is_finished || call.outcome == OUTCOME_OK || call.outcome == OUTCOME_QUEUE_FULL);
  if (call.is_finished && call.outcome == OUTCOME_OK && !may_be_aborted) {
    for (uint32_t i = 0; i < n; i++) ASSERT(call.texts[i].count == TOKENS);
    client->whole_count++;
  }
  call_close(&call);
}

static void *run_client(void *argument) {
  struct client *client = argument;
  while (client->whole_count < CALLS) make_call(client);
  return NULL;
}

static void every_call_is_counted_once_and_frees_its_seats(void **state) {
  struct service *service = *state;
  pthread_t engine = thread_start(run_engine, service->engine), threads[CLIENTS];
  struct client clients[CLIENTS];
  for (size_t i = 0; i < CLIENTS; i++) {
    clients[i] = (struct client){.service = service, .seed = i << 32};
    threads[i] = thread_start(run_client, &clients[i]);
  }
  for (size_t i = 0; i < CLIENTS; i++) pthread_join(threads[i], NULL);
  is_over = true;
  bell_ring(&service->engine->arrived);
  pthread_join(engine, NULL);

  uint64_t ended = 0;
  for (size_t i = 0; i < OUTCOME_COUNT; i++) ended += service->outcomes[i];
  assert_int_equal(ended, service->arrivals);
  assert_true(service->outcomes[OUTCOME_CANCELLED] > 0);
  struct call call;
  call_start(&call, service, params_for(service, "a", MAX_REQUESTS));
  assert_false(call.is_finished);
  assert_int_equal(roster_open_count(service->roster), 1);
  call_close(&call);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(every_call_is_counted_once_and_frees_its_seats, harness_start,
                                      harness_stop),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
