/* The hooks that -finstrument-functions calls. The unwinder works out the nesting. */
#include "lane.h"

const word own_mode = MODE_TRACE;

__attribute__((constructor)) static void start(void) {
    if (attach()) greet();
}

/* Another library's constructor may run before ours. */
static inline struct lane *begin(word *sp, word words) {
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
    PUT(lane, now(), ENTER, (word)function, (word)__builtin_return_address(0), sp, halves);
    leave(lane);
}

EXPORT void __cyg_profile_func_exit(void *function, void *call_site) {
    word sp = (word)__builtin_dwarf_cfa();
    struct lane *lane = begin(&sp, 3);
    if (!lane) return;
    PUT(lane, now(), EXIT, (word)function, sp | (call_site == __builtin_return_address(0) ? IS_TAIL_CALL : 0));
    leave(lane);
}
