/* The hooks that -finstrument-functions calls. The unwinder works out the nesting. */
#include "objects.h"

const word own_mode = MODE_TRACE;

void shed_own(void) {}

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

/* A program may have its own copy of the C++ runtime, but every one asks the loader for unwind tables. */
static int (*real_find)(void *, void *), (*real_iterate)(void *, void *);
/* The end of the last THROW. An exception asks once for each frame. */
static PER_THREAD word last_throw;

static __attribute__((noinline)) void tell_of_throw(void) {
    if (!thread.lanes->pid || thread.lanes->head == last_throw) return;
    word sp = (word)__builtin_frame_address(0);
    struct lane *lane = begin(&sp, 2);
    if (!lane) return;
    PUT(lane, quick_now(lane), THROW, 0);
    last_throw = lane->head;
    leave(lane);
}

static int our_find(void *address, void *result) { return tell_of_throw(), real_find(address, result); }
/* It goes by its caller, so it must be reached with a jump. */
static int our_iterate(void *visit, void *data) { return tell_of_throw(), real_iterate(visit, data); }

/* `real` is set before any call can come to `ours`. */
static void stand_before(const char *name, void *ours, int (**real)(void *, void *)) {
    for (const struct object *it = own_object(); it && (it = it->next);) {
        Elf64_Sym *symbol = definition(it, name);
        if (!symbol || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) continue;
        struct redirection change = {name, symbol, (word)address_of(it, symbol), (word)ours};
        if (real) *real = (void *)change.real;
        redefine(it, &change, 1);
        if (real) rebind(&change, 1);
        return;
    }
}

static void own_enter(void *, void *) __attribute__((alias("__cyg_profile_func_enter")));
static void own_exit(void *, void *) __attribute__((alias("__cyg_profile_func_exit")));

__attribute__((constructor)) static void start(void) {
    if (!attach()) return;
    stand_before("_dl_find_object", our_find, &real_find);
    stand_before("dl_iterate_phdr", our_iterate, &real_iterate);
    /* A library that is opened with RTLD_DEEPBIND would find the C library's empty hooks. */
    stand_before("__cyg_profile_func_enter", own_enter, NULL);
    stand_before("__cyg_profile_func_exit", own_exit, NULL);
    greet();
}
