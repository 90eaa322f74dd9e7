#include "worker/text/decoder.h"

enum stage { STARTED, BYTES_READ, FUSED, STRIPPED };

struct reader {
  struct decoder *decoder;
  enum stage stage;
};

// Goes on to stage `next`, if no later one than `latest` has been reached.
static bool advance(struct reader *reader, enum stage latest, enum stage next,
                    struct error *error) {
  if (reader->stage > latest) return error_input(error, "not supported after the step before it");
  reader->stage = next;
  return true;
}

static bool read_metaspace(struct decoder *decoder, const json_t *json, struct error *error) {
  enum prepend_scheme scheme;
  if (!component_prepend_scheme(json, &scheme, error)) return false;
  decoder->drops_first_marks = scheme != PREPEND_NEVER;
  decoder->space = (struct affix){" ", 1};
  return component_character(json, "replacement", &decoder->mark, error);
}

static bool read_marks(struct reader *reader, const json_t *json, struct error *error) {
  static const enum mark_scope SCOPES[] = {
      [STARTED] = MARKS_IN_TOKENS, [BYTES_READ] = MARKS_IN_RUNS, [FUSED] = MARKS_IN_TEXT};
  struct decoder *decoder = reader->decoder;
  if (decoder->mark.size > 0)
    return error_input(error, "only one Replace or Metaspace is supported");
  if (!advance(reader, FUSED, reader->stage, error)) return false;
  decoder->mark_scope = SCOPES[reader->stage];
  if (component_has(json, "type", "Metaspace")) return read_metaspace(decoder, json, error);
  if (!component_replacement(json, &decoder->mark, &decoder->space, error)) return false;
  return reader->stage != FUSED ||
         decoder->mark.size == span_character_bytes(*decoder->mark.text) ||
         error_input(error, "only supported for one character once the tokens are fused");
}

static bool read_strip(struct reader *reader, const json_t *json, struct error *error) {
  if (reader->stage != FUSED) return error_input(error, "only supported right after Fuse");
  reader->stage = STRIPPED;
  if (json_number_value(json_object_get(json, "stop")) != 0)
    return error_input(error, "a \"stop\" other than 0 is not supported");
  if (!component_id(json_object_get(json, "start"), &reader->decoder->strip_count, error))
    return error_prefix(error, "\"start\"");
  return component_character(json, "content", &reader->decoder->strip, error);
}

static bool read_step(void *component, const json_t *json, struct error *error) {
  struct reader *reader = component;
  struct decoder *decoder = reader->decoder;
  if (component_has(json, "type", "Replace") || component_has(json, "type", "Metaspace"))
    return read_marks(reader, json, error);
  if (component_has(json, "type", "ByteFallback")) {
    decoder->byte_fallback = true;
    return advance(reader, STARTED, BYTES_READ, error);
  }
  if (component_has(json, "type", "ByteLevel")) {
    decoder->byte_level = true;
    return advance(reader, STARTED, FUSED, error);
  }
  if (component_has(json, "type", "Fuse")) return advance(reader, FUSED, FUSED, error);
  if (component_has(json, "type", "Strip")) return read_strip(reader, json, error);
  return component_refuse(error);
}

bool decoder_read(struct decoder *decoder, const json_t *root, struct error *error) {
  decoder->joins_with_spaces = !json_is_object(json_object_get(root, "decoder"));
  struct reader reader = {.decoder = decoder};
  return component_read(root, "decoder", "decoders", read_step, &reader, error);
}
