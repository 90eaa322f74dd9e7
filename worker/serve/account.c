#include "worker/serve/account.h"

#include <inttypes.h>
#include <stdio.h>

#include "worker/base/clock.h"
#include "worker/base/log.h"
#include "worker/base/numbers.h"

enum { LOGGED_ID_BYTES = 256, FIELD_BYTES = 64 };

struct account account_open(struct service *service, const struct generate_params *params) {
  struct account account = {.service = service,
                            .number = ++service->arrivals,
                            .choice_count = params->choice_count,
                            .opened_s = clock_now_s()};
  array_append(&account.id, params->id.items, MIN(params->id.count, MAX_ID_BYTES));
  return account;
}

void account_add_submission(struct account *account, const struct choices *choices) {
  account->submitted_s = clock_now_s();
  account->prompt_tokens = choices->prompt_tokens;
}

void account_add_part(struct account *account, const struct part *part) {
  if (part->token_count && !account->completion_tokens) account->first_token_s = clock_now_s();
  account->completion_tokens += part->token_count;
  if (part->choice == 0) account->cached_tokens = (size_t)part->cached_tokens;
  if (part->end != REQUEST_RUNNING) account->ends |= 1U << part->end;
}

// Each returns `text`, or "-" for what the call has not come to.
static const char *write_ends(const struct account *account, char text[FIELD_BYTES]) {
  static const char *const NAMES[] = {[REQUEST_END_OF_SEQUENCE] = "end_of_sequence",
                                      [REQUEST_STOP_TOKEN] = "stop",
                                      [REQUEST_LENGTH] = "length",
                                      [REQUEST_NO_TOKEN] = "no_token",
                                      [REQUEST_CANCELLED] = "abort"};
  size_t used = 0;
  for (size_t end = 0; end < COUNT_OF(NAMES); end++)
    if (account->ends & 1U << end)
      used +=
          (size_t)snprintf(text + used, FIELD_BYTES - used, "%s%s", used ? "," : "", NAMES[end]);
  return used ? text : "-";
}

static const char *write_ms(const struct account *account, double time_s, char text[FIELD_BYTES]) {
  snprintf(text, FIELD_BYTES, "%.1f", (time_s - account->opened_s) * 1e3);
  return time_s > 0 ? text : "-";
}

// The id is the client's text. It comes last, where it cannot pass for another field.
static void log_account(const struct account *account, enum outcome outcome) {
  char ends[FIELD_BYTES], intake[FIELD_BYTES], first_token[FIELD_BYTES], total[FIELD_BYTES];
  log_debug("request %" PRIu64 " %s: finish=%s n=%u prompt_tokens=%zu cached_tokens=%zu "
            "completion_tokens=%zu intake_ms=%s first_token_ms=%s total_ms=%s%s%.*s",
            account->number, outcome_name(outcome), write_ends(account, ends),
            account->choice_count, account->prompt_tokens, account->cached_tokens,
            account->completion_tokens, write_ms(account, account->submitted_s, intake),
            write_ms(account, account->first_token_s, first_token),
            write_ms(account, clock_now_s(), total), account->id.count ? " id=" : "",
            (int)MIN(account->id.count, LOGGED_ID_BYTES), account->id.items);
}

void account_close(struct account *account, enum outcome outcome) {
  if (outcome == OUTCOME_OK && account->ends & 1U << REQUEST_CANCELLED) outcome = OUTCOME_CANCELLED;
  log_account(account, outcome);
  account->service->outcomes[outcome]++;
  if (outcome_is_refusal(outcome)) account->service->refusals[outcome]++;
  array_free(&account->id);
}
