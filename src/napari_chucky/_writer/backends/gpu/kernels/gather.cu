// Copy chunk segments out of a batch, and shuffle them in the same pass.

enum { NO_SHUFFLE, BYTE_SHUFFLE, BIT_SHUFFLE };

// Eight consecutive items. The alignment lets the compiler use vector loads and stores.
const int GROUP_ALIGNMENT = ITEM_BYTES == 1 ? 8 : 16;
struct alignas(GROUP_ALIGNMENT) ItemGroup {
    Item items[8];
};

// Return byte `k` of each item of `group`.
__device__ inline u64 extract_byte_plane(const ItemGroup& group, int k) {
    u64 word = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) word |= (u64)(u8)(group.items[i] >> 8 * k) << 8 * i;
    return word;
}

// Transpose a matrix of 8 by 8 bits.
__device__ inline u64 transpose_bits(u64 x) {
    u64 t = (x ^ (x >> 7)) & 0x00AA00AA00AA00AAull;
    x ^= t ^ (t << 7);
    t = (x ^ (x >> 14)) & 0x0000CCCC0000CCCCull;
    x ^= t ^ (t << 14);
    t = (x ^ (x >> 28)) & 0x00000000F0F0F0F0ull;
    return x ^ t ^ (t << 28);
}

// Store items `first` to `first + 8` of a block of `count`, whose planes are `plane_step` apart.
__device__ inline void store_shuffled(u8* block, const ItemGroup& group, u32 first, u32 count,
                                      u32 plane_step, i64 shuffle) {
    int item_count = (int)min_i64(8, count - first);
    if (shuffle == NO_SHUFFLE) {
        if (item_count == 8) ((ItemGroup*)block)[first / 8] = group;
#pragma unroll
        for (int i = 0; i < 7; i++)
            if (i < item_count % 8) ((Item*)block)[first + i] = group.items[i];
        return;
    }
#pragma unroll
    for (int k = 0; k < ITEM_BYTES; k++) {
        u8* plane = block + (i64)k * plane_step;
        u64 word = extract_byte_plane(group, k);
        if (shuffle == BYTE_SHUFFLE && item_count == 8 && plane_step % 8 == 0) {
            *(u64*)(plane + first) = word;
        } else if (shuffle == BYTE_SHUFFLE) {
            store_little_endian(plane + first, word, item_count);
        } else if (count % 8 == 0) {
            word = transpose_bits(word);
            for (int bit = 0; bit < 8; bit++)
                plane[bit * (count / 8) + first / 8] = (u8)(word >> 8 * bit);
        } else {  // Blosc leaves such a block unshuffled, but still splits it into streams.
            for (int i = 0; i < item_count; i++) {
                u32 offset = (first + i) * ITEM_BYTES + k;
                block[(i64)(offset / count) * plane_step + offset % count] = (u8)(word >> 8 * i);
            }
        }
    }
}

// `row_step` to `valid` are the fields of a `Cutting`. Items past `batch_items` read as zeros.
KERNEL gather_segments(const Item* __restrict__ batch, i64 batch_items,
                       const i64* __restrict__ segments, i64 segment_count, i64 row_step,
                       i64 tile_count, i64 axis_count, const i64* __restrict__ starts,
                       const i64* __restrict__ extents, const i64* __restrict__ strides,
                       const i64* __restrict__ valid, i64 segment_items, i64 block_items,
                       i64 block_streams, i64 stream_step, i64 segment_step, i64 shuffle,
                       u8* __restrict__ output) {
    const i64 slab_items = SLAB_BYTES / ITEM_BYTES, last = axis_count - 1, stride = strides[last];
    const i64 block_count = ceil_div(segment_items, block_items);
    const i64 slab_count = ceil_div(block_items, slab_items);
    const u32 width = (u32)extents[last];
    FOR_GRID_BLOCKS(task, segment_count * block_count * slab_count) {
        const i64 slab = task % slab_count, block = task / slab_count % block_count;
        const i64 segment = task / slab_count / block_count, tile = segments[segment] % tile_count;
        const i64 origin = segments[segment] / tile_count * row_step + starts[tile];
        const i64* valid_extents = valid + tile * axis_count;
        const u32 count = (u32)min_i64(block_items, segment_items - block * block_items);
        const u32 plane_step = block_streams > 1 && count == block_items ? (u32)stream_step : count;
        const u32 stop = (u32)ceil_div(min_i64(count, (slab + 1) * slab_items), 8);
        u8* target = output + segment * segment_step + block * block_streams * stream_step;
        FOR_BLOCK_THREADS(group_index, (u32)(slab * slab_items / 8), stop) {
            u32 x, valid_width;
            i64 line_start;
            auto seek_item = [&](u32 item) {
                u32 line = item / width;
                x = item % width, valid_width = (u32)valid_extents[last], line_start = origin;
#pragma unroll 1
                for (int axis = (int)last - 1; axis >= 0; axis--) {
                    u32 extent = (u32)extents[axis], index = line % extent;
                    line /= extent;
                    line_start += index * strides[axis];
                    if (index >= valid_extents[axis]) valid_width = 0;
                }
            };
            const u32 first_item = (u32)(block * block_items) + 8 * group_index;
            seek_item(first_item);
            ItemGroup group;
            if (stride == 1 && x + 8 <= valid_width && line_start + x + 8 <= batch_items &&
                (u64)(batch + line_start + x) % GROUP_ALIGNMENT == 0) {
                group = *(const ItemGroup*)(batch + line_start + x);
            } else {
#pragma unroll
                for (int i = 0; i < 8; i++, x++) {
                    if (x == width) seek_item(first_item + i);
                    i64 offset = line_start + x * stride;
                    group.items[i] = x < valid_width && offset < batch_items ? batch[offset] : 0;
                }
            }
            store_shuffled(target, group, 8 * group_index, count, plane_step, shuffle);
        }
    }
}
