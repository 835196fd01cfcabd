// Round pixels in place, for `Settings.max_error`, exactly as the CPU does.

KERNEL round_in_place(Item* items, i64 count, i64 step_bits, i64 is_unsigned) {
    const Item step = (Item)1 << step_bits, rest = step - 1;
    FOR_GRID_THREADS(i, count) {
        Item value = items[i], down = value & ~rest, up = down + step, top = up - 1;
        // One below a power of two is where a sensor saturates, whatever its bit depth.
        bool ceiling = !(up & top) && top >= 127 && (is_unsigned || up);
        bool rounds_up = (value & rest) + ((value & step) != 0) > step / 2;
        items[i] = !rounds_up ? down : !ceiling ? up : value == top ? top : top - 1;
    }
}
