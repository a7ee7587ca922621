/* Choosing the allocations to report, for the functions that stand before the allocator's. */
#pragma once

#include "lane.h"

enum { BUCKETS = 1 << 16 };

struct sampler {
    /* An allocation of fewer bytes than this is not looked at. */
    word left;
    /* How many have been. */
    word looks;
    /* The bytes from the end of `left` to the next point, and from there to the end of its stratum. */
    word beyond, rest;
    /* That stratum's length. */
    word interval;
    word random;
    int32_t pid;
};

#pragma GCC visibility push(hidden)
extern PER_THREAD struct sampler sampler;
/* How many sampled blocks each bucket has. */
extern uint8_t census[BUCKETS];
/* Set while we look things up, which may allocate. */
extern PER_THREAD bool is_starting;

void look_at(void *block, size_t size);
bool report_free(void *block);
void revive(void *block);
/* Sends a sampled allocation with the stack. */
void send_allocation(void *block, word weight, word count);
#pragma GCC visibility pop

/* Blocks that lie close share a cache line of the census. */
static inline size_t bucket_of(const void *block) {
    return ((word)block >> 10 ^ (word)block >> 26) % BUCKETS;
}

/* Counts one byte more than the size, so that an empty block can be sampled too. */
static inline bool passes(size_t size) {
    if (!LIKELY(size < sampler.left)) return false;
    sampler.left -= size + 1;
    return true;
}

/* Call it before the block is freed, since another thread may get it at once. */
static inline bool forget(void *block) {
    return !LIKELY(!census[bucket_of(block)]) && report_free(block);
}

/* Changes with every allocation, and so tells whether an allocator's function has called `malloc`. */
static inline word ticks(void) {
    return (sampler.looks << 32) - sampler.left;
}

static inline void *observe(word ticks_before, void *block, size_t size) {
    if (ticks() == ticks_before && !passes(size)) look_at(block, size);
    return block;
}
