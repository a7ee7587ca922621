/* The hooks that -finstrument-functions calls. The unwinder works out the nesting. */
#include "lane.h"

const word own_mode = MODE_TRACE;

void shed_own(void) {}

__attribute__((constructor)) static void start(void) {
    if (attach()) greet();
}

#if defined(__x86_64__)
/* In cycles. The clock is read again after SPAN, some microseconds, which so bounds what a counter
 * that jumps can do. A reading that took SLOW was interrupted. */
enum { SPAN = 1 << 14, SLOW = 1 << 9, SHORTEST_BASELINE = 1 << 17, LONGEST_BASELINE = 1 << 28 };

static __attribute__((noinline)) word read_clock(struct lane *lane) {
    word before = __builtin_ia32_rdtsc(), time = now(), took = __builtin_ia32_rdtsc() - before;
    if (took >= SLOW) return time;
    lane->base = (struct reading){before + took / 2, time};
    word cycles = lane->base.cycles - lane->anchor.cycles, passed = time - lane->anchor.time;
    if (cycles >= LONGEST_BASELINE || passed >= LONGEST_BASELINE) lane->anchor = lane->base;
    else if (cycles >= SHORTEST_BASELINE) lane->rate = (passed << 32) / cycles;
    return time;
}

/* The clock takes several times as long to read as the counter, and most of a hook's time. */
static inline word quick_now(struct lane *lane) {
    word cycles = __builtin_ia32_rdtsc() - lane->base.cycles;
    word time = LIKELY(cycles < SPAN && lane->rate) ? lane->base.time + (cycles * lane->rate >> 32) : read_clock(lane);
    return lane->latest = time > lane->latest ? time : lane->latest;
}
#else
#define quick_now(lane) now()
#endif

/* Another library's constructor may run before ours. */
static inline __attribute__((always_inline)) struct lane *begin(word *sp, word words) {
    if (!LIKELY(is_recording()) && !(attach() && is_recording())) return NULL;
    *sp = marked(*sp);
    struct lane *lane = enter(*sp);
    if (LIKELY(lane && reserve(lane, words))) return lane;
    lose(lane, 0);
    if (lane) leave(lane);
    return NULL;
}

EXPORT void __cyg_profile_func_enter(void *function, void *call_site) {
    word sp = (word)__builtin_dwarf_cfa(), fp = *(word *)__builtin_frame_address(0);
    word halves = (word)call_site << 32 | (uint32_t)(fp - sp);
    struct lane *lane = begin(&sp, 5);
    if (!lane) return;
    PUT(lane, quick_now(lane), ENTER, (word)function, (word)__builtin_return_address(0), sp, halves);
    leave(lane);
}

EXPORT void __cyg_profile_func_exit(void *function, void *call_site) {
    word sp = (word)__builtin_dwarf_cfa();
    struct lane *lane = begin(&sp, 3);
    if (!lane) return;
    PUT(lane, quick_now(lane), EXIT, (word)function, sp | (call_site == __builtin_return_address(0) ? IS_TAIL_CALL : 0));
    leave(lane);
}
