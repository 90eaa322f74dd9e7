#include "worker/cli/bench/perplexity.h"

#include <math.h>

#include "worker/base/clock.h"
#include "worker/base/log.h"

static const double REPORT_PERIOD_S = 10;

// The sum of the logprobs of all but the first, or NaN if the logits are not finite.
static double score_window(struct engine *engine, const int32_t *ids, size_t count,
                           bool gathers_logits) {
  struct request *request = request_create(NULL, NULL);
  array_append(&request->prompt, ids, count);
  request->max_tokens = 0;
  request->score_from = 1;
  request->sampling.alternative_count = gathers_logits;
  ASSERT(engine_submit(engine, &request, 1));
  engine_await_idle(engine);
  struct request_output output = {0};
  request_take_output(request, &output);
  request_abandon(request);
  double sum = output.end == REQUEST_LENGTH && output.prompt_scores.count == count - 1 ? 0 : NAN;
  for (size_t i = 0; i < output.prompt_scores.count; i++)
    sum += output.prompt_scores.items[i].token.logprob;
  request_output_free(&output);
  return sum;
}

bool perplexity_measure(struct group *group, const struct token_ids *ids, int window,
                        struct logits_tap tap, double *perplexity, struct error *error) {
  rank_tap_logits(group->rank, tap);
  double sum = 0, reported_s = clock_now_s();
  for (size_t first = 0; first + 1 < ids->count && isfinite(sum); first += (size_t)window - 1) {
    if (clock_now_s() > reported_s + REPORT_PERIOD_S) {
      log_info("%zu of %zu tokens are scored", first, ids->count - 1);
      reported_s = clock_now_s();
    }
    sum += score_window(group->service.engine, ids->items + first,
                        MIN((size_t)window, ids->count - first), tap.take != NULL);
  }
  rank_tap_logits(group->rank, (struct logits_tap){0});
  *perplexity = exp(-sum / (double)(ids->count - 1));
  return isfinite(*perplexity) || error_failure(error, "the model's logits are not finite");
}
