// Lets a kernel compile as plain C++. The 32 lanes of a warp are coroutines that synchronize at
// each shuffle and tensor-core step. With INDEPENDENT_LANES they do not: results are then wrong,
// but every address is the same, which is all that a memory checker needs.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

#define __global__
#define __device__
#define __expf expf
using std::min;

struct Index { unsigned x; };
static Index threadIdx, blockIdx, blockDim;

inline unsigned short to_half(float value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }
inline float to_float(unsigned short half) { return __builtin_bit_cast(_Float16, half); }

namespace warp {
static int lane, step[32];
static unsigned first_thread;
static bool finished[32];
static jmp_buf resume[32], scheduler;
static std::function<void()> body;
static float shared[2][32][6];  // Double-buffered, so one barrier per step suffices.

// Publishes this lane's values, and returns those of all lanes.
inline auto& exchange(std::initializer_list<float> values) {
  auto& all = shared[step[lane]++ % 2];
  std::copy(values.begin(), values.end(), all[lane]);
#ifndef INDEPENDENT_LANES
  if (!_setjmp(resume[lane])) _longjmp(scheduler, 1);
#endif
  return all;
}

static void run() {
#ifdef INDEPENDENT_LANES
  for (lane = 0; lane < 32; ++lane) threadIdx.x = first_thread + lane, body();
#else
  static char stacks[32][1 << 16];
  static bool started;
  for (lane = 0; lane < 32; ++lane) step[lane] = finished[lane] = 0;
  while (!std::all_of(finished, finished + 32, [](bool is_finished) { return is_finished; })) {
    for (lane = 0; lane < 32; ++lane) {
      threadIdx.x = first_thread + lane;
      if (finished[lane] || _setjmp(scheduler)) continue;
      if (started) _longjmp(resume[lane], 1);
      ucontext_t context;
      getcontext(&context);
      context.uc_stack = {stacks[lane], 0, sizeof stacks[lane]};
      makecontext(&context, [] {
        for (;;) {
          body();
          finished[lane] = true;
          if (!_setjmp(resume[lane])) _longjmp(scheduler, 1);
        }
      }, 0);
      setcontext(&context);
    }
    started = true;
  }
#endif
}
}  // namespace warp

inline float __shfl_xor_sync(unsigned, float value, int mask) {
  return warp::exchange({value})[warp::lane ^ mask][0];
}

// mma.m16n8k8, with the fragment layout of the PTX manual.
inline void multiply_add(float sum[4], unsigned a_upper, unsigned a_lower, unsigned b) {
  const auto& all = warp::exchange({to_float(a_upper), to_float(a_upper >> 16), to_float(a_lower),
                                    to_float(a_lower >> 16), to_float(b), to_float(b >> 16)});
  for (int index = 0; index < 4; ++index) {
    const int row = warp::lane / 4, column = warp::lane % 4 * 2 + index % 2;
    for (int k = 0; k < 8; ++k)
      sum[index] += all[4 * row + k / 2][index / 2 * 2 + k % 2] * all[4 * column + k / 2][4 + k % 2];
  }
}

template <class... Arguments, size_t... Indices>
void call_with(void (*kernel)(Arguments...), void** values, std::index_sequence<Indices...>) {
  kernel(static_cast<Arguments>(values[Indices])...);
}

template <class... Arguments>
void launch(void (*kernel)(Arguments...), unsigned blocks, unsigned threads, void** values) {
  blockDim.x = threads;
  warp::body = [=] { call_with(kernel, values, std::index_sequence_for<Arguments...>{}); };
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
    for (warp::first_thread = 0; warp::first_thread < threads; warp::first_thread += 32) warp::run();
}

template <class... Arguments>
constexpr int count_arguments(void (*)(Arguments...)) { return sizeof...(Arguments); }

#define EXPORT(kernel)                                                                  \
  extern "C" const int kernel##_arguments = count_arguments(kernel);                    \
  extern "C" void kernel##_launch(unsigned blocks, unsigned threads, void** values) {   \
    launch(kernel, blocks, threads, values);                                            \
  }
