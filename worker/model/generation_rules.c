// The generation settings that only the leader needs. What cannot be followed is named in a
// warning, and never keeps a checkpoint from serving.
#include <math.h>

#include "worker/base/file.h"
#include "worker/base/log.h"
#include "worker/base/numbers.h"
#include "worker/model/config.h"
#include "worker/model/layout.h"

// The keys of transformers' GenerationConfig, and those of vLLM, that change what is generated and
// are not applied. A number or flag that is `neutral` changes nothing; nor does an empty list.
struct unapplied_key {
  const char *name;
  double neutral;
  const char *request_field; // That does the like, or NULL.
};

static const struct unapplied_key UNAPPLIED_KEYS[] = {
    {"max_new_tokens", NAN, "max_tokens"},
    {"min_new_tokens", 0, "min_tokens"},
    {"min_length", 0, "min_tokens"},
    {"num_return_sequences", 1, "n"},
    {"sequence_bias", NAN, "logit_bias"},
    {"presence_penalty", 0, "presence_penalty"},
    {"frequency_penalty", 0, "frequency_penalty"},
    {"max_time", NAN, NULL},
    {"num_beams", 1, NULL}, // The other settings of a beam search do nothing without it.
    {"top_h", NAN, NULL},
    {"typical_p", 1, NULL},
    {"epsilon_cutoff", 0, NULL},
    {"eta_cutoff", 0, NULL},
    {"no_repeat_ngram_size", 0, NULL},
    {"encoder_no_repeat_ngram_size", 0, NULL},
    {"encoder_repetition_penalty", 1, NULL},
    {"exponential_decay_length_penalty", NAN, NULL},
    {"begin_suppress_tokens", NAN, NULL},
    {"forced_bos_token_id", NAN, NULL},
    {"force_bos_token_to_be_generated", 0, NULL},
    {"forced_eos_token_id", NAN, NULL},
    {"forced_decoder_ids", NAN, NULL},
    {"force_words_ids", NAN, NULL},
    {"constraints", NAN, NULL},
    {"remove_invalid_values", 0, NULL},
    {"token_healing", 0, NULL},
    {"guidance_scale", 1, NULL},
    {"penalty_alpha", 0, NULL},
    {"dola_layers", NAN, NULL},
    {"watermarking_config", NAN, NULL},
};

// Applied from GENERATION_FILE alone. Old versions of transformers wrote these values, their
// defaults, into every CONFIG_FILE.
static const struct unapplied_key SAMPLING_KEYS[] = {
    {"temperature", 1, "temperature"},
    {"top_k", 50, "top_k"},
    {"top_p", 1, "top_p"},
    {"min_p", 0, "min_p"},
    {"repetition_penalty", 1, "repetition_penalty"},
};
enum { OLD_DEFAULT_MAX_LENGTH = 20 };

struct reader {
  struct settings file;
  const char *file_name;
  int vocab_size;
  struct generation_settings *generation;
};

static bool is_neutral(const json_t *value, double neutral) {
  if (json_is_array(value)) return json_array_size(value) == 0;
  if (json_is_boolean(value)) return json_is_true(value) == (neutral == 1);
  return !value || (json_is_number(value) && json_number_value(value) == neutral);
}

static void warn_of_keys(const struct reader *reader, const struct unapplied_key *keys,
                         size_t count) {
  for (const struct unapplied_key *key = keys; key < keys + count; key++)
    if (!is_neutral(settings_get(reader->file, key->name), key->neutral))
      log_warning("%s: %s is not applied%s%s", reader->file_name, key->name,
                  key->request_field ? "; a request can set " : "",
                  key->request_field ? key->request_field : "");
}

static void warn_of_max_length(const struct reader *reader, int max_context) {
  double length = json_number_value(settings_get(reader->file, "max_length"));
  if (length > 0 && length < max_context && length != OLD_DEFAULT_MAX_LENGTH)
    log_warning("%s: max_length is not applied; see --max-context, and a request's max_tokens",
                reader->file_name);
}

static bool contains(const int32_t *ids, int count, double id) {
  for (int i = 0; i < count; i++)
    if (ids[i] == id) return true;
  return false;
}

static bool ban_id(const struct reader *reader, const json_t *value) {
  struct generation_settings *generation = reader->generation;
  double id = json_number_value(value);
  if (!json_is_number(value) || id != floor(id)) return false;
  if (id < 0 || id >= reader->vocab_size) return true; // Never sampled.
  if (generation->banned_count == MODEL_MAX_BANNED_IDS) return false;
  generation->banned_ids[generation->banned_count++] = (int32_t)id;
  return true;
}

// As in transformers, an end id is no bad word.
static bool ban_word(const struct reader *reader, const json_t *word) {
  const struct generation_settings *generation = reader->generation;
  const json_t *id = json_array_get(word, 0);
  return json_array_size(word) == 1 && json_is_number(id) &&
         (contains(generation->eos_ids, generation->eos_count, json_number_value(id)) ||
          ban_id(reader, id));
}

static bool add_stop(const struct reader *reader, const json_t *value) {
  struct generation_settings *generation = reader->generation;
  const char *stop = plain_string(value);
  if (!stop || !*stop || strlen(stop) > MODEL_MAX_STOP_BYTES ||
      generation->stop_count == MODEL_MAX_STOPS)
    return false;
  memcpy(generation->stops[generation->stop_count++], stop, strlen(stop) + 1);
  return true;
}

// Passes each entry of a list to `apply`, or a value that is no list. Returns how many it refused.
static size_t apply_each(const struct reader *reader, const char *key,
                         bool (*apply)(const struct reader *, const json_t *)) {
  const json_t *list = settings_get(reader->file, key);
  if (!json_is_array(list)) return list && !apply(reader, list);
  size_t refused = 0;
  for (size_t i = 0; i < json_array_size(list); i++)
    refused += !apply(reader, json_array_get(list, i));
  return refused;
}

static void read_lists(const struct reader *reader) {
  size_t refused = apply_each(reader, "suppress_tokens", ban_id);
  if (refused)
    log_warning("%s: suppress_tokens is not applied for %zu of its entries; up to %d ids are",
                reader->file_name, refused, MODEL_MAX_BANNED_IDS);
  refused = apply_each(reader, "bad_words_ids", ban_word);
  if (refused)
    log_warning("%s: bad_words_ids is not applied for %zu of its entries; up to %d words of one "
                "token are",
                reader->file_name, refused, MODEL_MAX_BANNED_IDS);
  refused = apply_each(reader, "stop_strings", add_stop);
  if (refused)
    log_warning("%s: stop_strings is not applied for %zu of its entries; up to %d strings of 1 to "
                "%d bytes are",
                reader->file_name, refused, MODEL_MAX_STOPS, MODEL_MAX_STOP_BYTES);
}

static void add_tokenizer_eos(int32_t id, struct model_config *config) {
  struct generation_settings *generation = &config->generation;
  if (id < 0 || contains(generation->eos_ids, generation->eos_count, id)) return;
  if (id >= config->vocab_size)
    log_warning("the tokenizer's eos_token has id %d, which the model lacks, so it ends no text",
                id);
  else if (generation->eos_count == MODEL_MAX_EOS_IDS)
    log_warning("the tokenizer's eos_token ends no text: the model has %d end ids, the limit",
                MODEL_MAX_EOS_IDS);
  else
    generation->eos_ids[generation->eos_count++] = id;
}

void generation_add_rules(const char *folder, int32_t tokenizer_eos_id,
                          struct model_config *config) {
  bool has_own_file = file_exists(folder, GENERATION_FILE);
  struct error error = {0};
  struct reader reader = {.file.fault = &error,
                          .file_name = has_own_file ? GENERATION_FILE : CONFIG_FILE,
                          .vocab_size = config->vocab_size,
                          .generation = &config->generation};
  if (settings_open(folder, reader.file_name, &reader.file)) {
    read_lists(&reader);
    warn_of_keys(&reader, UNAPPLIED_KEYS, COUNT_OF(UNAPPLIED_KEYS));
    if (!has_own_file) warn_of_keys(&reader, SAMPLING_KEYS, COUNT_OF(SAMPLING_KEYS));
    warn_of_max_length(&reader, config->max_context);
    settings_close(folder, reader.file_name, reader.file);
  } else {
    log_warning("%s", error.message);
  }
  add_tokenizer_eos(tokenizer_eos_id, config);
}
