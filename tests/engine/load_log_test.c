// What the periodic line says of a scripted load, and when it says nothing.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <semaphore.h>
#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/base/numbers.h"
#include "worker/engine/load_log.h"

static const double PERIOD_S = 0.02;

// The last reading repeats.
struct script {
  const struct engine_load *readings;
  size_t count, next;
  sem_t ended;
};

static struct engine_load read_script(void *context) {
  struct script *script = context;
  size_t at = script->next++;
  if (at == script->count) sem_post(&script->ended);
  return script->readings[MIN(at, script->count - 1)];
}

// What is logged. Valid until the next call.
static const char *play(const struct engine_load *readings, size_t count) {
  static char text[1024];
  text[0] = '\0';
  struct script script = {.readings = readings, .count = count};
  sem_init(&script.ended, 0, 0);
  FILE *real_stderr = stderr;
  stderr = fmemopen(text, sizeof text, "w");
  struct load_log *log = load_log_start(read_script, &script, PERIOD_S);
  sem_wait(&script.ended);
  load_log_stop(log);
  fclose(stderr);
  stderr = real_stderr;
  sem_destroy(&script.ended);
  return text;
}

static double number_after(const char *text, const char *label) {
  assert_non_null(strstr(text, label));
  return strtod(strstr(text, label) + strlen(label), NULL);
}

static void an_idle_engine_is_silent(void **state) {
  (void)state;
  struct engine_load idle = {.steps = 5, .generated_tokens = 5, .kv_tokens_total = 64};
  assert_string_equal(play((struct engine_load[]){idle, idle, idle}, 3), "");
}

static void a_period_of_work_gets_one_line_of_its_own_rates(void **state) {
  (void)state;
  const struct engine_load readings[] = {
      {.steps = 1, .prefilled_tokens = 90000, .generated_tokens = 500, .preemptions = 4},
      {.steps = 9,
       .prefilled_tokens = 93000,
       .generated_tokens = 1500,
       .preemptions = 6,
       .kv_tokens_total = 64}};
  double started_s = clock_now_s();
  const char *text = play(readings, COUNT_OF(readings));
  double elapsed_s = clock_now_s() - started_s, generated = number_after(text, "generation ");
  assert_string_equal(strchr(text, ';'),
                      "; requests: 0 running, 0 waiting, 2 preempted; KV cache 0.0% used\n");
  assert_true(1000 / elapsed_s <= generated && generated <= 1000 / PERIOD_S);
  assert_float_equal(number_after(text, "info: prefill "), 3 * generated, 0.5);
}

static void a_step_that_outlasts_a_period_is_work(void **state) {
  (void)state;
  struct engine_load idle = {.kv_tokens_total = 64}, busy = idle;
  busy.running_requests = 2, busy.waiting_requests = 3, busy.kv_tokens_used = 16;
  assert_string_equal(strstr(play((struct engine_load[]){busy, busy, idle}, 3), "info: "),
                      "info: prefill 0.0 tokens/s, generation 0.0 tokens/s; requests: 2 running, "
                      "3 waiting, 0 preempted; KV cache 25.0% used\n");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_idle_engine_is_silent),
      cmocka_unit_test(a_period_of_work_gets_one_line_of_its_own_rates),
      cmocka_unit_test(a_step_that_outlasts_a_period_is_work),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
