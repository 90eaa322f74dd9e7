#include "worker/rank/recipe.h"

#include "kernels/formats/matrix.h"
#include "kernels/formats/packed.h"
#include "worker/model/weight.h"

enum { ALIGNMENT_BYTES = 256 };
_Static_assert(SHARD_ALIGNMENT % BAND_ROWS == 0, "a tied head starts a band of the embedding");

struct layout {
  struct recipe recipe;
  uint64_t bytes, expert_bytes;
  int layer;
  struct blocks blocks;
};

// Slices of one or more weights that make up the rows of one matrix or vector.
struct stack {
  int count;
  enum weight_role roles[BLOCK_MAX_SOURCES];
  struct range rows[BLOCK_MAX_SOURCES];
  bool interleaved;     // Two slices take turns, rather than follow each other.
  int padded_rows;      // Of each slice, if more than it has.
  struct range experts; // If there are any, each has such a matrix.
};

static struct range scaled(struct range range, int factor) {
  return (struct range){range.first * factor, range.count * factor};
}

static struct stack single(enum weight_role role, struct range rows) {
  return (struct stack){.count = 1, .roles = {role}, .rows = {rows}};
}

// The gate's and the up's rows of some channels, or their biases'.
static struct stack gated(enum weight_role gate, enum weight_role up, struct range channels,
                          int width) {
  return (struct stack){.count = 2,
                        .roles = {gate, up},
                        .rows = {channels, channels},
                        .interleaved = true,
                        .padded_rows = width};
}

static const void *address_of(const struct layout *layout, uint64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): there may be no memory to point into yet.
  return (const void *)((uintptr_t)layout->recipe.memory + offset);
}

static struct matrix place(struct layout *layout, struct stack stack, enum dtype dtype,
                           struct format format, struct range columns, int padded_columns) {
  layout->bytes = ROUND_UP(layout->bytes, ALIGNMENT_BYTES);
  struct block block = {.matrix = {address_of(layout, layout->bytes), 0, padded_columns, format},
                        .dtype = dtype,
                        .matrix_count = MAX(stack.experts.count, 1),
                        .source_count = stack.count,
                        .row_step = stack.interleaved ? stack.count : 1};
  for (int i = 0; i < stack.count; i++) {
    block.sources[i].slice = (struct weight_slice){stack.roles[i], layout->layer, stack.rows[i],
                                                   columns, stack.experts.first};
    block.sources[i].first_row = stack.interleaved ? i : block.matrix.rows;
    block.matrix.rows += MAX(stack.rows[i].count, stack.padded_rows);
  }
  array_push(&layout->blocks, block);
  layout->bytes += block.matrix_count * matrix_bytes(&block.matrix, dtype, block.matrix.rows);
  return block.matrix;
}

// Of the next block. Packing would not speed up a router, which is small, or an embedding that is
// only looked up.
static struct format choose_format(const struct layout *layout, enum weight_role role,
                                   int first_column, int columns) {
  const struct recipe *recipe = &layout->recipe;
  struct format given = recipe->checkpoint
                            ? checkpoint_format(recipe->checkpoint, role, layout->layer)
                            : checkpoint_announced_format(recipe->config, role, layout->layer);
  if (format_is_quantised(given)) return format_from(given, first_column);
  bool gains = weight_is_table(role) ? recipe->config->tied_embeddings : role != WEIGHT_ROUTER;
  bool packs = precision_packs(recipe->precision) && gains && columns <= PACKED_MAX_COLUMNS &&
               !(recipe->tried && recipe->tried->items[layout->blocks.count].overflows);
  return (struct format){.kind = packs ? FORMAT_PACKED : FORMAT_PLAIN};
}

static struct matrix place_matrix(struct layout *layout, struct stack stack, struct range columns,
                                  int padded_columns) {
  return place(layout, stack, layout->recipe.precision.weights,
               choose_format(layout, stack.roles[0], columns.first, padded_columns), columns,
               padded_columns);
}

static const void *place_vector(struct layout *layout, bool present, struct stack stack) {
  if (!present) return NULL;
  enum dtype dtype = layout->recipe.precision.activations;
  return place(layout, stack, dtype, (struct format){0}, (struct range){0, 1}, 1).values;
}

static const void *place_whole(struct layout *layout, bool present, enum weight_role role,
                               int size) {
  return place_vector(layout, present, single(role, (struct range){0, size}));
}

// A matrix that is split by its outputs.
static struct matrix place_rows(struct layout *layout, struct stack stack) {
  int inputs = weight_shape(layout->recipe.config, stack.roles[0]).columns;
  return place_matrix(layout, stack, (struct range){0, inputs}, inputs);
}

// A matrix that is split by its inputs.
static struct matrix place_columns(struct layout *layout, enum weight_role role,
                                   struct range columns, int padded_columns) {
  struct stack stack = single(role, (struct range){0, layout->recipe.config->hidden_size});
  return place_matrix(layout, stack, columns, padded_columns);
}

// No block fills them.
static const float *place_kv_scales(struct layout *layout) {
  if (!layout->recipe.precision.narrows_kv) return NULL;
  uint64_t offset = ROUND_UP(layout->bytes, ALIGNMENT_BYTES);
  layout->bytes = offset + 2 * sizeof(float);
  return address_of(layout, offset);
}

static void place_dense(struct layout *layout, struct layer_weights *layer) {
  const struct model_config *config = layout->recipe.config;
  const struct shard *shard = layout->recipe.shard;
  int width = shard->ffn_width;
  layer->has_dense = true;
  layer->gate_up.weight = place_rows(layout, gated(WEIGHT_GATE, WEIGHT_UP, shard->ffn, width));
  layer->gate_up.bias = place_vector(layout, config->ffn_bias,
                                     gated(WEIGHT_GATE_BIAS, WEIGHT_UP_BIAS, shard->ffn, width));
  layer->down.weight = place_columns(layout, WEIGHT_DOWN, shard->ffn, width);
  layer->down.bias = place_whole(layout, config->ffn_bias && shard->rank == 0, WEIGHT_DOWN_BIAS,
                                 config->hidden_size);
}

static struct expert_matrices place_each_expert(struct layout *layout, struct stack stack,
                                                struct range columns, int padded_columns) {
  stack.experts = layout->recipe.shard->experts;
  struct matrix first = place_matrix(layout, stack, columns, padded_columns);
  uint64_t bytes = matrix_bytes(&first, layout->recipe.precision.weights, first.rows);
  layout->expert_bytes += stack.experts.count * bytes;
  return (struct expert_matrices){first, bytes, stack.experts.first, stack.experts.count};
}

static void place_experts(struct layout *layout, struct layer_weights *layer) {
  const struct mixture *mixture = &layout->recipe.config->mixture;
  const struct shard *shard = layout->recipe.shard;
  struct range hidden = {0, layout->recipe.config->hidden_size};
  struct stack gate_up =
      gated(WEIGHT_EXPERT_GATE, WEIGHT_EXPERT_UP, shard->expert_ffn, shard->expert_width);
  struct expert_weights *experts = &layer->experts;
  layer->has_experts = true;
  experts->norm = layer->gate_up.norm;
  experts->router =
      place_rows(layout, single(WEIGHT_ROUTER, (struct range){0, mixture->expert_count}));
  experts->gate_up = place_each_expert(layout, gate_up, hidden, hidden.count);
  experts->down = place_each_expert(layout, single(WEIGHT_EXPERT_DOWN, hidden), shard->expert_ffn,
                                    shard->expert_width);

  if (!mixture->has_shared_expert) return;
  layer->has_dense = true;
  layer->gate_up.weight = place_rows(
      layout, gated(WEIGHT_SHARED_GATE, WEIGHT_SHARED_UP, shard->shared_ffn, shard->shared_width));
  layer->down.weight =
      place_columns(layout, WEIGHT_SHARED_DOWN, shard->shared_ffn, shard->shared_width);
}

static void place_layer(struct layout *layout, struct layer_weights *layer) {
  const struct model_config *config = layout->recipe.config;
  const struct shard *shard = layout->recipe.shard;
  int hidden = config->hidden_size;
  bool first = shard->rank == 0;
  struct range q = scaled(shard->heads, config->head_size);
  struct range kv = scaled(shard->kv_heads, config->head_size);
  struct stack qkv = {3, {WEIGHT_QUERY, WEIGHT_KEY, WEIGHT_VALUE}, .rows = {q, kv, kv}};
  struct stack qkv_bias = {
      3, {WEIGHT_QUERY_BIAS, WEIGHT_KEY_BIAS, WEIGHT_VALUE_BIAS}, .rows = {q, kv, kv}};

  layer->qkv.norm = place_whole(layout, true, WEIGHT_ATTENTION_NORM, hidden);
  layer->qkv.weight = place_rows(layout, qkv);
  layer->qkv.bias = place_vector(layout, config->qkv_bias, qkv_bias);
  layer->query_norm = place_whole(layout, config->qk_norm, WEIGHT_QUERY_NORM, config->head_size);
  layer->key_norm = place_whole(layout, config->qk_norm, WEIGHT_KEY_NORM, config->head_size);
  layer->kv_scales = place_kv_scales(layout);
  layer->out.weight = place_columns(layout, WEIGHT_OUT, q, q.count);
  layer->out.bias = place_whole(layout, config->out_bias && first, WEIGHT_OUT_BIAS, hidden);
  layer->gate_up.norm = place_whole(layout, true, WEIGHT_FFN_NORM, hidden);
  (config->mixture.in_layer[layout->layer] ? place_experts : place_dense)(layout, layer);
}

static void place_draft_head(struct layout *layout, struct weights *weights) {
  const struct draft_head *config = &layout->recipe.config->draft_head;
  struct draft_head_weights *head = &weights->draft_head;
  int hidden = layout->recipe.config->hidden_size;
  layout->layer = 0;
  for (int i = 0; i < config->feature_count; i++)
    head->features[i] =
        place_columns(layout, WEIGHT_FEATURES, (struct range){i * hidden, hidden}, hidden);
  head->feature_norm = place_whole(layout, true, WEIGHT_FEATURE_NORM, hidden);
  if (config->kind == DRAFT_HEAD_EAGLE) {
    head->embedding_norm = weights->layers[0].qkv.norm;
    weights->layers[0].qkv.norm = NULL;
  }
  if (!config->markov_rank) return;
  struct stack own_ids = single(WEIGHT_MARKOV_HEAD, layout->recipe.shard->vocab);
  own_ids.padded_rows = layout->recipe.shard->vocab_width;
  head->markov_head = place_rows(layout, own_ids);
  head->markov_table =
      place_rows(layout, single(WEIGHT_MARKOV_TABLE, (struct range){0, config->target_vocab_size}));
}

struct weights recipe_place(const struct recipe *recipe) {
  const struct model_config *config = recipe->config;
  const struct shard *shard = recipe->shard;
  struct layout layout = {.recipe = *recipe};
  struct weights weights = {.layers = NEW(struct layer_weights, config->layer_count),
                            .layer_count = config->layer_count,
                            .memory = recipe->memory};
  enum dtype dtype = recipe->precision.weights;

  // Padded so that every rank's slice of a tied head lies within it.
  int id_count = weight_shape(config, WEIGHT_EMBEDDING).rows;
  struct stack table = single(WEIGHT_EMBEDDING, (struct range){0, id_count});
  table.padded_rows = shard->rank_count * shard->vocab_width;
  if (!config->draft_head.borrows_embedding) weights.embedding = place_rows(&layout, table);
  uint64_t unread_bytes = layout.bytes;

  weights.head.norm = place_whole(&layout, true, WEIGHT_FINAL_NORM, config->hidden_size);
  if (config->tied_embeddings) {
    weights.head.weight = matrix_rows(&weights.embedding, dtype, shard->rank * shard->vocab_width,
                                      shard->vocab_width);
    unread_bytes -= matrix_bytes(&weights.embedding, dtype, shard->vocab_width);
  } else if (!config->draft_head.borrows_lm_head) {
    struct stack head = single(WEIGHT_HEAD, shard->vocab);
    head.padded_rows = shard->vocab_width;
    weights.head.weight = place_rows(&layout, head);
  }
  for (; layout.layer < config->layer_count; layout.layer++)
    place_layer(&layout, &weights.layers[layout.layer]);
  if (config->draft_head.kind) place_draft_head(&layout, &weights);

  weights.blocks = layout.blocks;
  weights.bytes = layout.bytes;
  weights.expert_bytes = layout.expert_bytes;
  weights.streamed_bytes = layout.bytes - unread_bytes - layout.expert_bytes;
  return weights;
}
