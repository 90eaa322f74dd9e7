// The body is cut out of the line as text, so that it is parsed as any request's is: once, within
// the same limits, and on the intake pool.
#include "worker/cli/batch/entry.h"

#include "worker/api/openai/fields.h"
#include "worker/api/openai/openai.h"
#include "worker/api/openai/out.h"
#include "worker/api/responses/responses.h"
#include "worker/base/numbers.h"

static size_t string_end(const struct bytes *text, size_t at) {
  for (at++; at < text->count && text->items[at] != '"'; at++) at += text->items[at] == '\\';
  return MIN(at + 1, text->count);
}

// Of the first object that follows the key "body". Either is the text's size if there is none.
struct body_place {
  size_t start, end;
  bool is_cut_short;
};

static struct body_place find_body(const struct bytes *text) {
  static const char KEY[] = "\"body\"";
  struct body_place place = {.start = text->count, .end = text->count};
  bool follows_key = false;
  for (size_t at = 0, depth = 0, next; at < text->count; at = next) {
    char byte = text->items[at];
    next = byte == '"' ? string_end(text, at) : at + 1;
    if (byte == '"' && depth == 1)
      follows_key = next - at == strlen(KEY) && memcmp(text->items + at, KEY, strlen(KEY)) == 0;
    if (byte == '{' && depth == 1 && follows_key) place.start = at;
    depth += byte == '{' || byte == '[';
    depth -= depth && (byte == '}' || byte == ']');
    if (depth == 1 && place.start < at) return (struct body_place){place.start, next, false};
  }
  place.is_cut_short = place.start < text->count;
  return place;
}

// The line with an empty body. It is closed if the body was not, so that its id can still be read.
static json_t *parse_envelope(const struct bytes *text, struct body_place body,
                              struct error *error) {
  static const char MARK[] = "\xef\xbb\xbf";
  if (text->count - (body.end - body.start) > MAX_ENVELOPE_BYTES) {
    error_input(error, "apart from its body, it is over the limit of %d bytes", MAX_ENVELOPE_BYTES);
    return NULL;
  }
  size_t start =
      body.start >= strlen(MARK) && !memcmp(text->items, MARK, strlen(MARK)) ? strlen(MARK) : 0;
  struct bytes rest = {0};
  array_append(&rest, text->items + start, body.start - start);
  if (body.start < body.end) out_raw(&rest, body.is_cut_short ? "{}}" : "{}");
  array_append(&rest, text->items + body.end, text->count - body.end);
  json_error_t why;
  json_t *envelope = json_loadb(rest.items, rest.count, JSON_ALLOW_NUL, &why);
  if (!envelope) error_input(error, "it is not valid JSON: %s", why.text);
  array_free(&rest);
  return envelope;
}

static bool read_envelope(struct entry *entry, const json_t *envelope, struct error *error) {
  static const struct route *const ROUTES[] = {&OPENAI_CHAT, &OPENAI_COMPLETIONS,
                                               &OPENAI_RESPONSES};
  const json_t *method = field_get(envelope, "method");
  for (size_t i = 0; i < COUNT_OF(ROUTES); i++)
    if (field_is_text(field_get(envelope, "url"), ROUTES[i]->path)) entry->route = ROUTES[i];
  if (!json_is_object(envelope)) return error_input(error, "it is not a JSON object");
  if (!json_is_string(entry->custom_id))
    return error_input(error, "custom_id: it must be a string");
  if (method && !field_is_text(method, "POST"))
    return error_input(error, "method: it must be POST");
  return entry->route ||
         error_input(error,
                     "url: it must be /v1/chat/completions, /v1/completions or /v1/responses");
}

bool entry_read(struct entry *entry, const struct lines *line, struct error *error) {
  struct body_place body = find_body(&line->text);
  json_t *envelope = parse_envelope(&line->text, body, error);
  *entry = (struct entry){.line_number = line->number,
                          .custom_id = json_incref(field_get(envelope, "custom_id"))};
  bool is_valid = envelope && read_envelope(entry, envelope, error);
  json_decref(envelope);
  if (line->is_too_long)
    return error_input(error, "it is over the limit of %d bytes", MAX_ENTRY_BYTES);
  if (body.is_cut_short) return error_input(error, "it is not valid JSON: its body has no end");
  if (!is_valid) return false;
  array_append(&entry->body, line->text.items + body.start, body.end - body.start);
  return entry->body.count || error_input(error, "body: it must be an object");
}

void entry_free(struct entry *entry) {
  json_decref(entry->custom_id);
  array_free(&entry->body);
}

static void write_custom_id(const struct entry *entry, struct bytes *out) {
  out_raw(out, "\"custom_id\":");
  out_json(out, entry->custom_id ? entry->custom_id : json_null());
}

static void write_error(const struct entry *entry, const char *code, const char *why,
                        struct bytes *out) {
  out_format(out, ",\"error\":{\"code\":\"%s\",\"line\":%zu,\"message\":", code,
             entry->line_number);
  out_c_string(out, why);
  out_raw(out, "}");
}

// A failed request has both a response, as OpenAI gives it, and an error, as vLLM does.
void entry_write_reply(const struct entry *entry, enum status status, const struct bytes *reply,
                       struct bytes *out) {
  write_custom_id(entry, out);
  out_format(out,
             ",\"response\":{\"status_code\":%d,\"request_id\":\"req_%zu\",\"body\":", (int)status,
             entry->line_number);
  array_append(out, reply->items, reply->count);
  if (status == STATUS_OK) {
    out_raw(out, "},\"error\":null");
    return;
  }
  out_raw(out, "}");
  json_t *body = json_loadb(reply->items, reply->count, 0, NULL);
  const json_t *cause = field_get(body, "error"), *code = field_get(cause, "code");
  write_error(entry, json_string_value(code ? code : field_get(cause, "type")),
              json_string_value(field_get(cause, "message")), out);
  json_decref(body);
}

void entry_write_refusal(const struct entry *entry, const char *why, struct bytes *out) {
  write_custom_id(entry, out);
  out_raw(out, ",\"response\":null");
  write_error(entry, "invalid_line", why, out);
}
