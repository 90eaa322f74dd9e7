// One request's progress: its tokens, its pages, and how far plans have taken it.
#pragma once

#include <sys/queue.h>

#include "worker/request/request.h"
#include "worker/schedule/kv_pool.h"
#include "worker/step/step.h"

enum sequence_state { SEQUENCE_WAITING, SEQUENCE_RUNNING, SEQUENCE_ENDED };

// What speculation.c keeps of a running sequence.
struct drafting {
  struct draft_state state; // As of the latest result.
  float chance;             // That its next draft is right, once there has been a round.
  bool has_begun;
  int ordered_count;          // Drafts that its newest round is to make.
  int unsettled_count;        // Drafts in flight, by which `planned` may yet grow.
  int lookahead;              // Positions after the unplanned ones that need pages too.
  int read_count, read_pages; // What a draft model has in its cache, counted as `planned` is.
};

struct sequence {
  struct request *request;
  uint64_t arrival; // How many came before it.
  enum sequence_state state;
  TAILQ_ENTRY(sequence) in_queue;
  struct token_ids tokens; // The prompt, then each generated token once its result is in.
  int next_scored;         // The first prompt position that no plan has scored yet.
  int outputs_in_flight, samples_in_flight;
  bool has_run;

  // While it runs.
  int slot;
  int planned; // Positions that are in the cache once all plans so far have run.
  struct ARRAY_OF(int32_t) pages;
  int sent_pages;          // Those that the ranks know of.
  int offered_pages;       // Those that are reused or offered for reuse,
  struct kv_prefix prefix; // and what stands for their tokens.
  bool has_sampled;
  struct drafting drafting;
};

// Holds `request` until it is freed.
struct sequence *sequence_create(struct request *request, uint64_t arrival);
void sequence_free(struct sequence *sequence);

// Whether the request has anything to compute.
bool sequence_has_work(const struct sequence *sequence);

// That of its last token, if it runs to max_tokens. Nothing follows it, so it is never computed.
int sequence_last_position(const struct sequence *sequence);

// Positions that could be planned now.
int sequence_unplanned(const struct sequence *sequence);

// Pages that it must take before those are planned.
int sequence_missing_pages(const struct sequence *sequence);

// Starts the sequence on as many reusable pages as it may skip.
void sequence_reuse_pages(struct sequence *sequence, struct kv_pool *pool);
// Whether it could then also skip the next page that `writer` will offer.
bool sequence_would_reuse(const struct sequence *sequence, const struct sequence *writer);
void sequence_take_pages(struct sequence *sequence, struct kv_pool *pool);
// Offers its full pages below `position` for reuse.
void sequence_offer_pages(struct sequence *sequence, struct kv_pool *pool, int position);
void sequence_release_pages(struct sequence *sequence, struct kv_pool *pool);

// Adds to `plan` what the ranks need to start it in its slot.
void sequence_plan_admission(const struct sequence *sequence, struct step_plan *plan);

// Adds a row of unplanned positions to `plan`, as long as both limits, at least 1, allow.
void sequence_plan_row(struct sequence *sequence, struct step_plan *plan, int max_tokens,
                       int max_outputs);

// Writes the mask of its output in flight, once all before that have been accepted. Its
// constraint has also taken `draft_count` drafts.
void sequence_fill_mask(const struct sequence *sequence, int draft_count, uint32_t *mask,
                        int word_count);

// Takes the result of its output for `position`, and returns how the request ends with it, if it
// does. The caller tells the request of a generated token and of the end.
enum request_end sequence_accept(struct sequence *sequence, int position,
                                 const struct token_result *result);
