// What --speculate names, and whether it suits the group's model.
#pragma once

#include "worker/group/options.h"
#include "worker/model/checkpoint.h"
#include "worker/step/step.h"

// A draft model or head. All zero where there is none.
struct drafter {
  char *folder;
  struct model_config *config;
  struct checkpoint *checkpoint;
};

// Once its config has been read.
struct draft_limits drafter_limits(const struct drafter *drafter,
                                   const struct group_options *options);

// Each of these does nothing unless the options name a draft model. In order, they fetch its config
// and perhaps its weights, check it against the `target`, and open its checkpoint. The first also
// refuses options of speculation that would have no effect.
bool drafter_find(struct drafter *drafter, const struct group_options *options, bool needs_weights,
                  struct error *error);
bool drafter_read_config(struct drafter *drafter, const struct group_options *options,
                         const struct model_config *target, struct error *error);
bool drafter_open(struct drafter *drafter, const struct group_options *options,
                  struct error *error);

// A few words by which ranks tell that they have the same drafter.
bool drafter_describe(const struct drafter *drafter, const struct group_options *options,
                      char *text, size_t size, struct error *error);

void drafter_free(struct drafter *drafter);
