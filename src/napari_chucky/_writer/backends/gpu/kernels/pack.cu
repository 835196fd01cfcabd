// List the streams for the compressor, then frame its output and pack the segments end to end.

const int PLACEHOLDER_BYTES = 16;

// One row for each stream of a launch, in columns of `capacity` 8-byte cells. The first five are
// the arguments of nvCOMP's batched API.
struct StreamTable {
    const u8** sources;
    i64* source_sizes;
    u8** targets;
    i64* target_sizes;
    int* statuses;
    i64* raw_sizes;
    i64* ends;  // In the packed output. The last stream of a segment includes its checksum.

    __device__ StreamTable(i64* cells, i64 capacity)
        : sources((const u8**)cells),
          source_sizes(cells + capacity),
          targets((u8**)(cells + 2 * capacity)),
          target_sizes(cells + 3 * capacity),
          statuses((int*)(cells + 4 * capacity)),
          raw_sizes(cells + 5 * capacity),
          ends(cells + 6 * capacity) {}

    __device__ i64 get_segment_start(i64 segment, i64 segment_streams) const {
        return segment ? ends[segment * segment_streams - 1] : 0;
    }
};

// Return whether LZ4 would find no match, because few sampled bytes repeat their neighbour, its
// slope or the row above. All threads of the block must call it, and each tests one sample.
__device__ inline bool is_noise(const u8* bytes, i64 size, i64 width) {
    const i64 row = width > 2 ? width : 2;
    if (size - row < 8 * THREAD_COUNT) return false;
    const u8* sample = bytes + row + get_sample_offset(threadIdx.x, (u32)(size - row));
    const bool repeats = sample[0] == sample[-1] || sample[0] == sample[-row] ||
                         sample[0] == (u8)(2 * sample[-1] - sample[-2]);
    return __syncthreads_count(repeats) < THREAD_COUNT / 8;
}

// If `noise_width`, the row width of a plane, is not 0, the compressor gets only the first
// PLACEHOLDER_BYTES of a noisy stream, which is then stored raw.
KERNEL build_stream_table(i64* cells, i64 capacity, i64 stream_count, i64 segment_streams,
                          const i64* stream_sizes, const u8* gathered, i64 stream_step,
                          i64 segment_step, u8* compressed, i64 slot_bytes, i64 noise_width) {
    const StreamTable table(cells, capacity);
    FOR_GRID_BLOCKS(stream, stream_count) {
        const i64 index = stream % segment_streams, size = stream_sizes[index];
        const u8* bytes = gathered + stream / segment_streams * segment_step + index * stream_step;
        const bool is_skipped = noise_width && is_noise(bytes, size, noise_width);
        if (threadIdx.x) continue;
        table.sources[stream] = bytes;
        table.source_sizes[stream] = is_skipped ? PLACEHOLDER_BYTES : size;
        table.targets[stream] = compressed + stream * slot_bytes;
        table.raw_sizes[stream] = size;
        table.target_sizes[stream] = table.statuses[stream] = 0;
    }
}

// Choose the raw or the compressed payload of each stream, and leave it in `sources` and
// `source_sizes`. `ends` gets the stream's size with its framing. A stream that the compressor
// failed on sets `error_status`, which is in mapped host memory.
KERNEL compute_encoded_sizes(i64* cells, i64 capacity, i64 stream_count, i64 segment_streams,
                             i64 is_compressed, i64 is_blosc, i64 header_bytes, i64 checksum_bytes,
                             i64 max_payload_bytes, i64* error_status) {
    const StreamTable table(cells, capacity);
    FOR_GRID_THREADS(stream, stream_count) {
        const i64 index = stream % segment_streams, compressed_size = table.target_sizes[stream];
        const int status = table.statuses[stream];
        i64 size = table.raw_sizes[stream];
        if (is_compressed &&
            (status || compressed_size <= 0 || compressed_size > max_payload_bytes)) {
            *error_status = status ? status : -1;
            size = 0;
        } else if (is_compressed &&
                   (!is_blosc || (table.source_sizes[stream] == size && compressed_size < size))) {
            table.sources[stream] = table.targets[stream];
            size = compressed_size;
        }
        table.source_sizes[stream] = size;
        table.ends[stream] = (index == 0) * header_bytes + 4 * is_blosc + size +
                             (index == segment_streams - 1) * checksum_bytes;
    }
}

// Replace `ends` with its prefix sum, in the first block alone. `segment_ends` is in mapped host
// memory.
KERNEL prefix_sum_sizes(i64* cells, i64 capacity, i64 stream_count, i64 segment_streams,
                        i64* segment_ends) {
    __shared__ i64 warp_sums[WARP_COUNT];
    const StreamTable table(cells, capacity);
    for (i64 first = 0, carry = 0; blockIdx.x == 0 && first < stream_count; first += THREAD_COUNT) {
        const i64 stream = first + threadIdx.x;
        const i64 end = carry + scan_block(stream < stream_count ? table.ends[stream] : 0, warp_sums);
        for (int warp = 0; warp < WARP_COUNT; warp++) carry += warp_sums[warp];
        if (stream >= stream_count) continue;
        table.ends[stream] = end;
        if ((stream + 1) % segment_streams == 0) segment_ends[stream / segment_streams] = end;
    }
}

// Copy with coalesced 4-byte accesses. `source` is 4-byte aligned, and `target` need not be.
__device__ inline void copy_bytes(u8* __restrict__ target, const u8* __restrict__ source, u32 size) {
    const u32 head = min(size, (u32)(0 - (u64)target) % 4), word_count = (size - head) / 4;
    const u32 tail = head + 4 * word_count + threadIdx.x;
    if (threadIdx.x < head) target[threadIdx.x] = source[threadIdx.x];
#pragma unroll 4
    FOR_BLOCK_THREADS(i, 0, word_count)
        ((u32*)(target + head))[i] = load_unaligned((const u32*)source, head + 4 * i);
    if (tail < size) target[tail] = source[tail];
}

// Each segment starts with `prefix`. Blosc follows that with the frame size and the block offsets.
KERNEL pack_segments(i64* cells, i64 capacity, i64 stream_count, i64 segment_streams,
                     i64 block_streams, i64 is_blosc, const u8* prefix, i64 prefix_bytes,
                     i64 checksum_bytes, i64 max_payload_bytes, u8* output) {
    const StreamTable table(cells, capacity);
    const i64 slab_count = ceil_div(max_payload_bytes, SLAB_BYTES);
    FOR_GRID_BLOCKS(task, stream_count * slab_count) {
        const i64 stream = task % stream_count, start = task / stream_count * SLAB_BYTES;
        const i64 size = table.source_sizes[stream];
        if (start && start >= size) continue;
        const i64 segment = stream / segment_streams, index = stream % segment_streams;
        const bool is_last = index == segment_streams - 1;
        u8* payload = output + table.ends[stream] - is_last * checksum_bytes - size;
        copy_bytes(payload + start, table.sources[stream] + start,
                   (u32)min_i64(size - start, SLAB_BYTES));
        if (start) continue;
        u8* header = output + table.get_segment_start(segment, segment_streams);
        if (index == 0 && threadIdx.x < prefix_bytes) header[threadIdx.x] = prefix[threadIdx.x];
        if (!is_blosc || threadIdx.x) continue;
        store_little_endian(payload - 4, size, 4);
        if (index % block_streams == 0)
            store_little_endian(header + prefix_bytes + 4 + index / block_streams * 4,
                                payload - 4 - header, 4);
        if (is_last) store_little_endian(header + prefix_bytes, payload + size - header, 4);
    }
}
