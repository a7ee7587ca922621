/* Choosing the allocations to report, for the functions that stand before the allocator's. */
#pragma once

#include "live_table.h"

enum { BUCKETS = 1 << 16, RESIZED = 4 };

struct sampler {
    /* An allocation of fewer bytes than this is not looked at. */
    word left;
    /* Changes with every allocation, and so tells whether an allocator's function has called another. */
    word seen;
    /* A place is rare below this level, if a sample there would also weigh less than `rare_weight`. */
    word rare_level, rare_weight;
    /* The bytes from the end of `left` to the next point, and from there to the end of its stratum. */
    word beyond, rest;
    /* That stratum's length. */
    word interval;
    word random;
    /* Of the last sample. */
    word time;
    int32_t pid, tid;
    /* How badly its blocks have fitted into the live table of late, and how many are not to be noted for that. */
    uint32_t crowding, resting;
    bool has_waited;
    /* Of the block at hand. */
    bool is_regrown;
    /* The last few blocks from `realloc`, with their sizes. A leak checker would take a plain address for a reference. */
    word resized[RESIZED][2];
};

/* The registers to which the function that this stands in returns. */
#define CALLER (word)__builtin_return_address(0), (word)__builtin_dwarf_cfa(), *(word *)__builtin_frame_address(0)

/* Its address tells whether the program is Python. */
extern __attribute__((weak, visibility("default"))) int Py_IsInitialized(void);
extern __attribute__((weak, visibility("default"))) void ruby_init(void), zend_execute(void);

/* Whether the program has an interpreter whose frames only BPF can read. */
static inline int has_interpreter(void) { return Py_IsInitialized || ruby_init || zend_execute; }

#pragma GCC visibility push(hidden)
extern PER_THREAD struct sampler sampler;
/* How many sampled blocks each bucket has. */
extern uint8_t census[BUCKETS];

/* Call it with each new block and CALLER. It returns the block. */
void *observe(void *block, size_t size, word pc, word sp, word fp);
/* The same for one that has taken the place of `old`. */
void *observe_resized(void *old, void *block, size_t size, word pc, word sp, word fp);
void remember(void *block);
bool report_free(void *block);
void report_revival(void *block);
/* Sends a record that has only a value. */
bool send_value(word kind, word value);
/* Sends a sampled allocation with the stack. */
void send_allocation(void *block, word weight, word count);
#pragma GCC visibility pop

/* Blocks that lie close share a cache line of the census. */
static inline size_t bucket_of(const void *block) {
    return ((word)block >> 10 ^ (word)block >> 26) % BUCKETS;
}

/* What `revive` needs. */
struct forgotten {
    bool was_sampled;
    word *key;
};

/* Call it before the block is freed, since another thread may get it at once. */
static inline struct forgotten forget(void *block) {
    word *key = strike_out(block);
    return (struct forgotten){!LIKELY(!census[bucket_of(block)]) && report_free(block), key};
}

/* It was not freed after all. */
static inline void revive(void *block, struct forgotten forgotten) {
    if (forgotten.was_sampled) report_revival(block);
    if (forgotten.key) restore(forgotten.key, block);
}
