// The recipe for sharding: which slices of the checkpoint a rank keeps, and where.
#include "worker/rank/weights.h"

#include "worker/rank/loader.h"

enum { ALIGNMENT_BYTES = 256 };

// Lays the weights out one after another from `base`, which is 0 when only their size is wanted.
struct layout {
  const struct model_config *config;
  const struct shard *shard;
  struct precision precision;
  uintptr_t base;
  uint64_t bytes;
  int layer;
  struct blocks blocks;
};

// Slices of one or more weights that make up the rows of one matrix or vector.
struct stack {
  int count;
  enum weight_role roles[3];
  struct range rows[3];
  bool interleaved; // Two slices take turns, rather than follow each other.
  int padded_rows;  // Of each slice, if more than it has.
};

static struct range scaled(struct range range, int factor) {
  return (struct range){range.first * factor, range.count * factor};
}

static struct stack single(enum weight_role role, struct range rows) {
  return (struct stack){.count = 1, .roles = {role}, .rows = {rows}};
}

static struct matrix place(struct layout *layout, struct stack stack, enum dtype dtype,
                           struct range columns, int padded_columns) {
  layout->bytes = ROUND_UP(layout->bytes, ALIGNMENT_BYTES);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): there may be no memory to point into yet.
  struct matrix matrix = {(void *)(layout->base + layout->bytes), 0, padded_columns};
  int way_count = stack.interleaved ? stack.count : 1;
  for (int i = 0; i < stack.count; i += way_count) {
    struct block block = {.offset = layout->bytes,
                          .dtype = dtype,
                          .rows = way_count * MAX(stack.rows[i].count, stack.padded_rows),
                          .columns = padded_columns,
                          .slice_count = way_count};
    for (int way = 0; way < way_count; way++)
      block.slices[way] =
          (struct weight_slice){stack.roles[i + way], layout->layer, stack.rows[i + way], columns};
    array_push(&layout->blocks, block);
    layout->bytes += (uint64_t)block.rows * block.columns * dtype_bytes(dtype);
    matrix.rows += block.rows;
  }
  return matrix;
}

static const void *place_vector(struct layout *layout, bool present, struct stack stack) {
  if (!present) return NULL;
  return place(layout, stack, layout->precision.activations, (struct range){0, 1}, 1).values;
}

static const void *place_whole(struct layout *layout, bool present, enum weight_role role,
                               int size) {
  return place_vector(layout, present, single(role, (struct range){0, size}));
}

// A matrix that is split by its outputs.
static struct matrix place_rows(struct layout *layout, struct stack stack) {
  int hidden = layout->config->hidden_size;
  return place(layout, stack, layout->precision.weights, (struct range){0, hidden}, hidden);
}

// A matrix that is split by its inputs.
static struct matrix place_columns(struct layout *layout, enum weight_role role,
                                   struct range columns, int padded_columns) {
  struct stack stack = single(role, (struct range){0, layout->config->hidden_size});
  return place(layout, stack, layout->precision.weights, columns, padded_columns);
}

static void place_layer(struct layout *layout, struct layer_weights *layer) {
  const struct model_config *config = layout->config;
  const struct shard *shard = layout->shard;
  int hidden = config->hidden_size;
  bool first = shard->rank == 0;
  struct range q = scaled(shard->heads, config->head_size), ffn = shard->ffn;
  struct range kv = scaled(shard->kv_heads, config->head_size);
  struct stack qkv = {3, {WEIGHT_QUERY, WEIGHT_KEY, WEIGHT_VALUE}, {q, kv, kv}, false, 0};
  struct stack qkv_bias = {
      3, {WEIGHT_QUERY_BIAS, WEIGHT_KEY_BIAS, WEIGHT_VALUE_BIAS}, {q, kv, kv}, false, 0};
  struct stack gate_up = {2, {WEIGHT_GATE, WEIGHT_UP}, {ffn, ffn}, true, shard->ffn_width};
  struct stack gate_up_bias = {
      2, {WEIGHT_GATE_BIAS, WEIGHT_UP_BIAS}, {ffn, ffn}, true, shard->ffn_width};

  layer->qkv.norm = place_whole(layout, true, WEIGHT_ATTENTION_NORM, hidden);
  layer->qkv.weight = place_rows(layout, qkv);
  layer->qkv.bias = place_vector(layout, config->qkv_bias, qkv_bias);
  layer->query_norm = place_whole(layout, config->qk_norm, WEIGHT_QUERY_NORM, config->head_size);
  layer->key_norm = place_whole(layout, config->qk_norm, WEIGHT_KEY_NORM, config->head_size);
  layer->out.weight = place_columns(layout, WEIGHT_OUT, q, q.count);
  layer->out.bias = place_whole(layout, config->out_bias && first, WEIGHT_OUT_BIAS, hidden);
  layer->gate_up.norm = place_whole(layout, true, WEIGHT_FFN_NORM, hidden);
  layer->gate_up.weight = place_rows(layout, gate_up);
  layer->gate_up.bias = place_vector(layout, config->ffn_bias, gate_up_bias);
  layer->down.weight = place_columns(layout, WEIGHT_DOWN, ffn, shard->ffn_width);
  layer->down.bias = place_whole(layout, config->ffn_bias && first, WEIGHT_DOWN_BIAS, hidden);
}

static struct weights place_all(struct layout *layout) {
  const struct model_config *config = layout->config;
  const struct shard *shard = layout->shard;
  struct weights weights = {.layers = NEW(struct layer_weights, config->layer_count)};
  uint64_t head_bytes =
      (uint64_t)shard->vocab_width * config->hidden_size * dtype_bytes(layout->precision.weights);

  // Padded so that every rank's slice of a tied head lies within it.
  struct stack table = single(WEIGHT_EMBEDDING, (struct range){0, config->vocab_size});
  table.padded_rows = shard->rank_count * shard->vocab_width;
  weights.embedding = place_rows(layout, table);
  uint64_t table_bytes = layout->bytes;

  weights.head.norm = place_whole(layout, true, WEIGHT_FINAL_NORM, config->hidden_size);
  if (config->tied_embeddings) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const void *slice = (void *)(layout->base + shard->rank * head_bytes);
    weights.head.weight = (struct matrix){slice, shard->vocab_width, config->hidden_size};
  } else {
    struct stack head = single(WEIGHT_HEAD, shard->vocab);
    head.padded_rows = shard->vocab_width;
    weights.head.weight = place_rows(layout, head);
  }
  for (; layout->layer < config->layer_count; layout->layer++)
    place_layer(layout, &weights.layers[layout->layer]);

  weights.memory = weights.embedding.values;
  weights.bytes = layout->bytes;
  weights.streamed_bytes = layout->bytes - table_bytes + (config->tied_embeddings ? head_bytes : 0);
  return weights;
}

uint64_t weights_bytes(const struct model_config *config, const struct shard *shard,
                       struct precision precision) {
  struct layout layout = {.config = config, .shard = shard, .precision = precision};
  struct weights weights = place_all(&layout);
  weights_free(&weights);
  array_free(&layout.blocks);
  return layout.bytes;
}

bool weights_load(struct weights *weights, const struct model_config *config,
                  const struct shard *shard, const struct checkpoint *checkpoint,
                  struct device *device, struct error *error) {
  struct precision precision = precision_of(device);
  uint64_t bytes = weights_bytes(config, shard, precision);
  char *memory = device->allocate(device, bytes);
  if (!memory)
    return error_failure(error, "%s has no room for %.1f GiB of weights", device->name,
                         (double)bytes / GIB);
  struct layout layout = {
      .config = config, .shard = shard, .precision = precision, .base = (uintptr_t)memory};
  *weights = place_all(&layout);
  bool loaded = loader_run(&layout.blocks, checkpoint, device, memory, shard->rank == 0, error);
  array_free(&layout.blocks);
  return loaded;
}

void weights_free(struct weights *weights) {
  free(weights->layers);
}
