// What the kernels use of CUDA C++, for g++. runtime.cpp implements the barriers.
#include <algorithm>
#include <cstdint>
#include <cstring>

#define __global__
#define __device__
#define __launch_bounds__(thread_count, block_count)
// Blocks run one at a time, so they can all use the same variables.
#define __shared__ static __attribute__((section("shared_memory")))

struct Index {
    unsigned x;
};
extern Index blockIdx, threadIdx, gridDim;

extern "C" int __syncthreads_count(int predicate);
extern "C" uint64_t shuffle_warp(uint64_t value, unsigned source_lane);

inline void __syncthreads() { __syncthreads_count(0); }

template <class T>
T __shfl_up_sync(unsigned, T value, unsigned distance) {
    const unsigned lane = threadIdx.x % 32;
    return (T)shuffle_warp(value, lane >= distance ? lane - distance : lane);
}

template <class T>
T __shfl_xor_sync(unsigned, T value, unsigned lane_mask) {
    return (T)shuffle_warp(value, threadIdx.x % 32 ^ lane_mask);
}

template <class To, class From>
To cast_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

using std::max;
using std::min;
inline double __longlong_as_double(long long bits) { return cast_bits<double>(bits); }
inline long long __double_as_longlong(double value) { return cast_bits<long long>(value); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return (unsigned)(((uint64_t)high << 32 | low) >> shift % 32);
}
inline void atomicAdd(unsigned* word, unsigned addend) { *word += addend; }
inline void atomicOr(unsigned* word, unsigned bits) { *word |= bits; }
inline void atomicXor(unsigned* word, unsigned bits) { *word ^= bits; }
