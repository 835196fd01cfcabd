// Encode each stream (one byte plane, at most MAX_STREAM_BYTES) as one standard Zstandard frame.
//
// A block of 256 threads encodes a stream. All of its matches have the same offset, which is 1 (runs
// of equal bytes) unless a sample shows a longer period. The other bytes become Huffman-coded
// literals. There is no hash table and no scratch memory. Section numbers refer to RFC 8878.
// It is compiled after the backend's kernels, whose helpers it uses.

static_assert(THREAD_COUNT == 256, "Thread i owns symbol i");
static_assert(MAX_STREAM_BYTES == 128 * THREAD_COUNT, "A thread owns 4 words of the match mask");

const int MASK_WORDS = MAX_STREAM_BYTES / 32;
const int MAX_OFFSET = 8 * THREAD_COUNT;
const int MIN_RUN_LENGTH = 12;     // A sequence costs about 12 bits, and a literal at least 1.
const int MIN_MATCH_LENGTH = 17;   // An offset other than 1 adds up to 11 bits.
const int SEQUENCE_WORDS = 1540;   // Upper bound: 27 bits for each MIN_MATCH_LENGTH + 1 bytes.
const int MAX_CODE_LENGTH = 11;
const int MIN_HUFFMAN_LITERALS = 64;
const int FSE_LOG = 6;
const int FRAME_HEADER_BYTES = 12;  // Includes the header of the only block.

// Built by zstd_tables.py. `transitions[symbol][next_state]` is `state | bit_count << 8`.
struct LengthCoder {
    u16 transitions[64][64];
    u32 baselines[64];
    u8 extra_bits[64];
    u8 codes[128];
};
struct ZstdTables {
    LengthCoder literal_lengths, match_lengths;
    u16 weight_transitions[16][64];
    u32 weight_header_bytes;
    u8 weight_header[28];
};

// Appends bits to zeroed memory. Writers in different threads may share a word.
struct BitWriter {
    u32* words;
    u32 word_index, pending_count;
    u64 pending;

    __device__ BitWriter(u32* words, u32 bit_offset)
        : words(words), word_index(bit_offset / 32), pending_count(bit_offset % 32), pending(0) {}

    __device__ void write(u32 value, u32 bit_count) {
        pending |= (u64)value << pending_count;
        pending_count += bit_count;
        if (pending_count >= 32) {
            atomicOr(words + word_index++, (u32)pending);
            pending >>= 32;
            pending_count -= 32;
        }
    }

    // Return the end offset in bytes, rounded up.
    __device__ u32 flush() {
        if (pending) atomicOr(words + word_index, (u32)pending);
        return 4 * word_index + (pending_count + 7) / 8;
    }
};

// Return whether the 16 bytes at word `word_index` equal those `offset` bytes before them.
__device__ bool has_match(const u32* source, u32 word_index, u32 offset) {
    for (u32 i = word_index; i < word_index + 4; i++)
        if (source[i] != load_unaligned(source, 4 * i - offset)) return false;
    return true;
}

// Return the match offset for the stream. All threads of the block must call it.
__device__ u32 choose_offset(const u32* source, u32 size, u32* warp_scores) {
    if (size < 2 * MAX_OFFSET) return 1;
    const u32 first_word = MAX_OFFSET / 4, word_count = size / 4 - first_word - 3;
    // A thread tests 8 offsets on 8 words, and each warp keeps its best one as a candidate.
    u32 hit_counts = 0, best = 0;
    for (u32 sample = 1; sample <= 8; sample++) {
        const u32 word_index = first_word + get_sample_offset(sample, word_count);
#pragma unroll
        for (u32 k = 0; k < 8; k++) {
            const u32 earlier = load_unaligned(source + word_index - 2 * threadIdx.x - 2, 7 - k);
            hit_counts += (earlier == source[word_index]) << 4 * k;
        }
    }
#pragma unroll
    for (u32 k = 0; k < 8; k++)
        best = max(best, (hit_counts >> 4 * k & 15) << 16 | (0xFFFF - (8 * threadIdx.x + k + 1)));
#pragma unroll
    for (int step = 1; step < WARP_SIZE; step *= 2)
        best = max(best, __shfl_xor_sync(ALL_LANES, best, step));
    // A candidate must match at over 8 more of 64 samples than offset 1 does.
    const u32 candidate = 0xFFFF - (best & 0xFFFF);
    int gain = 0;
    for (u32 sample = LANE; best >> 16 && sample < 64; sample += WARP_SIZE) {
        const u32 word_index = first_word + get_sample_offset(9 + sample, word_count);
        gain += has_match(source, word_index, candidate) - has_match(source, word_index, 1);
    }
#pragma unroll
    for (int step = 1; step < WARP_SIZE; step *= 2) gain += __shfl_xor_sync(ALL_LANES, gain, step);
    if (LANE == 0) warp_scores[WARP] = gain > 8 ? gain << 16 | (0xFFFF - candidate) : 0xFFFF - 1;
    __syncthreads();
    best = 0;
    for (int warp = 0; warp < WARP_COUNT; warp++) best = max(best, warp_scores[warp]);
    return 0xFFFF - (best & 0xFFFF);
}

// Bit i is set where byte `32 * word_index + i` equals the byte `offset` before it.
__device__ u32 compute_repeat_mask(const u32* source, u32 size, u32 word_index, u32 offset) {
    u32 start = 32 * word_index, mask = 0;
    if (start >= size) return 0;
#pragma unroll
    for (u32 k = 0; k < 8; k++) {
        const u32 position = start + 4 * k;
        if (position < offset || position >= size) continue;
        u32 difference = source[position / 4] ^ load_unaligned(source, position - offset);
        u32 is_zero = ~(((difference & 0x7F7F7F7F) + 0x7F7F7F7F) | difference) & 0x80808080;
        mask |= (is_zero * 0x00204081 >> 28) << 4 * k;
    }
    return size - start < 32 ? mask & ((1u << (size - start)) - 1) : mask;
}

// Clear the runs of set bits in `mask` that are shorter than `min_length`, which is at most 17.
__device__ u32 remove_short_runs(u32 before, u32 mask, u32 after, int min_length) {
    u64 bits = before >> 16 | (u64)mask << 16 | (u64)after << 48;
    for (int step = 1; step < 8; step *= 2) bits &= bits >> step;
    bits &= bits >> 4 & bits >> (min_length - 8);
    for (int step = 1; step < 8; step *= 2) bits |= bits << step;
    bits |= bits << 4 | bits << (min_length - 8);
    return (u32)(bits >> 16);
}

// Return the offset code (3.1.1.3.2.1.1) of all sequences. Code 0 repeats the initial offset, 1.
__device__ u32 get_offset_code(u32 offset) { return offset == 1 ? 0 : 31 - __clz(offset + 3); }

// Return one past the last position below `stop` whose bit differs from `skipped`, or 0.
__device__ u32 skip_backward(const u32* mask, u32 stop, u32 skipped) {
    while (stop) {
        u32 word_index = (stop - 1) / 32;
        u32 bits = (mask[word_index] ^ skipped) << (31 - (stop - 1) % 32);
        if (bits) return stop - __clz(bits);
        stop = 32 * word_index;
    }
    return 0;
}

__device__ u32 encode_symbol(BitWriter& writer, const u16* transitions, u32 state, bool is_first) {
    u32 entry = transitions[state], bit_count = is_first ? 0 : entry >> 8;
    writer.write(state & ((1 << bit_count) - 1), bit_count);
    return entry & 0xFF;
}

// Write the sequences' bitstream (3.1.1.3.2), last sequence first. Return their count.
__device__ u32 encode_sequences(BitWriter& writer, const u32* mask, u32 size, u32 offset,
                                const ZstdTables* tables) {
    const u32 offset_code = get_offset_code(offset);
    const LengthCoder &literals = tables->literal_lengths, &matches = tables->match_lengths;
    u32 count = 0, literal_state = 0, match_state = 0;
    for (u32 stop = skip_backward(mask, size, 0); stop; count++) {
        u32 start = skip_backward(mask, stop, ~0u), match_length = stop - start - 3;
        stop = skip_backward(mask, start, 0);
        u32 literal_length = start - stop;
        u32 literal_code =
            literal_length < 128 ? literals.codes[literal_length] : 50 - __clz(literal_length);
        u32 match_code = match_length < 128 ? matches.codes[match_length] : 67 - __clz(match_length);
        match_state = encode_symbol(writer, matches.transitions[match_code], match_state, !count);
        literal_state =
            encode_symbol(writer, literals.transitions[literal_code], literal_state, !count);
        writer.write(literal_length - literals.baselines[literal_code],
                     literals.extra_bits[literal_code]);
        writer.write(match_length - matches.baselines[match_code], matches.extra_bits[match_code]);
        writer.write((offset + 3) % (1 << offset_code), offset_code);
    }
    if (count) writer.write(match_state | literal_state << FSE_LOG | 1 << 2 * FSE_LOG, 2 * FSE_LOG + 1);
    return count;
}

// Count the Huffman codes of each length for `count` ascending frequencies, which are overwritten.
__device__ void count_code_lengths(u16* nodes, int count, u32* length_counts) {
    // Two-queue merge in place: a consumed internal node holds the index of its parent.
    for (int next = 0, leaf = 0, internal = 0; next < count - 1; next++) {
        u32 sum = 0;
        for (int child = 0; child < 2; child++) {
            if (leaf < count && (internal == next || nodes[leaf] <= nodes[internal])) {
                sum += nodes[leaf++];
            } else {
                sum += nodes[internal];
                nodes[internal++] = next;
            }
        }
        nodes[next] = sum;
    }
    // Each internal node turns one leaf at its depth into two at the next.
    nodes[count - 2] = 0;
    length_counts[1] = 2;
    for (int index = count - 3; index >= 0; index--) {
        u32 depth = nodes[index] = nodes[nodes[index]] + 1;
        if (depth >= MAX_CODE_LENGTH)  // Too deep: split the deepest leaf that has room.
            for (depth = MAX_CODE_LENGTH - 1; !length_counts[depth];) depth--;
        length_counts[depth]--;
        length_counts[depth + 1] += 2;
    }
}

// Write the Huffman tree description (4.2.1) for the first `count` weights. Return its size.
__device__ u32 encode_weights(u32* output, const u8* weights, int count, const ZstdTables* tables) {
    BitWriter writer(output, 0);
    if (count <= 128) {
        writer.write(127 + count, 8);
        for (int i = 0; i < count; i += 2)
            writer.write(weights[i] << 4 | (i + 1 < count ? weights[i + 1] : 0), 8);
        return writer.flush();
    }
    writer.write(0, 8);
    for (u32 i = 0; i < tables->weight_header_bytes; i++) writer.write(tables->weight_header[i], 8);
    u32 state = 0, other_state = 0;  // Two interleaved states, swapped after each weight.
    for (int i = count - 1; i >= 0; i--) {
        u32 updated =
            encode_symbol(writer, tables->weight_transitions[weights[i]], state, i >= count - 2);
        state = other_state;
        other_state = updated;
    }
    writer.write(state | other_state << FSE_LOG | 1 << 2 * FSE_LOG, 2 * FSE_LOG + 1);
    u32 size = writer.flush();
    output[0] |= size - 1;
    return size;
}

// Write a frame to `target`, and return its size. All threads of the block must call it. `source`
// and `target` are 4-byte aligned, `source` is readable up to a multiple of 4 bytes, and `target`
// has room for `size + 16`.
__device__ u32 encode_frame(const u32* __restrict__ source, u32 size, u8* __restrict__ target,
                            const ZstdTables* __restrict__ tables) {
    __shared__ u32 literal_words[MAX_STREAM_BYTES / 4], match_mask[MASK_WORDS];
    __shared__ u32 sequence_words[SEQUENCE_WORDS], tree_words[32];
    __shared__ u32 histogram[256], codes[256], sums[THREAD_COUNT], length_counts[MAX_CODE_LENGTH + 1];
    __shared__ u16 nodes[256];
    __shared__ u8 weights[256];
    __shared__ u32 warp_values[WARP_COUNT];
    __shared__ u32 sequence_count, sequence_bytes, tree_bytes;

    const u32 thread = threadIdx.x, match_offset = choose_offset(source, size, warp_values);
    u8* literals = (u8*)literal_words;

    // Find the matches. `literal_words` holds the repeat mask until the literals replace it.
    for (u32 i = thread; i < MASK_WORDS; i += THREAD_COUNT)
        literal_words[i] = compute_repeat_mask(source, size, i, match_offset);
    for (u32 i = thread; i < SEQUENCE_WORDS; i += THREAD_COUNT) sequence_words[i] = 0;
    if (thread < 32) tree_words[thread] = 0;
    if (thread <= MAX_CODE_LENGTH) length_counts[thread] = 0;
    histogram[thread] = 0;
    __syncthreads();
    u32 matched_count = 0;
    for (u32 i = 4 * thread; i < 4 * thread + 4; i++) {
        match_mask[i] = remove_short_runs(i ? literal_words[i - 1] : 0, literal_words[i],
                                          i + 1 < MASK_WORDS ? literal_words[i + 1] : 0,
                                          match_offset == 1 ? MIN_RUN_LENGTH : MIN_MATCH_LENGTH);
        matched_count += __popc(match_mask[i]);
    }
    sums[thread] = scan_block(matched_count, warp_values);
    __syncthreads();
    const u32 literal_count = size - sums[THREAD_COUNT - 1];

    // Compact the literals and count them, 4 bytes per thread, with coalesced loads.
    for (u32 position = 4 * thread; position < size; position += 4 * THREAD_COUNT) {
        u32 word_index = position / 32, shift = position % 32, mask = match_mask[word_index];
        if ((mask >> shift & 15) == 15) continue;
        u32 index = position - __popc(mask & ((1u << shift) - 1));
        if (word_index >= 4) index -= sums[word_index / 4 - 1];
        for (u32 i = word_index & ~3u; i < word_index; i++) index -= __popc(match_mask[i]);
        u32 bytes = source[position / 4];
#pragma unroll
        for (u32 k = 0; k < 4; k++, bytes >>= 8) {
            if (mask >> (shift + k) & 1 || position + k >= size) continue;
            literals[index++] = (u8)bytes;
            atomicAdd(histogram + (bytes & 0xFF), 1);
        }
    }
    __syncthreads();

    // Sort the symbols by frequency. Thread i owns symbol i.
    const u32 frequency = histogram[thread];
    u32 rank = 0, symbol_count = 0, last_symbol = 0;
    for (u32 symbol = 0; symbol < 256; symbol++) {
        u32 other = histogram[symbol];
        if (!other) continue;
        rank += (other << 8 | symbol) < (frequency << 8 | thread);
        symbol_count++;
        last_symbol = symbol;
    }
    if (frequency) nodes[rank] = frequency;
    __syncthreads();

    // The two serial steps run in different warps.
    bool use_huffman = symbol_count > 1 && literal_count >= MIN_HUFFMAN_LITERALS;
    if (thread == 0 && use_huffman) count_code_lengths(nodes, symbol_count, length_counts);
    if (thread == 32) {
        BitWriter writer(sequence_words, 0);
        sequence_count =
            literal_count < size ? encode_sequences(writer, match_mask, size, match_offset, tables) : 0;
        sequence_bytes = writer.flush();
    }
    __syncthreads();

    // Assign canonical codes (4.2.1.3).
    u32 length = 0, max_length = 0;
    for (u32 candidate = MAX_CODE_LENGTH, longer_count = 0; candidate; candidate--) {
        if (!max_length && length_counts[candidate]) max_length = candidate;
        longer_count += length_counts[candidate];
        if (frequency && !length && rank < longer_count) length = candidate;
    }
    const u32 weight = weights[thread] = length ? max_length + 1 - length : 0;
    __syncthreads();
    if (weight) {
        u32 offset = 0;
        for (u32 symbol = 0; symbol <= last_symbol; symbol++)
            if ((weights[symbol] << 8 | symbol) < (weight << 8 | thread))
                offset += 1 << weights[symbol] >> 1;
        codes[thread] = offset >> (weight - 1) | length << 16;
    }
    __syncthreads();

    // Measure the 4 Huffman streams, 64 threads each. A stream is written last literal first.
    // Segments are an odd number of words long, which avoids shared memory bank conflicts.
    const u32 stream = thread / 64, stream_literals = (literal_count + 3) / 4;
    const u32 segment_literals = 4 * ((stream_literals + 255) / 256 | 1);
    const u32 stream_stop = min(literal_count, (stream + 1) * stream_literals);
    const u32 start = stream * stream_literals + (63 - thread % 64) * segment_literals;
    const u32 stop = use_huffman ? min(stream_stop, start + segment_literals) : 0;
    u32 bit_count = 0;
    for (u32 i = start; i < stop; i++) bit_count += codes[literals[i]] >> 16;
    if (thread == 0) tree_bytes = use_huffman ? encode_weights(tree_words, weights, last_symbol, tables) : 0;
    sums[thread] = scan_block(bit_count, warp_values);
    __syncthreads();
    u32 huffman_bytes = tree_bytes + 6, bit_offset = 0;
    u64 jump_table = 0;
    for (u32 index = 0, preceding_bits = 0; index < 4; index++) {
        if (index == stream) bit_offset = 8 * huffman_bytes + sums[thread] - bit_count - preceding_bits;
        u32 stream_bytes = (sums[64 * index + 63] - preceding_bits) / 8 + 1;
        jump_table |= (u64)stream_bytes << 16 * index;
        huffman_bytes += stream_bytes;
        preceding_bits = sums[64 * index + 63];
    }

    // Choose the smallest encoding, and write the frame (3.1.1).
    use_huffman = use_huffman && huffman_bytes + 2 < literal_count;
    const u32 raw_literal_bytes = symbol_count == 1 ? 1 : literal_count;
    const u32 literal_bytes = use_huffman ? 5 + huffman_bytes : 3 + raw_literal_bytes;
    const u32 sequence_header_bytes = !sequence_count ? 1 : sequence_count < 128 ? 3 : 4;
    const bool is_compressed = literal_bytes + sequence_header_bytes + sequence_bytes < size;
    const u32 block_bytes = is_compressed ? literal_bytes + sequence_header_bytes + sequence_bytes : size;
    u8* block = target + FRAME_HEADER_BYTES;
    if (is_compressed && use_huffman) {
        for (u32 i = thread; 4 * i < FRAME_HEADER_BYTES + literal_bytes; i += THREAD_COUNT)
            ((u32*)target)[i] = 0;
        __syncthreads();
        BitWriter writer((u32*)target, 8 * (FRAME_HEADER_BYTES + 5) + bit_offset);
        for (u32 i = stop; i > start; i--) {
            u32 code = codes[literals[i - 1]];
            writer.write(code & 0xFFFF, code >> 16);
        }
        if (thread % 64 == 63) writer.write(1, 1);
        writer.flush();
        __syncthreads();
        u64 header = 2 | 3 << 2 | literal_count << 4 | (u64)huffman_bytes << 22;
        if (thread < 5) block[thread] = (u8)(header >> 8 * thread);
        if (thread < 6) block[5 + tree_bytes + thread] = (u8)(jump_table >> 8 * thread);
        copy_bytes(block + 5, (const u8*)tree_words, tree_bytes);
    } else if (is_compressed) {
        u32 header = (symbol_count == 1) | 3 << 2 | literal_count << 4;
        if (thread < 3) block[thread] = (u8)(header >> 8 * thread);
        copy_bytes(block + 3, literals, raw_literal_bytes);
    } else {
        copy_bytes(block, (const u8*)source, size);
    }
    if (is_compressed) {
        // Both lengths use the predefined tables. All offsets have one code, so their mode is RLE.
        const u32 modes = 1 << 4 | get_offset_code(match_offset) << 8;
        u32 header = sequence_count < 128
                         ? sequence_count | modes << 8
                         : (128 + (sequence_count >> 8)) | (sequence_count & 0xFF) << 8 | modes << 16;
        if (thread < sequence_header_bytes) block[literal_bytes + thread] = (u8)(header >> 8 * thread);
        copy_bytes(block + literal_bytes + sequence_header_bytes, (const u8*)sequence_words, sequence_bytes);
    }
    if (thread == 0) {
        u32 block_header = 1 | (is_compressed ? 2 : 0) << 1 | block_bytes << 3;
        u32* header = (u32*)target;
        header[0] = 0xFD2FB528;        // Magic number.
        header[1] = 0xA0 | size << 8;  // Single segment, with a 4-byte content size.
        header[2] = block_header << 8;
    }
    return FRAME_HEADER_BYTES + block_bytes;
}

// Fill `targets` and `target_sizes` of a `StreamTable`, as nvCOMP's batched API does.
KERNEL encode_zstd(i64* cells, i64 capacity, i64 stream_count, const ZstdTables* tables) {
    const StreamTable table(cells, capacity);
    FOR_GRID_BLOCKS(stream, stream_count) {
        const u32 size = encode_frame((const u32*)table.sources[stream],
                                      (u32)table.source_sizes[stream], table.targets[stream], tables);
        if (threadIdx.x == 0) table.target_sizes[stream] = size;
        __syncthreads();  // The next stream reuses the shared memory.
    }
}
