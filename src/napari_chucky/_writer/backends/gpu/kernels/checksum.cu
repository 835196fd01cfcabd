// Compute the CRC-32C of each packed segment.
//
// A CRC is a remainder of polynomials, so the contributions of the words can be summed in any
// order: each is the word times x to the number of bits from its start to the end of the data.

const u32 CRC_POLYNOMIAL = 0x82F63B78;
const int SLAB_WORDS = SLAB_BYTES / 4;

// Built by crc_tables.py. Polynomials are stored with the lowest power in the highest bit.
struct CrcTables {
    u32 stride_products[4][256];      // Byte k of a word, times x^(32 * THREAD_COUNT).
    u32 word_factors[THREAD_COUNT];   // x^(32 * (i + 1))
    u32 slab_factors[32];             // x^(8 * SLAB_BYTES * 2^i)
};

__device__ inline u32 multiply_by_x(u32 a) { return (a >> 1) ^ (a & 1 ? CRC_POLYNOMIAL : 0); }

__device__ inline u32 multiply_polynomials(u32 a, u32 b) {
    u32 product = 0;
    for (u32 bit = 1u << 31; bit; bit >>= 1, b = multiply_by_x(b)) product ^= a & bit ? b : 0;
    return product;
}

// The bytes `start` to `stop` of the packed output that one checksum covers. Those before
// `word_stop` are summed in parallel; it is `start` if they are too few to absorb the initial value.
struct CrcRange {
    i64 start, word_stop, stop;

    __device__ CrcRange(const StreamTable& table, i64 segment, i64 segment_streams) {
        start = table.get_segment_start(segment, segment_streams);
        stop = table.get_segment_start(segment + 1, segment_streams) - 4;
        word_stop = stop / 4 * 4 >= start + 4 ? stop / 4 * 4 : start;
    }
};

// XOR each slab's contribution into `sums`, which start at zero. Slabs and words are counted
// backward from `word_stop`.
KERNEL compute_partial_crc32c(i64* cells, i64 capacity, i64 segment_count, i64 segment_streams,
                              i64 max_segment_bytes, const u32* __restrict__ words,
                              const CrcTables* __restrict__ tables, u32* sums) {
    __shared__ u32 products[4][256];
    for (int k = 0; k < 4; k++)
        FOR_BLOCK_THREADS(i, 0, 256) products[k][i] = tables->stride_products[k][i];
    __syncthreads();
    const StreamTable table(cells, capacity);
    FOR_GRID_BLOCKS(task, segment_count * ceil_div(max_segment_bytes, SLAB_BYTES)) {
        const i64 segment = task % segment_count, slab = task / segment_count;
        const CrcRange range(table, segment, segment_streams);
        const i64 first_word = range.start / 4, slab_stop = range.word_stop / 4 - slab * SLAB_WORDS;
        if (slab_stop <= first_word) continue;
        // The initial value inverts the first 4 bytes, and the bytes before them count as zeros.
        const u32 head_mask = ~0u << 8 * (range.start % 4);
        const i64 row_count = ceil_div(min_i64(slab_stop - first_word, SLAB_WORDS), THREAD_COUNT);
        u32 crc = 0;
#pragma unroll 4
        for (int row = (int)row_count - 1; row >= 0; row--) {
            const i64 index = slab_stop - 1 - row * THREAD_COUNT - threadIdx.x;
            u32 word = index >= first_word ? words[index] : 0;
            if (index == first_word) word = ~word & head_mask;
            if (index == first_word + 1) word ^= ~head_mask;
            crc = word ^ products[0][crc & 255] ^ products[1][crc >> 8 & 255] ^
                  products[2][crc >> 16 & 255] ^ products[3][crc >> 24];
        }
        crc = multiply_polynomials(crc, tables->word_factors[threadIdx.x]);
#pragma unroll
        for (int step = 1; step < WARP_SIZE; step *= 2) crc ^= __shfl_xor_sync(ALL_LANES, crc, step);
        if (LANE) continue;
        for (int i = 0; slab >> i; i++)
            if (slab >> i & 1) crc = multiply_polynomials(crc, tables->slab_factors[i]);
        atomicXor(sums + segment, crc);
    }
}

// Add the bytes after `word_stop`, store the checksum, and reset `sums` for the next launch.
KERNEL store_crc32c(i64* cells, i64 capacity, i64 segment_count, i64 segment_streams, u8* packed,
                    u32* sums) {
    const StreamTable table(cells, capacity);
    FOR_GRID_THREADS(segment, segment_count) {
        const CrcRange range(table, segment, segment_streams);
        u32 crc = range.word_stop > range.start ? sums[segment] : ~0u;
        for (i64 i = range.word_stop; i < range.stop; i++) {
            crc ^= packed[i];
            for (int bit = 0; bit < 8; bit++) crc = multiply_by_x(crc);
        }
        store_little_endian(packed + range.stop, ~crc, 4);
        sums[segment] = 0;
    }
}
