// Compute the frames of one pyramid level from those of the level before, exactly as the CPU does.

const int HALF_BITS = 4 * ITEM_BYTES;
const Item ALL_BITS = (Item)~0ull;

// The source samples of one output item. A reducer reads them from the cache on each pass: an
// array with run-time indices would be placed in local memory.
struct Window {
    const Item* __restrict__ source;
    const i64* __restrict__ frames;  // A negative frame or line index is a missing sample.
    const i64* __restrict__ lines;
    int frame_count, line_count;
    i64 frame_items, line_items;
    i64 neighbour_offset;  // From a sample to the second one in its line, or 0 if it has none.

    // Call `visit` with each sample, and return their count.
    template <class Visitor>
    __device__ int visit_samples(Visitor visit) const {
        int count = 0;
#pragma unroll 1
        for (int i = 0; i < frame_count; i++) {
#pragma unroll 2
            for (int j = 0; j < line_count; j++) {
                if (frames[i] < 0 || lines[j] < 0) continue;
                const Item* sample = source + frames[i] * frame_items + lines[j] * line_items;
                visit(sample[0]);
                if (neighbour_offset) visit(sample[neighbour_offset]);
                count += neighbour_offset ? 2 : 1;
            }
        }
        return count;
    }
};

// Flipping the sign bit adds an even offset, so one rounding rule serves both signs.
__device__ inline Item compute_integer_mean(const Window& window, Item sign) {
    Wide high = 0, low = 0;
    const Wide count = window.visit_samples([&](Item item) {
        Wide sample = (Item)(item ^ sign);
        high += sample >> HALF_BITS;
        low += sample & (ALL_BITS >> HALF_BITS);
    });
    if (!count) return 0;
    low += (high % count) << HALF_BITS;
    Wide mean = ((high / count) << HALF_BITS) + low / count;
    return (Item)(mean + (2 * (low % count) + (mean & 1) > count)) ^ sign;
}

// CuPy compiles with -ftz=true, which would flush tiny floats to zero. Doubles are exempt, so
// narrower floats are converted by hand.
const int FRACTION_BITS = ITEM_BYTES == 8 ? 52 : ITEM_BYTES == 4 ? 23 : ITEM_BYTES == 2 ? 10 : 3;
const i64 TOP_EXPONENT = (1 << (8 * ITEM_BYTES - 1 - FRACTION_BITS)) - 1;
const i64 REBIAS = 1023 - TOP_EXPONENT / 2;
const int LOST_BITS = 52 - FRACTION_BITS;

__device__ inline double get_power_of_two(i64 biased_exponent) {
    return __longlong_as_double(biased_exponent << 52);
}

__device__ inline double convert_to_double(Item bits) {
    if (ITEM_BYTES == 8) return __longlong_as_double((i64)bits);
    i64 exponent = (bits >> FRACTION_BITS) & TOP_EXPONENT;
    i64 fraction = bits & ((1ull << FRACTION_BITS) - 1);
    i64 biased = exponent == TOP_EXPONENT ? 0x7FF : exponent + REBIAS;
    double magnitude = exponent ? __longlong_as_double(biased << 52 | fraction << LOST_BITS)
                                : (double)fraction * get_power_of_two(REBIAS + 1 - FRACTION_BITS);
    return bits >> (8 * ITEM_BYTES - 1) ? -magnitude : magnitude;
}

// Return the nearest float. Adding a large power of two makes the hardware do the rounding.
__device__ inline Item round_to_item(double value, Item sign, Item infinity) {
    i64 bits = __double_as_longlong(value), exponent = (bits >> 52) & 0x7FF;
    if (value != value) return infinity | (Item)(1ull << (FRACTION_BITS - 1));
    if (ITEM_BYTES == 8) return (Item)bits;
    if (bits >= 0) sign = 0;
    if (exponent == 0x7FF) return sign | infinity;
    if (exponent <= REBIAS) exponent = REBIAS + 1;
    double large = get_power_of_two(exponent + LOST_BITS), magnitude = bits < 0 ? -value : value;
    i64 steps = __double_as_longlong(magnitude + large) - __double_as_longlong(large);
    return sign | (Item)(((exponent - REBIAS - 1) << FRACTION_BITS) + steps);
}

__device__ inline Item compute_float_mean(const Window& window, Item sign, Item infinity) {
    double total = -0.0;
    const int count = window.visit_samples([&](Item item) { total += convert_to_double(item); });
    if (!count) return 0;
    if (total - total == 0) return round_to_item(total / count, sign, infinity);
    total = 0;  // The sum may have overflowed where the mean does not.
    window.visit_samples([&](Item item) { total += convert_to_double(item) / 1024; });
    return round_to_item(total / count * 1024, sign, infinity);
}

// Select a sample as `Ranking` defines. Samples map to unsigned keys, and each pass finds the
// highest key that is below the one of the pass before.
__device__ inline Item select_by_rank(const Window& window, int rank, Item sign, Item infinity) {
    const Item flip = rank < 0 ? ALL_BITS : 0, negative = infinity ? ALL_BITS : sign;
    for (Item limit = ALL_BITS;;) {
        Item best = 0;
        int higher_count = 0, equal_count = 0;
        const int count = window.visit_samples([&](Item item) {
            Item key = item ^ (item & sign ? negative : sign) ^ flip;
            if (infinity && (Item)(item & ~sign) > infinity) key = rank < -1 ? 0 : ALL_BITS;
            if (key > limit) higher_count++;
            else if (key > best) best = key, equal_count = 1;
            else equal_count += key == best;
        });
        if (!count) return 0;
        const int target_rank = rank ? min(rank < 0 ? -rank : rank, count) : count - count / 2;
        if (higher_count + equal_count >= target_rank) {
            best ^= flip;
            return best ^ (best & sign ? sign : negative);
        }
        limit = best - 1;
    }
}

// Fill `frame_count` frames of `target`, each from a row of `windows`. `lines` to `step` are the
// fields of a `Halving`, and the last three arguments those of a `Ranking`. A warp computes up to
// WARP_ITEMS consecutive items of one line.
KERNEL reduce_frames(const Item* __restrict__ source, Item* __restrict__ target,
                     const i64* __restrict__ windows, i64 frame_count, i64 window_frames,
                     i64 frame_items, const i64* __restrict__ lines, i64 frame_lines,
                     i64 window_lines, i64 width, i64 depth, i64 step, i64 is_mean, i64 rank,
                     i64 sign, i64 infinity) {
    const i64 target_items = ceil_div(width, step) * depth;
    const i64 slab_count = ceil_div(target_items, WARP_ITEMS);
    FOR_GRID_WARPS(task, frame_count * frame_lines * slab_count) {
        const i64 slab = task % slab_count, line = task / slab_count;
        const i64 stop = min_i64(target_items, (slab + 1) * WARP_ITEMS);
        Window window = {source,
                         windows + line / frame_lines * window_frames,
                         lines + line % frame_lines * window_lines,
                         (int)window_frames,
                         (int)window_lines,
                         frame_items,
                         width * depth};
        for (i64 item = slab * WARP_ITEMS + LANE; item < stop; item += WARP_SIZE) {
            const i64 column = depth == 1 ? item : item / depth, x = column * step;
            window.source = source + (x - column) * depth + item;
            window.neighbour_offset = step == 2 && x + 1 < width ? depth : 0;
            target[line * target_items + item] =
                !is_mean   ? select_by_rank(window, (int)rank, (Item)sign, (Item)infinity)
                : infinity ? compute_float_mean(window, (Item)sign, (Item)infinity)
                           : compute_integer_mean(window, (Item)sign);
        }
    }
}
