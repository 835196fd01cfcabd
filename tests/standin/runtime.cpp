// Run a kernel on the CPU, and stop it at the first access outside device or shared memory.
// The kernels are built with -fsanitize=kernel-address, which calls the hooks below.
//
// Each CUDA thread is a fiber, which yields at a barrier or a warp shuffle. Warps run in a random
// order, each as far as it can go, and so do the lanes of a warp. That exposes a missing barrier.
#include <ucontext.h>

#include <csetjmp>
#include <map>
#include <random>

#include "shim.h"

Index blockIdx, threadIdx, gridDim;

// A C function ignores the arguments that it does not take.
typedef void Kernel(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, ...);

namespace {  // The caller's lock covers all of this state.
const unsigned WARP_SIZE = 32, MAX_THREADS = 256, STACK_BYTES = 64 << 10;
enum Fault { NONE, ILLEGAL_ADDRESS, MISALIGNED, BAD_SHIFT, BAD_INDEX, DIVISION, DIVERGENT_BARRIER };
enum Wait { AT_SHUFFLE, AT_BARRIER, FINISHED };

struct Fiber {
    jmp_buf entry, resume;
    bool has_started;
    Wait wait;
    uint64_t value;
    unsigned source_lane;
} fibers[MAX_THREADS];

std::map<uintptr_t, uintptr_t> allocations;
uintptr_t recent_ranges[4][2], shared_start, shared_size;
unsigned next_recent_range;
char stacks[MAX_THREADS][STACK_BYTES];
jmp_buf scheduler, fault_handler;
std::minstd_rand generator;
Kernel* kernel;
const uint64_t* arguments;
int predicate_count;

uint64_t yield(Wait wait, uint64_t value) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.wait = wait, fiber.value = value;
    if (!_setjmp(fiber.resume)) _longjmp(scheduler, 1);
    return fibers[threadIdx.x].value;
}

// swapcontext makes a system call, so it only creates each stack, and _longjmp switches them.
void run_fiber() {
    if (!_setjmp(fibers[threadIdx.x].entry)) _longjmp(scheduler, 1);
    const uint64_t* a = arguments;
#define SIX(i) a[i], a[i + 1], a[i + 2], a[i + 3], a[i + 4], a[i + 5]
    kernel(SIX(0), SIX(6), SIX(12), SIX(18));
    yield(FINISHED, 0);
}

__attribute__((noinline)) void create_fiber(unsigned index) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[threadIdx.x = index], 0, STACK_BYTES};
    makecontext(&context, run_fiber, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((noinline)) void resume_fiber(unsigned index) {
    Fiber& fiber = fibers[threadIdx.x = index];
    jmp_buf& target = fiber.has_started ? fiber.resume : fiber.entry;
    fiber.has_started = true;
    if (!_setjmp(scheduler)) _longjmp(target, 1);
}

// Call `visit` with 0 to `count`, a power of two, in a random order.
template <class Visitor>
void visit_shuffled(unsigned count, Visitor visit) {
    const unsigned first = generator() >> 8, step = generator() >> 8 | 1;
    for (unsigned i = 0; i < count; i++) visit((first + i * step) % count);
}

Wait get_common_wait(const Fiber* first, unsigned count) {
    for (unsigned i = 1; i < count; i++)
        if (first[i].wait != first->wait) _longjmp(fault_handler, DIVERGENT_BARRIER);
    return first->wait;
}

void run_warp(unsigned warp) {
    Fiber* lanes = fibers + warp * WARP_SIZE;
    while (true) {
        visit_shuffled(WARP_SIZE, [&](unsigned lane) { resume_fiber(warp * WARP_SIZE + lane); });
        if (get_common_wait(lanes, WARP_SIZE) != AT_SHUFFLE) return;
        uint64_t values[WARP_SIZE];
        for (unsigned i = 0; i < WARP_SIZE; i++) values[i] = lanes[lanes[i].source_lane].value;
        for (unsigned i = 0; i < WARP_SIZE; i++) lanes[i].value = values[i];
    }
}

void run_block(unsigned thread_count) {
    memset((void*)shared_start, generator() >> 8, shared_size);
    for (Fiber& fiber : fibers) fiber.has_started = false;
    do {
        visit_shuffled(thread_count / WARP_SIZE, run_warp);
        predicate_count = 0;
        for (unsigned i = 0; i < thread_count; i++) predicate_count += fibers[i].value;
    } while (get_common_wait(fibers, thread_count) != FINISHED);
}
}  // namespace

extern "C" {

int __syncthreads_count(int predicate) {
    yield(AT_BARRIER, predicate != 0);
    return predicate_count;
}

uint64_t shuffle_warp(uint64_t value, unsigned source_lane) {
    fibers[threadIdx.x].source_lane = source_lane;
    return yield(AT_SHUFFLE, value);
}

void add_memory(uintptr_t start, uintptr_t size) { allocations[start] = start + size; }

void remove_memory(uintptr_t start) {
    allocations.erase(start);
    memset(recent_ranges, 0, sizeof recent_ranges);
}

bool is_device_memory(uintptr_t address, uintptr_t size) {
    for (auto& range : recent_ranges)
        if (address >= range[0] && address + size <= range[1]) return true;
    auto above = allocations.upper_bound(address);
    if (above == allocations.begin() || address + size > (--above)->second) return false;
    auto& range = recent_ranges[next_recent_range++ % 4];
    range[0] = above->first, range[1] = above->second;
    return true;
}

static inline void check_access(uintptr_t address, uintptr_t size) {
    if (address - shared_start < shared_size || address - (uintptr_t)stacks < sizeof stacks) return;
    if (!is_device_memory(address, size)) _longjmp(fault_handler, ILLEGAL_ADDRESS);
}

#define HOOKS(size)                                                                      \
    void __asan_load##size##_noabort(uintptr_t address) { check_access(address, size); } \
    void __asan_store##size##_noabort(uintptr_t address) { check_access(address, size); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __asan_loadN_noabort(uintptr_t address, uintptr_t size) { check_access(address, size); }
void __asan_storeN_noabort(uintptr_t address, uintptr_t size) { check_access(address, size); }
void __asan_handle_no_return() {}

// From -fsanitize=alignment,shift,bounds,integer-divide-by-zero.
void __ubsan_handle_type_mismatch_v1() { _longjmp(fault_handler, MISALIGNED); }
void __ubsan_handle_shift_out_of_bounds() { _longjmp(fault_handler, BAD_SHIFT); }
void __ubsan_handle_out_of_bounds() { _longjmp(fault_handler, BAD_INDEX); }
void __ubsan_handle_divrem_overflow() { _longjmp(fault_handler, DIVISION); }

// `shared_bounds` holds the start and the end of the kernels' shared memory. Return a `Fault`.
int run_kernel(Kernel* function, const uintptr_t* shared_bounds, unsigned block_count,
               unsigned thread_count, unsigned seed, const uint64_t* values) {
    static bool has_fibers;
    for (unsigned i = 0; !has_fibers && i < MAX_THREADS; i++) create_fiber(i);
    has_fibers = true;
    kernel = function, arguments = values, gridDim.x = block_count;
    shared_start = shared_bounds[0], shared_size = shared_bounds[1] - shared_bounds[0];
    generator.seed(seed);
    if (int fault = _setjmp(fault_handler)) return fault;
    for (unsigned i = 0; i < block_count; i++) {
        blockIdx.x = seed % 2 ? i : block_count - 1 - i;
        run_block(thread_count);
    }
    return NONE;
}
}
