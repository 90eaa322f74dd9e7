// The way of decode attention's partial results, from warps and from splits, to its output.
#pragma once

#include "kernels/cuda/attend/pages.cuh"

// The queries of a block: some heads of some tokens, as [token][head].
template <bool WIDE> struct task {
  int first_token, token_count, kv_head, first_head, head_count;

  __device__ int query_count() const {
    return token_count * head_count;
  }
  __device__ int token_of(int query) const {
    return first_token + (WIDE ? query / head_count : 0);
  }
  __device__ int head_of(int query) const {
    return first_head + (WIDE ? query % head_count : query);
  }
};

template <int HEAD> struct alignas(16) records {
  float of_query[SPLIT_MAX_QUERIES][HEAD + SPLIT_RECORD_EXTRA];
};

template <typename Cell, int HEAD, int EIGHTS>
__device__ void spill_records(records<HEAD> &records,
                              const eight_queries<Cell, HEAD> (&queries)[EIGHTS], int query_count) {
#pragma unroll
  for (int e = 0; e < EIGHTS; e++)
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const auto &q = queries[e];
      int query = 8 * e + lane_index() % 4 * 2 + i;
      float sum = column_sum(q.sum[i]), *record = records.of_query[query];
      if (query >= query_count) continue;
#pragma unroll
      for (int k = 0; k < HEAD / 16; k++)
        for (int at = i; at < 4; at += 2) record[q.channel(k, at)] = q.weighted[k][at];
      if (lane_index() < 4) *(float2 *)(record + HEAD) = {q.level[i], sum};
    }
}

// Merges `count` sets of the task's records, `stride_bytes` apart, into `merged`, or where that is
// NULL into the output.
template <typename T, int HEAD>
__device__ void merge_records(const records<HEAD> &first, int count, size_t stride_bytes,
                              records<HEAD> *merged, const attention &op, auto task,
                              float value_scale) {
  for (int i = threadIdx.x; i < task.query_count() * HEAD / 4; i += blockDim.x) {
    int query = i / (HEAD / 4), column = i % (HEAD / 4) * 4;
    float4 total = {};
    float level = -FLT_MAX, sum = 0;
#pragma unroll 8
    for (int part = 0; part < count; part++) {
      auto *record = (const float *)((const char *)first.of_query[query] + part * stride_bytes);
      float4 values = *(const float4 *)(record + column);
      float2 softmax = *(const float2 *)(record + HEAD);
      float higher = fmaxf(level, softmax.x);
      float a = quick_exp2(level - higher), b = quick_exp2(softmax.x - higher);
      total = {total.x * a + values.x * b, total.y * a + values.y * b, total.z * a + values.z * b,
               total.w * a + values.w * b};
      sum = sum * a + softmax.y * b;
      level = higher;
    }
    if (merged) {
      *(float4 *)&merged->of_query[query][column] = total;
      if (column == 0) *(float2 *)&merged->of_query[query][HEAD] = {level, sum};
    } else {
      float scale = sum == 0 ? 0 : value_scale / sum; // Padding has seen no keys.
      T *out = (T *)op.out + attended_offset(&op, task.token_of(query), task.head_of(query));
      *(uint2 *)(out + column) = {pack<T>(total.x * scale, total.y * scale),
                                  pack<T>(total.z * scale, total.w * scale)};
    }
  }
}
