/* Sampling by bytes, and remembering which blocks were sampled.
 *
 * A thread's bytes are cut into strata, each with one point at a random place. A block weighs a
 * stratum's length for each point that falls into it, so its expected weight is its size. A block
 * as large as a stratum is always taken, and weighs its size. */
#include "heap.h"

/* Strata grow by this much with each sample of the recording, so that a short run has enough. */
enum { GROWTH = 8, LONGEST_STRATUM = 256 << 10 };
enum { SLOTS = 8, OVERFLOWED = 255 };

const word own_mode = MODE_HEAP;
PER_THREAD struct sampler sampler;
PER_THREAD bool is_starting;
uint8_t census[BUCKETS];
static word sampled[BUCKETS][SLOTS];

/* SplitMix64. */
static word next_random(void) {
    word mixed = sampler.random += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

static word wanted_interval(void) {
    word given = LOAD(arena[AT_INTERVAL]), taken = LOAD(arena[AT_TAKEN]);
    return given ? given : taken < LONGEST_STRATUM / GROWTH ? GROWTH * taken + 1 : LONGEST_STRATUM;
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

/* A bucket that has overflowed stays so, and every free there is reported. */
static void count_in(size_t bucket, int change) {
    uint8_t old = LOAD(census[bucket]);
    while (old != OVERFLOWED && !__atomic_compare_exchange_n(census + bucket, &old, change ? old + change : OVERFLOWED,
                                                             true, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
}

static bool swap_slot(size_t bucket, word old, word new) {
    for (word *slot = sampled[bucket]; slot < sampled[bucket] + SLOTS; slot++)
        if (LOAD(*slot) == old && __sync_bool_compare_and_swap(slot, old, new)) return true;
    return false;
}

static void remember(void *block) {
    size_t bucket = bucket_of(block);
    if (LOAD(census[bucket]) == OVERFLOWED) return;
    count_in(bucket, LOAD(arena[AT_INTERVAL]) != 1 && swap_slot(bucket, 0, (word)block));
}

void look_at(void *block, size_t size) {
    sampler.looks++;
    if (is_starting || !block) return;
    if (!attach() || !is_recording()) return;
    if (LOAD(arena[AT_INTERVAL]) == 1) {
        remember(block);
        return send_allocation(block, size, 1);
    }
    if (!sampler.interval || sampler.pid != *own_pid) {
        /* Siblings would draw the same points. */
        sampler.random += now() + ((word)KERNEL(SYS_gettid, 0) << 40);
        sampler.pid = *own_pid;
    }
    /* Large blocks use up no stratum, so a short one might never end. */
    if (size >= sampler.interval && wanted_interval() >= 2 * sampler.interval) sampler.interval = sampler.rest = 0;
    word distance = sampler.interval ? sampler.left + sampler.beyond : next_point();
    word weight = size, count = 1, points = 0;
    if (size < sampler.interval) {
        for (; distance <= size; distance += next_point()) points += sampler.interval;
        distance -= size + 1;
        weight = points ? points - divide(points, size + 1) : 0;
        count = points - weight;
    }
    sampler.left = distance < sampler.interval ? distance : sampler.interval;
    sampler.beyond = distance - sampler.left;
    if (!count) return;
    ADD(arena[AT_TAKEN], 1);
    remember(block);
    send_allocation(block, weight, count);
}

static void send_address(word kind, void *block) {
    struct lane *lane = enter(marked((word)__builtin_frame_address(0)));
    if (lane && reserve(lane, 2)) PUT(lane, now(), kind, (word)block);
    else lose(lane, 0);
    if (lane) leave(lane);
}

bool report_free(void *block) {
    size_t bucket = bucket_of(block);
    if (!block || !is_recording()) return false;
    if (LOAD(census[bucket]) != OVERFLOWED) {
        if (!swap_slot(bucket, (word)block, 0)) return false;
        count_in(bucket, -1);
    }
    send_address(FREE, block);
    return true;
}

void revive(void *block) {
    remember(block);
    send_address(REVIVE, block);
}
