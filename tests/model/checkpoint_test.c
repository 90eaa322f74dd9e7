// Safetensors checkpoints: the right values from good ones, and the cause from bad ones.
#include "worker/model/checkpoint.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/model/folder.h"
#include "worker/base/array.h"
#include "worker/base/numbers.h"

#define SINGLE "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define LAYER "model.layers.0."

// FFN is large enough for a read to take several calls, and a conversion several blocks.
enum { HIDDEN = 40, FFN = 7000, VOCAB = 11, QUERY = 8, KV = 4 };

struct tensor {
  const char *name;
  enum weight_role role; // Also chooses the values.
  int rows, columns;     // No columns for a vector.
};

static const struct tensor TENSORS[] = {
    {"lm_head.weight", WEIGHT_HEAD, VOCAB, HIDDEN},
    {"model.embed_tokens.weight", WEIGHT_EMBEDDING, VOCAB, HIDDEN},
    {"model.norm.weight", WEIGHT_FINAL_NORM, HIDDEN, 0},
    {LAYER "input_layernorm.weight", WEIGHT_ATTENTION_NORM, HIDDEN, 0},
    {LAYER "self_attn.q_proj.weight", WEIGHT_QUERY, QUERY, HIDDEN},
    {LAYER "self_attn.k_proj.weight", WEIGHT_KEY, KV, HIDDEN},
    {LAYER "self_attn.v_proj.weight", WEIGHT_VALUE, KV, HIDDEN},
    {LAYER "self_attn.o_proj.weight", WEIGHT_OUT, HIDDEN, QUERY},
    {LAYER "self_attn.q_proj.bias", WEIGHT_QUERY_BIAS, QUERY, 0},
    {LAYER "self_attn.k_proj.bias", WEIGHT_KEY_BIAS, KV, 0},
    {LAYER "self_attn.v_proj.bias", WEIGHT_VALUE_BIAS, KV, 0},
    {LAYER "self_attn.o_proj.bias", WEIGHT_OUT_BIAS, HIDDEN, 0},
    {LAYER "self_attn.q_norm.weight", WEIGHT_QUERY_NORM, KV, 0},
    {LAYER "self_attn.k_norm.weight", WEIGHT_KEY_NORM, KV, 0},
    {LAYER "post_attention_layernorm.weight", WEIGHT_FFN_NORM, HIDDEN, 0},
    {LAYER "mlp.gate_proj.weight", WEIGHT_GATE, FFN, HIDDEN},
    {LAYER "mlp.up_proj.weight", WEIGHT_UP, FFN, HIDDEN},
    {LAYER "mlp.down_proj.weight", WEIGHT_DOWN, HIDDEN, FFN},
    {LAYER "mlp.gate_proj.bias", WEIGHT_GATE_BIAS, FFN, 0},
    {LAYER "mlp.up_proj.bias", WEIGHT_UP_BIAS, FFN, 0},
    {LAYER "mlp.down_proj.bias", WEIGHT_DOWN_BIAS, HIDDEN, 0},
};

enum { TENSOR_COUNT = COUNT_OF(TENSORS), UNTOUCHED = 0xa5 };

static const struct model_config CONFIG = {
    .layer_count = 1,
    .hidden_size = HIDDEN,
    .ffn_size = FFN,
    .vocab_size = VOCAB,
    .head_count = 2,
    .kv_head_count = 1,
    .head_size = KV,
    .qkv_bias = true,
    .out_bias = true,
    .ffn_bias = true,
    .qk_norm = true,
};

// Exact in every dtype.
static float value_at(enum weight_role role, int row, int column) {
  return (float)(hash_step(hash_step(role, (uint64_t)row), (uint64_t)column) % 256) - 128;
}

static void write_raw(const char *name, const char *header, const void *data, size_t data_bytes) {
  char *json = string_format("%s", header);
  restore_quotes(json);
  uint64_t size = strlen(json);
  struct bytes file = {0};
  array_append(&file, &size, sizeof size);
  array_append(&file, json, size);
  array_append(&file, data, data_bytes);
  folder_write(name, file.items, file.count);
  array_free(&file);
  free(json);
}

static void write_tensors(const char *name, enum dtype dtype, const struct tensor *tensors,
                          int count) {
  static const char *const DTYPES[] = {"F32", "BF16", "F16"};
  char *header;
  size_t header_bytes;
  FILE *stream = open_memstream(&header, &header_bytes);
  struct bytes data = {0};
  fputs("{'__metadata__':{'format':'pt'}", stream);
  for (const struct tensor *tensor = tensors; tensor < tensors + count; tensor++) {
    size_t begin = data.count;
    int columns = MAX(tensor->columns, 1);
    for (int i = 0; i < tensor->rows * columns; i++) {
      float value = value_at(tensor->role, i / columns, i % columns), stored;
      dtype_convert(&stored, dtype, &value, DTYPE_F32, 1);
      array_append(&data, &stored, dtype_bytes(dtype));
    }
    fprintf(stream, ",'%s':{'dtype':'%s','shape':[%d", tensor->name, DTYPES[dtype], tensor->rows);
    if (tensor->columns) fprintf(stream, ",%d", tensor->columns);
    fprintf(stream, "],'data_offsets':[%zu,%zu]}", begin, data.count);
  }
  fputs("}  ", stream);
  fclose(stream);
  write_raw(name, header, data.items, data.count);
  array_free(&data);
  free(header);
}

// Writes the usual tensors, but `first` in place of the head.
static void write_with_first(struct tensor first) {
  struct tensor tensors[TENSOR_COUNT];
  memcpy(tensors, TENSORS, sizeof tensors);
  tensors[0] = first;
  write_tensors(SINGLE, DTYPE_BF16, tensors, TENSOR_COUNT);
}

static struct checkpoint *open_checkpoint(const struct model_config *config) {
  struct error error;
  struct model_config opened = *config;
  struct checkpoint *checkpoint = checkpoint_open(folder_path(""), &opened, &error);
  if (!checkpoint) fail_msg("%s", error.message);
  assert_int_equal(opened.tied_embeddings, config->tied_embeddings);
  return checkpoint;
}

static void expect_refusal(const struct model_config *config, const char *words) {
  struct error error;
  struct model_config opened = *config;
  if (checkpoint_open(folder_path(""), &opened, &error)) fail_msg("no refusal with \"%s\"", words);
  assert_refusal(&error, words);
}

static void check_slice(const struct checkpoint *checkpoint, struct weight_slice slice,
                        enum dtype dtype, size_t gap_bytes) {
  size_t value_bytes = dtype_bytes(dtype);
  size_t stride_bytes = (size_t)slice.columns.count * value_bytes + gap_bytes;
  size_t size = stride_bytes * (size_t)slice.rows.count;
  char *found = memset(NEW(char, size), UNTOUCHED, size);
  char *expected = memset(NEW(char, size), UNTOUCHED, size);
  for (int row = 0; row < slice.rows.count; row++) {
    for (int column = 0; column < slice.columns.count; column++) {
      float value = value_at(slice.role, slice.rows.first + row, slice.columns.first + column);
      dtype_convert(expected + row * stride_bytes + column * value_bytes, dtype, &value, DTYPE_F32,
                    1);
    }
  }
  struct error error;
  assert_true(checkpoint_read(checkpoint, slice, dtype, found, stride_bytes, &error));
  assert_true(memcmp(found, expected, size) == 0);
  free(found);
  free(expected);
}

static void check_model(const struct model_config *config, enum dtype dtype) {
  struct checkpoint *checkpoint = open_checkpoint(config);
  assert_int_equal(checkpoint_dtype(checkpoint), dtype);
  for (int i = config->tied_embeddings; i < TENSOR_COUNT; i++) {
    struct tensor tensor = TENSORS[i];
    struct weight_slice whole = {tensor.role, 0, {0, tensor.rows}, {0, MAX(tensor.columns, 1)}, 0};
    check_slice(checkpoint, whole, dtype, 0);
  }
  checkpoint_close(checkpoint);
}

static void any_slice_is_read_in_any_dtype(void **state) {
  (void)state;
  static const struct weight_slice SLICES[] = {
      {WEIGHT_UP, 0, {3, FFN - 4}, {0, HIDDEN}, 0},     {WEIGHT_UP, 0, {1, FFN - 1}, {7, 30}, 0},
      {WEIGHT_DOWN, 0, {2, 37}, {2400, 100}, 0},        {WEIGHT_UP_BIAS, 0, {100, 2000}, {0, 1}, 0},
      {WEIGHT_HEAD, 0, {VOCAB + 5, 0}, {0, HIDDEN}, 0}, {WEIGHT_DOWN, 0, {0, HIDDEN}, {FFN, 0}, 0},
  };
  for (enum dtype stored = DTYPE_F32; stored <= DTYPE_F16; stored++) {
    write_tensors(SINGLE, stored, TENSORS, TENSOR_COUNT);
    check_model(&CONFIG, stored);
    struct checkpoint *checkpoint = open_checkpoint(&CONFIG);
    for (size_t i = 0; i < COUNT_OF(SLICES); i++) {
      for (enum dtype dtype = DTYPE_F32; dtype <= DTYPE_F16; dtype++) {
        check_slice(checkpoint, SLICES[i], dtype, 0);
        check_slice(checkpoint, SLICES[i], dtype, 12);
      }
    }
    checkpoint_close(checkpoint);
  }
}

static void write_two_shards(int first_count, enum dtype second_dtype) {
  write_tensors("a.safetensors", DTYPE_BF16, TENSORS, first_count);
  write_tensors("b.safetensors", second_dtype, TENSORS + first_count, TENSOR_COUNT - first_count);
  folder_write_json(INDEX, "{'weight_map':{'lm_head.weight':'a.safetensors',"
                           "'" LAYER "mlp.down_proj.bias':'b.safetensors'}}");
}

static void the_index_chooses_the_files(void **state) {
  (void)state;
  write_two_shards(6, DTYPE_BF16);
  write_tensors("consolidated.safetensors", DTYPE_F16, &(struct tensor){"output.weight", 0, 1, 1},
                1);
  assert_int_equal(mkdir(folder_path("blobs"), 0700), 0);
  char *link = string_format("%s", folder_path("a.safetensors"));
  assert_int_equal(rename(link, folder_path("blobs/1")), 0);
  assert_int_equal(symlink("blobs/1", link), 0);
  free(link);
  check_model(&CONFIG, DTYPE_BF16);

  assert_int_equal(unlink(folder_path("b.safetensors")), 0);
  expect_refusal(&CONFIG, "b.safetensors: is missing");
}

static void the_index_chooses_between_copies(void **state) {
  (void)state;
  write_with_first((struct tensor){"lm_head.weight", WEIGHT_GATE, VOCAB, HIDDEN});
  char *stale = string_format("%s", folder_path("stale"));
  assert_int_equal(rename(folder_path(SINGLE), stale), 0);
  free(stale);
  write_tensors("fresh", DTYPE_BF16, TENSORS, 1);
  folder_write_json(INDEX, "{'weight_map':{'model.norm.weight':'stale','lm_head.weight':'fresh'}}");
  check_model(&CONFIG, DTYPE_BF16);
  folder_write_json(INDEX, "{'weight_map':{'lm_head.weight':'fresh','model.norm.weight':'stale'}}");
  check_model(&CONFIG, DTYPE_BF16);
}

static void only_matrices_decide_the_dtype(void **state) {
  (void)state;
  write_two_shards(TENSOR_COUNT - 3, DTYPE_F32);
  check_model(&CONFIG, DTYPE_BF16);
  write_two_shards(TENSOR_COUNT - 4, DTYPE_F16);
  check_model(&CONFIG, DTYPE_F32);
}

static void an_index_cannot_point_outside(void **state) {
  (void)state;
  static const char *const INDEXES[] = {
      "{'weight_map':{'x':'../a'}}", "{'weight_map':{'x':'/a'}}",       "{'weight_map':{'x':'..'}}",
      "{'weight_map':{'x':''}}",     "{'weight_map':{'x':'a\\u0000'}}", "{'weight_map':{'x':1}}",
  };
  for (size_t i = 0; i < COUNT_OF(INDEXES); i++) {
    folder_write_json(INDEX, INDEXES[i]);
    expect_refusal(&CONFIG, "directly within");
  }
  folder_write_json(INDEX, "{}");
  expect_refusal(&CONFIG, "weight_map");
}

static void tied_embeddings(void **state) {
  (void)state;
  struct model_config tied = CONFIG;
  tied.tied_embeddings = true;
  write_tensors(SINGLE, DTYPE_BF16, TENSORS + 1, TENSOR_COUNT - 1);
  check_model(&tied, DTYPE_BF16);
  expect_refusal(&CONFIG, "lm_head.weight is missing");

  struct tensor copy = {"lm_head.weight", WEIGHT_EMBEDDING, VOCAB, HIDDEN};
  write_with_first(copy);
  check_model(&tied, DTYPE_BF16);

  write_two_shards(2, DTYPE_BF16);
  assert_int_equal(unlink(folder_path(SINGLE)), 0);
  struct model_config untied = tied;
  struct error error;
  struct checkpoint *checkpoint = checkpoint_open(folder_path(""), &untied, &error);
  assert_true(checkpoint && !untied.tied_embeddings);
  check_slice(checkpoint, (struct weight_slice){WEIGHT_HEAD, 0, {0, VOCAB}, {0, HIDDEN}, 0},
              DTYPE_F32, 0);
  checkpoint_close(checkpoint);
  write_tensors("a.safetensors", DTYPE_BF16, &copy, 1);
  check_model(&tied, DTYPE_BF16);
}

// Writes the usual tensors and `extra`, with `model` for the "model." that most names start with.
static void write_renamed(const char *model, const char *head, const char *extra) {
  struct tensor tensors[TENSOR_COUNT + 1];
  char names[TENSOR_COUNT][128];
  for (int i = 0; i < TENSOR_COUNT; i++) {
    snprintf(names[i], sizeof names[i], "%s%s", model, TENSORS[i].name + strlen("model."));
    tensors[i] = TENSORS[i];
    tensors[i].name = i ? names[i] : head;
  }
  tensors[TENSOR_COUNT] = (struct tensor){extra, WEIGHT_GATE, HIDDEN, 0};
  write_tensors(SINGLE, DTYPE_BF16, tensors, TENSOR_COUNT + (extra != NULL));
}

static void wrappers_of_training_are_taken_off_names(void **state) {
  (void)state;
  write_renamed("_orig_mod.module.model.", "module._orig_mod.lm_head.weight", NULL);
  check_model(&CONFIG, DTYPE_BF16);
  write_renamed("model._fsdp_wrapped_module.", "lm_head._checkpoint_wrapped_module.weight", NULL);
  check_model(&CONFIG, DTYPE_BF16);
  write_renamed("model.", "submodule.lm_head.weight", NULL);
  expect_refusal(&CONFIG, "submodule.lm_head.weight is not part");
  write_renamed("model.", "lm_head.weight", "module.model.norm.weight");
  expect_refusal(&CONFIG, "are the same weight");
}

static void a_nested_text_model_is_read_without_the_other_towers(void **state) {
  (void)state;
  struct model_config nested = CONFIG;
  nested.is_nested = true;
  write_renamed("language_model.model.", "language_model.lm_head.weight",
                "vision_tower.norm.weight");
  check_model(&nested, DTYPE_BF16);
  expect_refusal(&CONFIG, "is not part");
  write_renamed("model.language_model.", "lm_head.weight", "model.vision_tower.norm.weight");
  check_model(&nested, DTYPE_BF16);
  write_renamed("model.language_model.", "lm_head.weight", "model.language_model.gate.weight");
  expect_refusal(&nested, "language_model.gate.weight is not part");
}

static void a_fused_tensor_holds_its_roles_one_after_another(void **state) {
  (void)state;
  struct model_config fused = CONFIG;
  fused.has_fused_projections = fused.tied_embeddings = true;
  fused.qkv_bias = fused.out_bias = fused.ffn_bias = fused.qk_norm = false;
  const struct tensor tensors[] = {
      TENSORS[1],
      TENSORS[2],
      TENSORS[3],
      TENSORS[7],
      TENSORS[14],
      TENSORS[17],
      {LAYER "mlp.gate_up_proj.weight", WEIGHT_GATE, 2 * FFN, HIDDEN},
      {LAYER "self_attn.qkv_proj.weight", WEIGHT_QUERY, QUERY + 2 * KV, HIDDEN},
  };
  write_tensors(SINGLE, DTYPE_BF16, tensors, COUNT_OF(tensors));
  static const struct {
    enum weight_role role, stored_as;
    int first_row;
  } PARTS[] = {{WEIGHT_QUERY, WEIGHT_QUERY, 0},
               {WEIGHT_KEY, WEIGHT_QUERY, QUERY},
               {WEIGHT_VALUE, WEIGHT_QUERY, QUERY + KV},
               {WEIGHT_GATE, WEIGHT_GATE, 0},
               {WEIGHT_UP, WEIGHT_GATE, FFN}};
  struct checkpoint *checkpoint = open_checkpoint(&fused);
  for (size_t i = 0; i < COUNT_OF(PARTS); i++) {
    float row[HIDDEN];
    struct error error;
    struct weight_slice slice = {PARTS[i].role, 0, {3, 1}, {0, HIDDEN}, 0};
    assert_true(checkpoint_read(checkpoint, slice, DTYPE_F32, row, sizeof row, &error));
    for (int column = 0; column < HIDDEN; column++)
      assert_true(row[column] == value_at(PARTS[i].stored_as, PARTS[i].first_row + 3, column));
  }
  checkpoint_close(checkpoint);
  write_tensors(SINGLE, DTYPE_BF16, tensors, COUNT_OF(tensors) - 1);
  expect_refusal(&fused, "self_attn.qkv_proj.weight is missing");
}

static void tensors_must_be_those_of_the_config(void **state) {
  (void)state;
  struct model_config config = CONFIG;
  config.tied_embeddings = true;
  write_with_first((struct tensor){LAYER "self_attn.rotary_emb.inv_freq", 0, 2, 0});
  check_model(&config, DTYPE_BF16);

  static const struct {
    struct tensor tensor;
    const char *words;
  } EXTRAS[] = {
      {{LAYER "mlp.up_proj.weight_scale", 0, 1, 0}, "weight_scale is not part"},
      {{"model.layers.1.input_layernorm.weight", 0, HIDDEN, 0}, "layers.1.input_layernorm"},
      {{"model.layers.00.input_layernorm.weight", 0, HIDDEN, 0}, "layers.00."},
      {{"model.layers.-1.input_layernorm.weight", 0, HIDDEN, 0}, "layers.-1."},
      {{"lm_head.weight", 0, HIDDEN, VOCAB}, "40 x 11, but config.json calls for 11 x 40"},
      {{"lm_head.weight", 0, HIDDEN * VOCAB, 0}, "1 dimensions, not 2"},
  };
  for (size_t i = 0; i < COUNT_OF(EXTRAS); i++) {
    write_with_first(EXTRAS[i].tensor);
    expect_refusal(&config, EXTRAS[i].words);
  }

  write_tensors(SINGLE, DTYPE_BF16, TENSORS + 1, TENSOR_COUNT - 1);
  config.layer_count = 2;
  expect_refusal(&config, "model.layers.1.input_layernorm.weight is missing");
  config.out_bias = false;
  expect_refusal(&config, "o_proj.bias is not part");
}

static void bad_headers_are_refused(void **state) {
  (void)state;
  static const char *const HEADERS[][2] = {
      {"{'t':{'dtype':'F4','shape':[16],'data_offsets':[0,8]}}", "dtype F4"},
      {"{'t':{'shape':[2],'data_offsets':[0,8]}}", "no dtype"},
      {"{'t':{'dtype':'F32','shape':[-2],'data_offsets':[0,8]}}", "invalid shape"},
      {"{'t':{'dtype':'F32','shape':2,'data_offsets':[0,8]}}", "invalid shape"},
      {"{'t':{'dtype':'F32','shape':[4294967296,4294967296],'data_offsets':[0,0]}}",
       "invalid shape"},
      {"{'t':{'dtype':'F32','shape':[2],'data_offsets':[0,1e30]}}", "invalid data_offsets"},
      {"{'t':{'dtype':'F32','shape':[2],'data_offsets':[0.5,8.5]}}", "invalid data_offsets"},
      {"{'t':{'dtype':'F32','shape':[2],'data_offsets':[8,0]}}", "do not span"},
      {"{'t':{'dtype':'F32','shape':[1],'data_offsets':[4,8]}}", "gap"},
      {"{'t':{'dtype':'F32','shape':[1],'data_offsets':[0,4]}}", "too long"},
      {"{'t':{'dtype':'F32','shape':[3],'data_offsets':[0,12]}}", "truncated"},
      {"{'t':{'dtype':'F32','shape':[2],'data_offsets':[0,8]},"
       "'u':{'dtype':'F32','shape':[1],'data_offsets':[4,8]}}",
       "overlaps"},
      {"{}", "no tensors"},
      {"[]", "not a JSON object"},
      {"{'t':", "invalid JSON"},
  };
  for (size_t i = 0; i < COUNT_OF(HEADERS); i++) {
    write_raw(SINGLE, HEADERS[i][0], "12345678", 8);
    expect_refusal(&CONFIG, HEADERS[i][1]);
  }
}

static void other_files_are_refused_with_the_remedy(void **state) {
  (void)state;
  expect_refusal(&CONFIG, "has no model.safetensors");
  static const char *const FILES[][3] = {
      {"llama.Q4.gguf", "GGUF", "llama.Q4.gguf"},
      {"pytorch_model.bin", "PK", "save_pretrained"},
      {"part1.safetensors", "", INDEX " is missing"},
      {"output-00001-of-00002.safetensors", "", "its index is missing: " INDEX},
      {SINGLE, "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {SINGLE, "<!DOCTYPE html>", "not a safetensors file"},
      {SINGLE, "", SINGLE ": is truncated"},
  };
  for (size_t i = 0; i < COUNT_OF(FILES); i++) {
    folder_write(FILES[i][0], FILES[i][1], strlen(FILES[i][1]));
    expect_refusal(&CONFIG, FILES[i][2]);
  }
  assert_int_equal(unlink(folder_path(SINGLE)), 0);
  assert_int_equal(mkfifo(folder_path(SINGLE), 0600), 0);
  expect_refusal(&CONFIG, "not a regular file");
}

static void a_file_cut_after_opening_fails_the_read(void **state) {
  (void)state;
  write_tensors(SINGLE, DTYPE_F32, TENSORS, TENSOR_COUNT);
  struct checkpoint *checkpoint = open_checkpoint(&CONFIG);
  assert_int_equal(truncate(folder_path(SINGLE), 20000), 0);
  float *values = NEW(float, FFN *HIDDEN);
  struct weight_slice slice = {WEIGHT_GATE, 0, {0, FFN}, {0, HIDDEN}, 0};
  struct error error;
  assert_false(
      checkpoint_read(checkpoint, slice, DTYPE_F32, values, HIDDEN * sizeof(float), &error));
  assert_refusal(&error, SINGLE ": is truncated");
  free(values);
  checkpoint_close(checkpoint);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_FOLDER(any_slice_is_read_in_any_dtype),
      IN_FOLDER(the_index_chooses_the_files),
      IN_FOLDER(the_index_chooses_between_copies),
      IN_FOLDER(only_matrices_decide_the_dtype),
      IN_FOLDER(an_index_cannot_point_outside),
      IN_FOLDER(tied_embeddings),
      IN_FOLDER(wrappers_of_training_are_taken_off_names),
      IN_FOLDER(a_nested_text_model_is_read_without_the_other_towers),
      IN_FOLDER(a_fused_tensor_holds_its_roles_one_after_another),
      IN_FOLDER(tensors_must_be_those_of_the_config),
      IN_FOLDER(bad_headers_are_refused),
      IN_FOLDER(other_files_are_refused_with_the_remedy),
      IN_FOLDER(a_file_cut_after_opening_fails_the_read),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
