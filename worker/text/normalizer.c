#include "worker/text/normalizer.h"

#include "worker/text/nfc.h"

static bool read_step(void *component, const json_t *json, struct error *error) {
  struct normalizer *normalizer = component;
  struct normalizer_step *step = &normalizer->steps[normalizer->step_count++];
  if (component_has(json, "type", "NFC")) {
    step->kind = NORMALIZER_NFC;
    return true;
  }
  if (component_has(json, "type", "Prepend")) {
    step->kind = NORMALIZER_PREPEND;
    return component_affix(json, "prepend", &step->content, error);
  }
  if (component_has(json, "type", "Replace")) {
    step->kind = NORMALIZER_REPLACE;
    return component_replacement(json, &step->pattern, &step->content, error);
  }
  return component_refuse(error);
}

bool normalizer_read(struct normalizer *normalizer, const json_t *root, struct error *error) {
  return component_read(root, "normalizer", "normalizers", read_step, normalizer, error);
}

static void apply_step(const struct normalizer_step *step, struct span text, struct bytes *result) {
  switch (step->kind) {
  case NORMALIZER_NFC: nfc_append(result, text); break;
  case NORMALIZER_PREPEND:
    if (text.size > 0) span_append(result, affix_span(&step->content));
    span_append(result, text);
    break;
  case NORMALIZER_REPLACE:
    span_replace(result, text, affix_span(&step->pattern), affix_span(&step->content));
    break;
  }
}

bool normalizer_apply(const struct normalizer *normalizer, struct span text, struct bytes *result,
                      struct error *error) {
  result->count = 0;
  span_append(result, text);
  for (size_t i = 0; i < normalizer->step_count; i++) {
    struct bytes next = {0};
    apply_step(&normalizer->steps[i], span_of(result), &next);
    array_free(result);
    *result = next;
    if (!component_check_growth(text.size, result->count, error)) return false;
  }
  return true;
}
