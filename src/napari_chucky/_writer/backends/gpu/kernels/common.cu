// Types and helpers for all kernels. ITEM_BYTES, THREAD_COUNT and SLAB_BYTES are defined at
// compile time.
//
// Every kernel argument is 64 bits wide, every block has THREAD_COUNT threads, and any grid size
// gives the same result. No header is included, so the tests can compile this source for a CPU.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

// `Item` holds the bits of a pixel, and `Wide` the sum of the half-items of a window.
#if ITEM_BYTES == 1
typedef u8 Item;
typedef u32 Wide;
#elif ITEM_BYTES == 2
typedef u16 Item;
typedef u32 Wide;
#elif ITEM_BYTES == 4
typedef u32 Item;
typedef u32 Wide;
#else
typedef u64 Item;
typedef u64 Wide;
#endif

const int WARP_SIZE = 32;
const int WARP_COUNT = THREAD_COUNT / WARP_SIZE;
const u32 ALL_LANES = 0xFFFFFFFF;

// The second bound limits the registers, so that this many blocks fit a multiprocessor.
#define KERNEL extern "C" __global__ void __launch_bounds__(THREAD_COUNT, ITEM_BYTES < 8 ? 3 : 2)
#define LANE (threadIdx.x % WARP_SIZE)
#define WARP (threadIdx.x / WARP_SIZE)

// Distribute a range over the blocks, the warps or the threads of the grid.
#define FOR_GRID_BLOCKS(i, stop) for (i64 i = blockIdx.x; i < (stop); i += gridDim.x)
#define FOR_GRID_WARPS(i, stop) \
    for (i64 i = (i64)blockIdx.x * WARP_COUNT + WARP; i < (stop); i += (i64)gridDim.x * WARP_COUNT)
#define FOR_GRID_THREADS(i, stop)                                          \
    for (i64 i = (i64)blockIdx.x * THREAD_COUNT + threadIdx.x; i < (stop); \
         i += (i64)gridDim.x * THREAD_COUNT)
// Distribute a range of 32-bit indices over the threads of one block.
#define FOR_BLOCK_THREADS(i, start, stop) \
    for (u32 i = (start) + threadIdx.x; i < (stop); i += THREAD_COUNT)

__device__ inline i64 min_i64(i64 a, i64 b) { return a < b ? a : b; }

__device__ inline i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

// `target` may have any alignment.
__device__ inline void store_little_endian(u8* target, u64 value, int byte_count) {
    for (int k = 0; k < byte_count; k++) target[k] = (u8)(value >> 8 * k);
}

// Return the 4 bytes at byte `offset` of `words`. Only words that contain one of them are read.
__device__ inline u32 load_unaligned(const u32* words, u32 offset) {
    return __funnelshift_r(words[offset / 4], words[(offset + 3) / 4], 8 * (offset % 4));
}

// Return the `index`th of a low-discrepancy sequence in [0, stop). Steps of the golden ratio
// visit all columns of an image, whatever its width.
__device__ inline u32 get_sample_offset(u32 index, u32 stop) {
    return (u32)((u64)(index * 0x9E3779B9u) * stop >> 32);
}

// Return the sum of `value` over threads 0 to threadIdx.x. All threads of the block must call it.
// Afterwards the shared array `warp_sums` holds the total of each warp.
template <class T>
__device__ inline T scan_block(T value, T* warp_sums) {
#pragma unroll
    for (u32 step = 1; step < WARP_SIZE; step *= 2) {
        T addend = __shfl_up_sync(ALL_LANES, value, step);
        if (LANE >= step) value += addend;
    }
    __syncthreads();  // A previous call may still be reading `warp_sums`.
    if (LANE == WARP_SIZE - 1) warp_sums[WARP] = value;
    __syncthreads();
    for (u32 warp = 0; warp < WARP; warp++) value += warp_sums[warp];
    return value;
}

// Copy an index table from mapped host memory. A DMA copy would queue behind the pixel uploads.
KERNEL copy_table(const i64* source, i64 count, i64* target) {
    FOR_GRID_THREADS(i, count) target[i] = source[i];
}
