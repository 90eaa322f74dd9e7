// Generations, one step at a time: what reaches the engine and the sink, and what they hold.
#include <stdio.h>
#include <unistd.h>

#include "tests/serve/harness.h"
#include "worker/base/clock.h"
#include "worker/base/log.h"
#include "worker/base/numbers.h"

static struct request *request_at(const struct service *service, size_t index) {
  assert_in_range(index + 1, 1, service->engine->requests.count);
  return service->engine->requests.items[index];
}

static void assert_finished(const struct call *call, enum outcome outcome,
                            const char *part_of_why) {
  assert_true(call->is_finished);
  assert_string_equal(outcome_name(call->outcome), outcome_name(outcome));
  if (!strstr(call->why, part_of_why)) fail_msg("'%s' lacks '%s'", call->why, part_of_why);
}

static void assert_refused(struct service *service, struct generate_params params,
                           enum outcome cause, const char *part_of_why) {
  size_t request_count = service->engine->requests.count;
  uint64_t refusal_count = service->refusals[cause];
  int open_count = roster_open_count(service->roster);
  struct call call;
  call_start(&call, service, params);
  assert_finished(&call, cause, part_of_why);
  assert_int_equal(roster_open_count(service->roster), open_count);
  call_close(&call);
  assert_int_equal(service->engine->requests.count, request_count);
  assert_int_equal(service->refusals[cause], refusal_count + 1);
}

static struct generate_params named(const struct service *service, const char *id) {
  struct generate_params params = params_for(service, "ab", 1);
  array_append(&params.id, id, strlen(id));
  return params;
}

static void the_choices_reach_the_engine_together(void **state) {
  struct service *service = *state;
  struct generate_params params = params_for(service, "ab c", 3);
  params.sampling.seed = UINT64_MAX;
  array_append(&params.cache_salt, "salt", 4);
  struct call call;
  call_start(&call, service, params);
  assert_int_equal(service->engine->submission_count, 1);
  for (size_t i = 0; i < 3; i++) {
    const struct request *request = request_at(service, i);
    static const int32_t PROMPT[] = {BOS, MARK_AB, MARK, C};
    assert_int_equal(request->prompt.count, COUNT_OF(PROMPT));
    assert_memory_equal(request->prompt.items, PROMPT, sizeof PROMPT);
    assert_int_equal(request->max_tokens, CONTEXT - COUNT_OF(PROMPT));
    assert_int_equal(request->sampling.seed, i - 1);
    assert_text(&request->cache_salt, "salt");
  }
  call_close(&call);
  for (size_t i = 0; i < 3; i++) assert_true(request_is_cancelled(request_at(service, i)));
  assert_int_equal(service->outcomes[OUTCOME_CANCELLED], 1);
}

static void each_choice_has_its_own_place_in_the_stop_strings(void **state) {
  struct service *service = *state;
  struct generate_params params = params_for(service, "ab", 2);
  stop_strings_add(&params.stops, "bc", 2);
  struct call call;
  call_start(&call, service, params);
  struct request *first = request_at(service, 0), *second = request_at(service, 1);
  add_token(first, MARK_AB, REQUEST_RUNNING);
  add_token(second, MARK, REQUEST_RUNNING);
  add_token(second, C, REQUEST_RUNNING);
  call_pump(&call);
  add_token(first, C, REQUEST_RUNNING);
  call_pump(&call);
  assert_text(&call.texts[0], " a");
  assert_int_equal(call.ends[0], REQUEST_STOP_TOKEN);
  assert_true(request_is_cancelled(first));
  assert_false(request_is_cancelled(second) || call.is_finished);

  add_token(second, B, REQUEST_LENGTH);
  call_pump(&call);
  assert_text(&call.texts[1], " cb");
  assert_finished(&call, OUTCOME_OK, "");
  call_close(&call);
  assert_int_equal(service->outcomes[OUTCOME_OK], 1);
}

static void a_slow_reader_keeps_its_seats_until_it_has_read(void **state) {
  struct service *service = *state;
  struct call slow, next;
  call_start(&slow, service, params_for(service, "ab", MAX_REQUESTS));
  slow.is_slow = true;
  for (size_t i = 0; i < MAX_REQUESTS; i++) {
    add_token(request_at(service, i), A, REQUEST_RUNNING);
    add_token(request_at(service, i), B, REQUEST_LENGTH);
  }
  call_pump(&slow);
  assert_int_equal(slow.part_count, 1);
  assert_refused(service, params_for(service, "a", 1), OUTCOME_QUEUE_FULL, "have not read");

  call_read(&slow);
  assert_refused(service, params_for(service, "a", 2), OUTCOME_QUEUE_FULL, "3 of at most 4");
  call_start(&next, service, params_for(service, "a", 1));
  assert_int_equal(roster_open_count(service->roster), 2);

  while (slow.part_count < MAX_REQUESTS) call_read(&slow);
  assert_false(slow.is_finished);
  call_read(&slow);
  assert_finished(&slow, OUTCOME_OK, "");
  for (size_t i = 0; i < MAX_REQUESTS; i++) assert_text(&slow.texts[i], "ab");
  assert_int_equal(roster_open_count(service->roster), 1);
  call_close(&slow);
  call_close(&next);
}

static struct generate_params repeated(const struct service *service, char letter, size_t count) {
  struct generate_params params = params_defaults(service);
  for (size_t i = 0; i < count; i++) array_push(&params.text, letter);
  return params;
}

static void a_refusal_has_its_cause_and_holds_nothing(void **state) {
  struct service *service = *state;
  assert_refused(service, params_for(service, "a", MAX_REQUESTS + 1), OUTCOME_INVALID, "n: 5");
  assert_refused(service, params_for(service, "a", 0), OUTCOME_INVALID, "n:");
  assert_refused(service, params_for(service, "", 1), OUTCOME_INVALID, "empty");
  assert_refused(service, params_for(service, "\xff", 1), OUTCOME_INVALID, "UTF-8");
  assert_refused(service, repeated(service, 'c', 100), OUTCOME_TOO_LONG, "102 + 1");
  assert_refused(service, repeated(service, 'c', 20000), OUTCOME_TOO_LONG, "over 16448 tokens");
  service->engine->is_full = true;
  assert_refused(service, params_for(service, "a", 2), OUTCOME_QUEUE_FULL, "--max-queue");
}

static void a_text_that_cannot_fit_never_reaches_the_pool(void **state) {
  struct call call;
  call_open(&call, *state, repeated(*state, 'c', 4 * MIB));
  assert_finished(&call, OUTCOME_TOO_LONG, "4194304 bytes");
  call_close(&call);
}

static struct generate_params truncated(const struct service *service, size_t bytes) {
  struct generate_params params = repeated(service, 'c', bytes);
  params.kept_tokens = 1;
  return params;
}

static void a_call_in_the_pool_holds_up_nobody_and_can_be_closed(void **state) {
  struct service *service = *state;
  struct blocker blocker = BLOCKER;
  struct intake_job *job = blocker_add(&blocker, service->intake, 125 * MIB);
  bell_await(&blocker.started);
  struct call large, small;
  call_open(&large, service, truncated(service, 2 * MIB));
  assert_refused(service, truncated(service, 2 * MIB), OUTCOME_INTAKE_FULL, "128 MiB");
  call_start(&small, service, params_for(service, "a", 1));
  generation_pump(large.generation);
  assert_false(large.is_finished);
  assert_int_equal(service->engine->submission_count, 1);
  call_close(&large);
  call_close(&small);
  intake_job_close(job);
  bell_ring(&blocker.gate);
  bell_await(&blocker.freed);
}

static void an_abort_reaches_the_calls_of_its_id_wherever_they_are(void **state) {
  struct service *service = *state;
  struct call busy, other, nameless, early;
  call_start(&busy, service, named(service, "a"));
  call_start(&other, service, named(service, "ab"));
  call_start(&nameless, service, named(service, ""));
  call_open(&early, service, named(service, "a"));
  busy.is_busy = true;
  roster_abort(service->roster, "", 0);
  roster_abort(service->roster, "a", 1);
  call_pump(&busy);
  while (service->engine->submission_count < 4) call_pump(&early);
  generation_pump(other.generation);
  generation_pump(nameless.generation);
  for (size_t i = 0; i < 4; i++)
    assert_int_equal(request_is_cancelled(request_at(service, i)), i == 0 || i == 3);

  request_advance(request_at(service, 0), NULL, REQUEST_CANCELLED);
  call_read(&busy);
  assert_int_equal(busy.ends[0], REQUEST_CANCELLED);
  assert_finished(&busy, OUTCOME_OK, "");
  call_close(&busy);
  assert_int_equal(service->outcomes[OUTCOME_CANCELLED], 1);
  call_close(&other);
  call_close(&nameless);
  call_close(&early);
}

static void a_drain_lets_admitted_calls_end(void **state) {
  struct service *service = *state;
  struct call call;
  call_open(&call, service, params_for(service, "a", 1));
  roster_drain(service->roster);
  assert_refused(service, params_for(service, "a", 1), OUTCOME_DRAINING, "draining");
  call_pump(&call);
  add_token(request_at(service, 0), EOS, REQUEST_END_OF_SEQUENCE);
  call_pump(&call);
  assert_finished(&call, OUTCOME_OK, "");
  assert_false(roster_await_empty(service->roster, clock_now_s()));
  call_close(&call);
  assert_true(roster_await_empty(service->roster, clock_now_s()));
}

static void last_words_reach_every_call(void **state) {
  struct service *service = *state;
  struct call busy, early;
  call_start(&busy, service, params_for(service, "a", 2));
  busy.is_busy = true;
  call_open(&early, service, params_for(service, "a", 1));
  roster_cut_off(service->roster, "rank 1 is lost");
  roster_cut_off(service->roster, "and so on");
  call_pump(&busy);
  call_pump(&early);
  assert_finished(&busy, OUTCOME_CUT_OFF, "rank 1 is lost");
  assert_finished(&early, OUTCOME_CUT_OFF, "rank 1 is lost");
  assert_refused(service, params_for(service, "a", 1), OUTCOME_DRAINING, "rank 1 is lost");
  call_close(&busy);
  call_close(&early);
}

static void a_choice_that_fails_takes_the_others_with_it(void **state) {
  struct service *service = *state;
  struct call call;
  call_start(&call, service, params_for(service, "a", 2));
  add_token(request_at(service, 1), B, REQUEST_RUNNING);
  request_advance(request_at(service, 1), NULL, REQUEST_NO_TOKEN);
  call_pump(&call);
  assert_text(&call.texts[1], "b");
  assert_finished(&call, OUTCOME_FAILED, "the 1 generated");
  assert_true(request_is_cancelled(request_at(service, 0)));
  call_close(&call);
}

// What closing the call writes to the log. The caller frees it.
static char *logged_by_closing(struct call *call, enum log_level level) {
  FILE *log = tmpfile();
  int original = dup(STDERR_FILENO);
  dup2(fileno(log), STDERR_FILENO);
  log_set_level(level);
  call_close(call);
  log_set_level(LOG_INFO);
  dup2(original, STDERR_FILENO);
  close(original);
  char *text = NEW(char, BUFSIZ);
  assert_true(pread(fileno(log), text, BUFSIZ - 1, 0) >= 0);
  fclose(log);
  return text;
}

static void a_call_gets_one_line_at_debug_level(void **state) {
  struct service *service = *state;
  struct call call;
  call_start(&call, service, params_for(service, "", 1));
  char *line = logged_by_closing(&call, LOG_INFO);
  assert_string_equal(line, "");
  free(line);

  struct generate_params params = named(service, "x\ny");
  params.choice_count = 2;
  call_start(&call, service, params);
  request_set_cached_tokens(request_at(service, 0), 1);
  add_token(request_at(service, 0), ABC, REQUEST_RUNNING);
  add_token(request_at(service, 0), ABC, REQUEST_LENGTH);
  add_token(request_at(service, 1), EOS, REQUEST_END_OF_SEQUENCE);
  call_pump(&call);
  line = logged_by_closing(&call, LOG_DEBUG);
  double intake_ms = 0, first_token_ms = 0, total_ms = 0;
  int end = 0;
  // NOLINTNEXTLINE(cert-err34-c): `end` is set only if all of it matches.
  sscanf(line,
         "%*s debug: request 2 completed: finish=end_of_sequence,length n=2 prompt_tokens=2 "
         "cached_tokens=1 completion_tokens=3 intake_ms=%lf first_token_ms=%lf total_ms=%lf %n",
         &intake_ms, &first_token_ms, &total_ms, &end);
  assert_string_equal(line + end, "id=x\\x0ay\n");
  assert_true(0 <= intake_ms && intake_ms <= first_token_ms && first_token_ms <= total_ms);
  free(line);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, harness_start, harness_stop)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(the_choices_reach_the_engine_together),
      TEST(each_choice_has_its_own_place_in_the_stop_strings),
      TEST(a_slow_reader_keeps_its_seats_until_it_has_read),
      TEST(a_refusal_has_its_cause_and_holds_nothing),
      TEST(a_text_that_cannot_fit_never_reaches_the_pool),
      TEST(a_call_in_the_pool_holds_up_nobody_and_can_be_closed),
      TEST(an_abort_reaches_the_calls_of_its_id_wherever_they_are),
      TEST(a_drain_lets_admitted_calls_end),
      TEST(last_words_reach_every_call),
      TEST(a_choice_that_fails_takes_the_others_with_it),
      TEST(a_call_gets_one_line_at_debug_level),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
