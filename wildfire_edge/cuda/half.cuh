// FP16 as raw bits. PTX rather than cuda_fp16.h, which NVRTC's wheel does not ship.
typedef unsigned short Half;

#ifdef __CUDA_ARCH__  // The tests define host versions of these functions.
__device__ inline Half to_half(float value) {
  Half half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

__device__ inline float to_float(Half half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

// sum (16x8, FP32) += a (16x8) times b (8x8), across one warp, on tensor cores from sm_75.
// Lane 4g + t holds a[g][2t, 2t+1], a[g+8][2t, 2t+1] and b[2t, 2t+1][g], each pair in one word,
// and sum[g][2t, 2t+1] followed by sum[g+8][2t, 2t+1].
__device__ inline void multiply_add(float sum[4], unsigned a_upper, unsigned a_lower, unsigned b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
      "{%0,%1,%2,%3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a_upper), "r"(a_lower), "r"(b));
}
#endif
