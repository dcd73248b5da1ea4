// Converts frames to tensors, and logits to a mask. Equivalent to imaging/preprocess.py, from the
// same remap tables. Each thread processes one grid pixel. HALF_TENSORS selects FP16 tensors.
#include "half.cuh"

constexpr int COUNTS_PLANE = 1;
constexpr float LEVELS_PER_LOGIT = 32;  // Must match network_output.py.

// These two structs must match imaging/raw_frame.py.
struct PixelLayout {
  int first, second, third, pitch, step, chroma_pitch, chroma_step, subsampled_x, subsampled_y;
};

struct YuvToRgbMatrix {
  int black, luma, red_v, green_u, green_v, blue_u;
};

struct alignas(4) Corner {
  short x, y;  // Negative outside the camera's view.
};

// These three structs must match frame_kernels.py.
struct RgbDescriptor {
  const unsigned char* pixels;  // Null if RGB is not used.
  unsigned* blocks;             // The mean color of each block, one byte per channel.
  const Corner* corners;
  const unsigned short* fractions;
  PixelLayout layout;
  YuvToRgbMatrix matrix;
  int left, top, right, bottom, halvings, block_columns, block_rows;
  float scale;
};

struct TirDescriptor {
  const void* values;  // Null if thermal is not used.
  const Corner* corners;
  int pitch, item_size, window, plane, uses_asinh;
  float gain, bias, scale, offset, minimum, backdrop;
};

struct Descriptor {
  RgbDescriptor rgb;
  TirDescriptor tir;
  int pixel_count;  // Of the grid.
  float threshold;  // A logit.
};

#ifdef HALF_TENSORS
typedef Half Tensor;
__device__ inline Tensor to_tensor(float value) { return to_half(value); }
#else
typedef float Tensor;
__device__ inline Tensor to_tensor(float value) { return value; }
__device__ inline float to_float(Tensor value) { return value; }
#endif

__device__ inline int to_byte(int fixed) { return fixed < 0 ? 0 : min(fixed >> 20, 255); }

__device__ inline void add_pixel(const RgbDescriptor& frame, int x, int y, int sum[3]) {
  const PixelLayout& layout = frame.layout;
  const unsigned char* chroma = frame.pixels + (y >> layout.subsampled_y) * layout.chroma_pitch +
                                (x >> layout.subsampled_x) * layout.chroma_step;
  const int first = frame.pixels[layout.first + y * layout.pitch + x * layout.step];
  const int second = chroma[layout.second], third = chroma[layout.third];
  if (!layout.subsampled_x) {
    sum[0] += first, sum[1] += second, sum[2] += third;
    return;
  }
  const YuvToRgbMatrix& matrix = frame.matrix;
  const int luma = (first < matrix.black ? 0 : first - matrix.black) * matrix.luma + (1 << 19);
  const int u = second - 128, v = third - 128;
  sum[0] += to_byte(luma + matrix.red_v * v);
  sum[1] += to_byte(luma + matrix.green_u * u + matrix.green_v * v);
  sum[2] += to_byte(luma + matrix.blue_u * u);
}

// A separate pass, so that each byte of the frame is read once rather than by every nearby grid
// pixel. On a Jetson those reads go to mapped memory, which the GPU does not cache.
extern "C" __global__ void average_blocks(const Descriptor* __restrict__ descriptor) {
  const RgbDescriptor frame = descriptor->rgb;
  const int pixel_count = descriptor->pixel_count;
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (!frame.pixels || thread >= pixel_count) return;
  const int shift = frame.halvings, side = 1 << shift;
  for (int index = thread; index < frame.block_columns * frame.block_rows; index += pixel_count) {
    const int left = frame.left + (index % frame.block_columns << shift);
    const int top = frame.top + (index / frame.block_columns << shift);
    int sum[3] = {0, 0, 0};
    for (int y = top; y < top + side; ++y)
      for (int x = left; x < left + side; ++x)
        add_pixel(frame, min(x, frame.right - 1), min(y, frame.bottom - 1), sum);
    unsigned color = 0;
    for (int channel = 0; channel < 3; ++channel)
      color |= (sum[channel] + side * side / 2) >> (2 * shift) << (8 * channel);
    frame.blocks[index] = color;
  }
}

__device__ inline void add_block(const RgbDescriptor& frame, int x, int y, int weight, int color[3]) {
  if (weight == 0) return;  // The block may be out of bounds.
  const unsigned block = frame.blocks[y * frame.block_columns + x];
  for (int channel = 0; channel < 3; ++channel)
    color[channel] += weight * (block >> (8 * channel) & 255);
}

__device__ inline float find_window_max(const TirDescriptor& frame, Corner corner) {
  float maximum = -3e38f;
  for (int dy = 0; dy < frame.window; ++dy)
    for (int dx = 0; dx < frame.window; ++dx) {
      const int index = (corner.y + dy) * frame.pitch + corner.x + dx;
      const float value = frame.item_size == 4   ? ((const float*)frame.values)[index]
                          : frame.item_size == 2 ? ((const unsigned short*)frame.values)[index]
                                                 : ((const unsigned char*)frame.values)[index];
      maximum = fmaxf(maximum, value);
    }
  return maximum;
}

// Equivalent to the encoding in imaging/preprocess.py.
__device__ inline float encode_thermal(const TirDescriptor& frame, float value) {
  const float scaled = value * frame.gain + frame.bias;
  const float curved = frame.uses_asinh ? asinhf(scaled) : sqrtf(fmaxf(scaled, 0.f));
  return fminf(fmaxf(frame.offset + frame.scale * curved, frame.minimum), 1.f);
}

extern "C" __global__ void preprocess(const Descriptor* __restrict__ descriptor,
                                      Tensor* __restrict__ rgb_tensor,
                                      Tensor* __restrict__ tir_tensor,
                                      unsigned char* __restrict__ output) {
  const RgbDescriptor rgb = descriptor->rgb;
  const TirDescriptor tir = descriptor->tir;
  const int index = blockIdx.x * blockDim.x + threadIdx.x, pixel_count = descriptor->pixel_count;
  if (index >= pixel_count) return;
  if (index == 0) output[pixel_count] = 0;  // Clear the error flag that `threshold` may set.

  int color[3] = {0, 0, 0};
  if (rgb.pixels && rgb.corners[index].x >= 0) {
    const Corner corner = rgb.corners[index];
    const int right = rgb.fractions[index] & 31, below = rgb.fractions[index] >> 5;
    add_block(rgb, corner.x, corner.y, (32 - right) * (32 - below), color);
    add_block(rgb, corner.x + 1, corner.y, right * (32 - below), color);
    add_block(rgb, corner.x, corner.y + 1, (32 - right) * below, color);
    add_block(rgb, corner.x + 1, corner.y + 1, right * below, color);
  }

  float encoded = 0, backdrop = 0;
  if (tir.values && tir.corners[index].x >= 0) {
    encoded = encode_thermal(tir, find_window_max(tir, tir.corners[index]));
    backdrop = tir.backdrop;
  }

  for (int plane = 0; plane < 3; ++plane) {
    const float other_value = plane == COUNTS_PLANE ? backdrop : 0.f;
    rgb_tensor[plane * pixel_count + index] = to_tensor(((color[plane] + 512) >> 10) * rgb.scale);
    tir_tensor[plane * pixel_count + index] = to_tensor(plane == tir.plane ? encoded : other_value);
  }
}

// `output` has one byte per pixel: 0 for no fire, else the logit's quantized margin over the
// threshold. One more byte is set if any logit is NaN or infinite. Such a logit compares as "not
// fire", so without that flag a broken network would report an empty mask.
extern "C" __global__ void threshold(const Descriptor* __restrict__ descriptor,
                                     const Tensor* __restrict__ logits,
                                     unsigned char* __restrict__ output) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x, pixel_count = descriptor->pixel_count;
  if (index >= pixel_count) return;
  const Corner* corners = descriptor->tir.values ? descriptor->tir.corners : descriptor->rgb.corners;
  const float margin = to_float(logits[index]) - descriptor->threshold;
  const bool is_fire = margin > 0 && corners[index].x >= 0;
  output[index] = is_fire ? (int)fminf(fmaxf(rintf(margin * LEVELS_PER_LOGIT), 1.f), 255.f) : 0;
  if (!(fabsf(margin) < 3e38f)) output[pixel_count] = 1;
}
