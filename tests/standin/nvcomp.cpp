// nvCOMP's compressors on liblz4 and libzstd. Built against the real headers with
// -Werror=missing-declarations, so a signature that differs from theirs does not compile.
#include <lz4.h>
#include <nvcomp.h>
#include <zstd.h>

#include <array>
#include <cstring>
#include <functional>

using Job = std::function<bool()>;

extern "C" {
bool is_device_memory(const void* at, size_t size);
bool run_job(Job* job);
void (*enqueue)(cudaStream_t stream, Job* job);
int failing_status;
}

bool run_job(Job* job) {
    bool in_bounds = (*job)();
    delete job;
    return in_bounds;
}

const char* nvcompGetStatusString(nvcompStatus_t status) {
    return status == nvcompErrorCannotCompress ? "nvcompErrorCannotCompress" : "another error";
}

namespace {
struct LZ4 {
    static size_t bound(size_t size) { return (size + size / 255 + 1) / 8 * 8 + 8; }
    static size_t scratch(size_t count, size_t) { return count << 15; }
    static size_t compress(const void* from, size_t size, void* to, size_t room) {
        return LZ4_compress_default((const char*)from, (char*)to, size, room);
    }
};

struct Zstd {
    static size_t bound(size_t size) { return size + size / 256 + 32; }
    static size_t scratch(size_t, size_t total) { return (1 << 20) + total * 8 / 5; }
    static size_t compress(const void* from, size_t size, void* to, size_t room) {
        return ZSTD_compress(to, room, from, size, 1);
    }
};

template <class Options>
nvcompStatus_t defaults_only(Options options) {
    return memcmp(&options, std::array<char, sizeof options>{}.data(), sizeof options)
               ? nvcompErrorInvalidValue
               : nvcompSuccess;
}

bool usable(const void* at, size_t size, size_t alignment) {
    return is_device_memory(at, size) && (uintptr_t)at % alignment == 0;
}

template <class Codec>
bool compress(const void* const* sources, const size_t* sizes, size_t largest, size_t count,
              void* scratch, size_t scratch_bytes, void* const* targets, size_t* target_sizes,
              nvcompStatus_t* statuses) {
    for (const void* column : {(void*)sources, (void*)sizes, (void*)targets, (void*)target_sizes})
        if (!usable(column, 8 * count, 8)) return false;
    if (!usable(statuses, 4 * count, 4) || !usable(scratch, scratch_bytes, 16) ||
        scratch_bytes < Codec::scratch(count, count * largest) || largest > 1 << 24)
        return false;
    size_t room = Codec::bound(largest);
    for (size_t i = count; i--;) {  // backwards, so that slots which overlap are spoiled
        if (!sizes[i] || sizes[i] > largest || !usable(sources[i], sizes[i], 16) ||
            !usable(targets[i], room, 16))
            return false;
        memset(targets[i], 0xEE, room);
        target_sizes[i] = Codec::compress(sources[i], sizes[i], targets[i], room);
        statuses[i] = (nvcompStatus_t)(i == count / 2 ? failing_status : 0);
    }
    return true;
}
}  // namespace

#if NVCOMP_VER_MAJOR >= 6
#define TEMP_SIZE(Codec, ...) nvcompBatched##Codec##CompressGetTempSize(__VA_ARGS__, cudaStream_t)
#else
#define TEMP_SIZE(Codec, ...) nvcompBatched##Codec##CompressGetTempSizeAsync(__VA_ARGS__)
#endif

#define DEFINE(Codec)                                                                            \
    using Codec##Options = nvcompBatched##Codec##CompressOpts_t;                                 \
    nvcompStatus_t nvcompBatched##Codec##CompressGetRequiredAlignments(                          \
        Codec##Options options, nvcompAlignmentRequirements_t* needs) {                          \
        *needs = {16, 16, 16};                                                                   \
        return defaults_only(options);                                                           \
    }                                                                                            \
    nvcompStatus_t nvcompBatched##Codec##CompressGetMaxOutputChunkSize(                          \
        size_t largest, Codec##Options options, size_t* size) {                                  \
        *size = Codec::bound(largest);                                                           \
        return defaults_only(options);                                                           \
    }                                                                                            \
    nvcompStatus_t TEMP_SIZE(Codec, size_t count, size_t, Codec##Options options, size_t* size,  \
                             size_t total) {                                                     \
        *size = Codec::scratch(count, total);                                                    \
        return defaults_only(options);                                                           \
    }                                                                                            \
    nvcompStatus_t nvcompBatched##Codec##CompressAsync(                                          \
        const void* const* sources, const size_t* sizes, size_t largest, size_t count,           \
        void* scratch, size_t scratch_bytes, void* const* targets, size_t* target_sizes,         \
        Codec##Options options, nvcompStatus_t* statuses, cudaStream_t stream) {                 \
        enqueue(stream, new Job([=] {                                                            \
                    return compress<Codec>(sources, sizes, largest, count, scratch,              \
                                           scratch_bytes, targets, target_sizes, statuses);      \
                }));                                                                             \
        return defaults_only(options);                                                           \
    }

DEFINE(LZ4)
DEFINE(Zstd)
