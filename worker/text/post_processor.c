#include "worker/text/post_processor.h"

static bool read_special_token(const json_t *template, const json_t *piece, struct token_ids *side,
                               struct error *error) {
  const json_t *reference = json_object_get(piece, "SpecialToken");
  const char *name = component_text(json_object_get(reference, "id")).start;
  const json_t *token = json_object_get(json_object_get(template, "special_tokens"), name);
  const json_t *ids = json_object_get(token, "ids");
  if (!json_is_array(ids)) return error_input(error, "no ids for the token \"%.64s\"", name);
  if (side->count + json_array_size(ids) > TOKENIZER_MAX_TEMPLATE_IDS)
    return error_input(error, "more ids than the limit of %d", TOKENIZER_MAX_TEMPLATE_IDS);
  for (size_t i = 0; i < json_array_size(ids); i++) {
    int32_t id;
    if (!component_id(json_array_get(ids, i), &id, error))
      return error_prefix(error, "the id of \"%.64s\"", name);
    array_push(side, id);
  }
  return true;
}

static bool read_step(void *component, const json_t *json, struct error *error) {
  struct post_processor *processor = component;
  if (component_has(json, "type", "ByteLevel")) return true; // It only adjusts offsets.
  if (!component_has(json, "type", "TemplateProcessing")) return component_refuse(error);
  if (processor->has_template) return error_input(error, "a second template is not supported");
  processor->has_template = true;

  const json_t *pieces = json_object_get(json, "single");
  size_t text_count = 0;
  for (size_t i = 0; i < json_array_size(pieces); i++) {
    const json_t *piece = json_array_get(pieces, i);
    struct token_ids *side = text_count ? &processor->after : &processor->before;
    if (component_has(json_object_get(piece, "Sequence"), "id", "A"))
      text_count++;
    else if (!read_special_token(json, piece, side, error))
      return false;
  }
  return text_count == 1 || error_input(error, "\"single\" must hold the sequence A once");
}

bool post_processor_read(struct post_processor *processor, const json_t *root,
                         struct error *error) {
  return component_read(root, "post_processor", "processors", read_step, processor, error);
}

void post_processor_free(struct post_processor *processor) {
  array_free(&processor->before);
  array_free(&processor->after);
}

void post_processor_apply(const struct post_processor *processor, const struct token_ids *text,
                          struct token_ids *ids) {
  const struct token_ids *before = &processor->before, *after = &processor->after;
  bool has_bos = before->count > 0 && text->count > 0 && text->items[0] == before->items[0];
  array_append(ids, before->items, before->count);
  for (size_t i = has_bos ? 1 : 0; i < text->count; i++) array_push(ids, text->items[i]);
  array_append(ids, after->items, after->count);
}
