// The CLM's two-way attention, for features of CHANNELS x TOKENS (both given as macros):
//
//   R = rgb^T W tir        out = rgb softmax_i(R) + tir softmax_j(R)^T
//
// Three launches, each of independent warps, which keeps a large GPU busy at only 256 tokens. The
// last fuses both softmaxes, both products and the sum. Tensor cores take FP16, so W and W tir
// are each split into an FP16 value and an FP16 remainder, which gives R about FP32's accuracy.
#include "half.cuh"

static_assert(CHANNELS % 32 == 0, "a lane reads 8 of every 32 channels");

constexpr int PADDED = (TOKENS + 31) / 32 * 32;
constexpr float REMAINDER_GAIN = 2048.f;  // Keeps remainders out of FP16's subnormal range.
constexpr float NO_SCORE = -3e38f;

// Half8 FP16 values. Summation order is arbitrary, so a lane loads eight adjacent values at once and
// uses them in four tensor-core instructions.
struct alignas(16) Half8 {
  unsigned pairs[4];
};

struct alignas(16) Float8 {
  float values[8];
};

// A warp's tile is 16 tokens by `tile_columns`. This lane holds tokens `token` and `token + 8`.
struct TileIndex {
  int token, column, group, quarter;

  __device__ TileIndex(int tile_columns, int columns) {
    const int warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32, tiles_per_row = columns / tile_columns;
    group = threadIdx.x % 32 / 4;
    quarter = threadIdx.x % 4;
    token = warp / tiles_per_row * 16 + group;
    column = warp % tiles_per_row * tile_columns;
  }
};

__device__ inline unsigned pack(Half first, Half second) { return first | (unsigned)second << 16; }

// A 16x16 tile of features^T split^T, where `split` is `rows` x CHANNELS values, then remainders.
__device__ inline void multiply_tile(const Half* __restrict__ features, const Half* __restrict__ split,
                               int rows, const TileIndex& tile, float sums[2][4]) {
  const int upper = min(tile.token, TOKENS - 1), lower = min(tile.token + 8, TOKENS - 1);
  float remainders[2][4] = {};
#pragma unroll 4
  for (int start = 0; start < CHANNELS; start += 32) {
    const int channel = start + 8 * tile.quarter;
    Half8 values[2], remainder_values[2];
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      const Half* row = split + (tile.column + 8 * part + tile.group) * CHANNELS + channel;
      values[part] = *(const Half8*)row;
      remainder_values[part] = *(const Half8*)(row + rows * CHANNELS);
    }
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const Half* row = features + (channel + 2 * step) * TOKENS;
      const unsigned a_upper = pack(row[upper], row[TOKENS + upper]);
      const unsigned a_lower = pack(row[lower], row[TOKENS + lower]);
#pragma unroll
      for (int part = 0; part < 2; ++part) {
        multiply_add(sums[part], a_upper, a_lower, values[part].pairs[step]);
        multiply_add(remainders[part], a_upper, a_lower, remainder_values[part].pairs[step]);
      }
    }
  }
#pragma unroll
  for (int index = 0; index < 8; ++index)
    sums[index / 4][index % 4] += remainders[index / 4][index % 4] * (1 / REMAINDER_GAIN);
}

// projected[j][c] = (W tir)[c][j], split. W is prescaled so that this cannot overflow.
extern "C" __global__ void project(const Half* __restrict__ tir, const Half* __restrict__ weight,
                                   Half* __restrict__ projected) {
  const TileIndex tile(16, CHANNELS);
  if (tile.token >= PADDED) return;
  float sums[2][4] = {};
  multiply_tile(tir, weight, CHANNELS, tile, sums);
#pragma unroll
  for (int index = 0; index < 8; ++index) {
    const int token = tile.token + (index & 2) * 4;
    const int channel = tile.column + index / 4 * 8 + 2 * tile.quarter + index % 2;
    const float exact = sums[index / 4][index % 4];
    const Half value = to_half(exact);
    projected[token * CHANNELS + channel] = value;
    projected[(PADDED + token) * CHANNELS + channel] =
        to_half((exact - to_float(value)) * REMAINDER_GAIN);
  }
}

// scores[0] = R and scores[1] = R^T, so that both softmaxes run along rows.
extern "C" __global__ void correlate(const Half* __restrict__ rgb,
                                     const Half* __restrict__ projected,
                                     const float* __restrict__ gain, float* __restrict__ scores) {
  const TileIndex tile(16, PADDED);
  if (tile.token >= PADDED) return;
  float sums[2][4] = {};
  multiply_tile(rgb, projected, PADDED, tile, sums);
#pragma unroll
  for (int index = 0; index < 8; ++index) {
    const long long i = tile.token + (index & 2) * 4;
    const long long j = tile.column + index / 4 * 8 + 2 * tile.quarter + index % 2;
    const float score = i < TOKENS && j < TOKENS ? sums[index / 4][index % 4] * *gain : NO_SCORE;
    scores[i * PADDED + j] = score;
    scores[(PADDED + j) * PADDED + i] = score;
  }
}

__device__ inline Half8 load_tokens(const Half* __restrict__ channel, int first) {
  if (TOKENS % 32 == 0) return *(const Half8*)(channel + first);
  Half8 loaded;  // Padding tokens have zero weight, so the last token substitutes for them.
#pragma unroll
  for (int pair = 0; pair < 4; ++pair)
    loaded.pairs[pair] = pack(channel[min(first + 2 * pair, TOKENS - 1)],
                              channel[min(first + 2 * pair + 1, TOKENS - 1)]);
  return loaded;
}

// Adds a 16x32 tile of softmax(scores) features^T to `out`, rescaling as the maximum rises.
__device__ inline void add_attention(const float* __restrict__ scores,
                                     const Half* __restrict__ features, const TileIndex& tile,
                                     float out[4][4]) {
  float sums[4][4] = {}, running_max[2] = {NO_SCORE, NO_SCORE}, totals[2] = {};
#pragma unroll 2
  for (int start = 0; start < PADDED; start += 32) {
    const int first = start + 8 * tile.quarter;
    Half8 weights[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const Float8 row_scores = *(const Float8*)(scores + (long long)(tile.token + 8 * row) * PADDED + first);
      float new_max = running_max[row];
#pragma unroll
      for (int index = 0; index < 8; ++index) new_max = fmaxf(new_max, row_scores.values[index]);
      new_max = fmaxf(new_max, __shfl_xor_sync(~0u, new_max, 1));
      new_max = fmaxf(new_max, __shfl_xor_sync(~0u, new_max, 2));
      const float rescale = __expf(running_max[row] - new_max);
      running_max[row] = new_max;
      totals[row] *= rescale;
#pragma unroll
      for (int index = 0; index < 8; ++index) sums[index / 2][2 * row + index % 2] *= rescale;
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const Half even = to_half(__expf(row_scores.values[2 * pair] - new_max));
        const Half odd = to_half(__expf(row_scores.values[2 * pair + 1] - new_max));
        weights[row].pairs[pair] = pack(even, odd);
        totals[row] += to_float(even) + to_float(odd);  // Sum the rounded weights.
      }
    }
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const Half8 values = load_tokens(features + (tile.column + 8 * part + tile.group) * TOKENS, first);
#pragma unroll
      for (int step = 0; step < 4; ++step)
        multiply_add(sums[part], weights[0].pairs[step], weights[1].pairs[step], values.pairs[step]);
    }
  }
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    totals[row] += __shfl_xor_sync(~0u, totals[row], 1);
    totals[row] += __shfl_xor_sync(~0u, totals[row], 2);
    const float inverse_total = 1 / totals[row];
#pragma unroll
    for (int index = 0; index < 8; ++index)
      out[index / 2][2 * row + index % 2] += sums[index / 2][2 * row + index % 2] * inverse_total;
  }
}

extern "C" __global__ void attend(const Half* __restrict__ rgb, const Half* __restrict__ tir,
                                  const float* __restrict__ scores, Half* __restrict__ output) {
  const TileIndex tile(32, CHANNELS);
  if (tile.token >= PADDED) return;
  float out[4][4] = {};
  add_attention(scores + (long long)PADDED * PADDED, rgb, tile, out);
  add_attention(scores, tir, tile, out);
#pragma unroll
  for (int index = 0; index < 16; ++index) {
    const int token = tile.token + (index & 2) * 4;
    const int channel = tile.column + index / 4 * 8 + 2 * tile.quarter + index % 2;
    if (token < TOKENS) output[channel * TOKENS + token] = to_half(out[index / 4][index % 4]);
  }
}
