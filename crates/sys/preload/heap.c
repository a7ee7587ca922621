/* Sampling allocations. Each block's expected weight is its size.
 *
 * A thread's bytes are cut into strata, each with one point at a random place. A block weighs a
 * stratum's length for each point that falls into it. A block as large as a stratum is always
 * taken, and weighs its size.
 *
 * That would pass over a place in the code that allocates little. So a place's first blocks are all
 * taken, then one in two at twice the weight, and so on, until the strata would do as well. */
#include "heap.h"

/* Strata grow by this much with each sample of the recording, so that a short run has enough. */
enum { GROWTH = 8, LONGEST_STRATUM = 256 << 10 };
/* A sample with an interpreter's frames costs this many times as much. So once there are AMPLE, strata also grow faster. */
enum { FOR_INTERPRETERS = 4, AMPLE = 2048, HASTE = 8 };
/* A place's level counts its samples. After each so many, their chance is halved. */
enum { PLACE_BITS = 15, LEVELS_PER_HALVING = 16, HIGHEST_LEVEL = 255 };
/* Rare places may have this many samples, and half as many as the strata. Each level must leave
 * RESERVE of them to those below it, so that a new place finds some. */
enum { FIRST_RARE_SAMPLES = 2048, RESERVE = 8 };

const word own_mode = MODE_HEAP;
PER_THREAD struct sampler sampler;
static uint8_t levels[1 << PLACE_BITS];

/* SplitMix64. */
static word next_random(void) {
    word mixed = sampler.random += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

static word wanted_interval(void) {
    word given = LOAD(arena[AT_INTERVAL]), taken = LOAD(arena[AT_TAKEN]);
    if (has_interpreter() && taken > AMPLE) taken = AMPLE + HASTE * (taken - AMPLE);
    word usual = taken < LONGEST_STRATUM / GROWTH ? GROWTH * taken + 1 : LONGEST_STRATUM;
    return given ? given : has_interpreter() ? FOR_INTERPRETERS * usual : usual;
}

/* The bytes from the last point to the next. */
static word next_point(void) {
    word interval = wanted_interval();
    word place = next_random() % interval, distance = sampler.rest + place;
    sampler.interval = interval;
    sampler.rest = interval - place;
    return distance;
}

/* Rounds up or down by chance, so that sums have no bias. */
static word divide(word dividend, word divisor) {
    return (dividend + next_random() % divisor) / divisor;
}

/* A place is a caller, the depth of its stack, and the first three bits of a size. */
static uint8_t *level_of(word pc, word sp, word size) {
    int length = 64 - __builtin_clzl(size | 4);
    return levels + scatter(pc ^ sp << 20 ^ (word)(8 * length + (size >> (length - 3))) << 44, PLACE_BITS);
}

static void ration_rare_samples(void) {
    int64_t spare = FIRST_RARE_SAMPLES + LOAD(arena[AT_TAKEN]) / 2 - LOAD(arena[AT_TAKEN_AS_RARE]);
    sampler.rare_level = spare < 0 ? 0 : spare / RESERVE < HIGHEST_LEVEL ? spare / RESERVE : HIGHEST_LEVEL;
    sampler.rare_weight = wanted_interval() / 4;
}

static void take(void *block, word weight, word count, int counter) {
    ADD(arena[counter], 1);
    ration_rare_samples();
    remember(block);
    send_allocation(block, weight, count);
}

/* Returns whether the block was sure to be taken. */
static __attribute__((noinline)) bool sample_by_bytes(void *block, size_t size) {
    /* Large blocks use up no stratum, so a short one might never end. */
    if (size >= sampler.interval && wanted_interval() >= 2 * sampler.interval) sampler.interval = sampler.rest = 0;
    word distance = sampler.interval ? sampler.left + sampler.beyond : next_point();
    word weight = size, count = 1, points = 0;
    bool is_sure = size >= sampler.interval;
    if (!is_sure) {
        for (; distance <= size; distance += next_point()) points += sampler.interval;
        distance -= size + 1;
        weight = points ? points - divide(points, size + 1) : 0;
        count = points - weight;
    }
    sampler.left = distance < sampler.interval ? distance : sampler.interval;
    sampler.beyond = distance - sampler.left;
    if (count) take(block, weight, count, AT_TAKEN);
    return is_sure;
}

/* Returns whether this thread's blocks are sampled. If all are wanted, it sends this one. */
static __attribute__((noinline)) bool begin_sampling(void *block, size_t size) {
    if (!is_recording() || know_pid() < 0) return false;
    if (LOAD(arena[AT_INTERVAL]) == 1) return remember(block), send_allocation(block, size, 1), false;
    sampler.tid = KERNEL(SYS_gettid, 0), sampler.pid = process->pid;
    sampler.time = now();
    sampler.crowding = sampler.resting = sampler.has_waited = 0;
    /* Siblings would draw the same points. */
    sampler.random += sampler.time + ((word)sampler.tid << 40);
    ration_rare_samples();
    return true;
}

void *observe(void *block, size_t size, word pc, word sp, word fp) {
    sampler.seen++;
    if (!LIKELY(block)) return block;
    if (!LIKELY(sampler.pid && sampler.pid == process->pid) && !begin_sampling(block, size)) return block;
    /* Nothing in the live table may depend on whether the block is sampled. */
    word time = sampler.time;
    uint8_t *place = level_of(pc, sp, size), level = LOAD(*place);
    int halvings = level / LEVELS_PER_HALVING;
    if (level < sampler.rare_level && size < sampler.rare_weight >> halvings) {
        word period = 1UL << halvings;
        if (next_random() % period == 0 && is_recording()) {
            STORE(*place, level + 1);
            take(block, size * period, period, AT_TAKEN_AS_RARE);
        }
        if (period == 1) return block;
    } else if (LIKELY(size < sampler.left)) {
        /* One byte more than the size, so that an empty block can be sampled too. */
        sampler.left -= size + 1;
    } else if (!is_recording() || sample_by_bytes(block, size)) {
        return block;
    }
    if (sampler.resting) sampler.resting--;
    else note(block, size, pc, sp, fp, time);
    return block;
}

void *observe_resized(void *old, void *block, size_t size, word pc, word sp, word fp) {
    /* The list is in the order of use. */
    int at = 0;
    while (at < RESIZED - 1 && sampler.resized[at][0] != ~(word)old) at++;
    sampler.is_regrown = old && sampler.resized[at][0] == ~(word)old && size > sampler.resized[at][1];
    for (; at > 0; at--)
        for (int i = 0; i < 2; i++) sampler.resized[at][i] = sampler.resized[at - 1][i];
    sampler.resized[0][0] = ~(word)block, sampler.resized[0][1] = size;
    observe(block, size, pc, sp, fp);
    sampler.is_regrown = false;
    return block;
}
