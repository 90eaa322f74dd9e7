// What a checkpoint's config says of its quantised matrices.
#pragma once

#include "worker/base/format.h"
#include "worker/model/settings.h"

enum { QUANTIZATION_MAX_LAYERS = 1024 };

// The ways in which checkpoints lay codes out.
enum code_dialect {
  DIALECT_NONE,
  DIALECT_FP8,
  DIALECT_AWQ,
  DIALECT_GPTQ,
  DIALECT_GPTQ_V2,
  DIALECT_COMPRESSED,
};

struct quantization {
  enum code_dialect dialect;
  struct format format; // With no dialect, what the layers' matrices are rounded to while loading.
  int block_rows;       // The rows that share a scale, in fp8 by blocks; else 0.
  bool has_zeros;
  // A bit for each weight_role that the config lists as plain. Where there are tensors, they
  // decide.
  uint32_t spared[QUANTIZATION_MAX_LAYERS];
};

struct model_config;

// Reads config.json's section, if `file` has one. The config's shape must be known.
void quantization_read(struct settings file, struct model_config *config);
// Reads ModelOpt's own file, unless config.json has said it all.
bool quantization_load(const char *folder, struct model_config *config, struct error *error);

// Has an unquantised checkpoint rounded to `kind`, unless that is FORMAT_PLAIN.
bool quantization_ask(struct quantization *quantization, enum format_kind kind,
                      struct error *error);
