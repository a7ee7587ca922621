/* Finding the arena, taking a lane of it, and waiting for room there. */
#include "lane.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>

enum { FUTEX_WAIT = 0, FUTEX_WAKE = 1, WIPE_ON_FORK = 18, PAGE = 4096, LINE = 64 };
/* The unwinder is given up after so many naps in which its heart has not beaten. */
enum { NAP_NANOSECONDS = 100000000, NAPS = 20 };

extern char **environ;

PER_THREAD struct thread thread;
word *arena, hello_flags;
int32_t *own_pid;
static const struct thread *main_thread;

/* The rest of `text`, if it starts with `start`. */
static const char *after(const char *text, const char *start) {
    while (*start)
        if (*text++ != *start++) return NULL;
    return text;
}

static bool read_link(const char *path, char *target, size_t size) {
    long len = KERNEL(SYS_readlinkat, AT_FDCWD, path, target, size - 1);
    target[len < 0 ? 0 : len] = 0;
    return len > 0;
}

/* The unwinder knows processes by the numbers that the recorder's /proc has for them. */
static bool shares_pids(void) {
    char self[16];
    long pid = 0;
    read_link("/proc/self", self, sizeof self);
    for (const char *digit = self; *digit; digit++) pid = 10 * pid + *digit - '0';
    return pid == KERNEL(SYS_getpid, 0);
}

/* The setting is the recorder's descriptor and that memfd's name, which tells it from a later
 * process with the same id. */
static word *map_arena(const char *setting) {
    char path[64], target[128];
    size_t len = 0;
    for (; *setting && *setting != ':' && len < sizeof path - 1; len++) path[len] = *setting++;
    path[len] = 0;
    if (*setting != ':' || !read_link(path, target, sizeof target)) return NULL;
    const char *name = after(target, "/memfd");
    if (!name || !after(name, setting) || !shares_pids()) return NULL;
    long file = KERNEL(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    if (file < 0) return NULL;
    long address = KERNEL(SYS_mmap, 0, 8 * ARENA_WORDS, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    KERNEL(SYS_close, file);
    if (address < 0) return NULL;
    /* It holds other processes' stacks. */
    KERNEL(SYS_madvise, address, 8 * ARENA_WORDS, MADV_DONTDUMP);
    return (word *)address;
}

bool attach(void) {
    /* The loader may allocate before the C library has an environment. */
    if (main_thread || !environ) return arena;
    main_thread = &thread;
    const char *setting = NULL;
    for (char **entry = environ; *entry && !setting; entry++) setting = after(*entry, "UNSPOOL_ARENA=");
    word *mapped = setting ? map_arena(setting) : NULL;
    if (!mapped) return false;
    long page = KERNEL(SYS_mmap, 0, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page < 0 || KERNEL(SYS_madvise, page, PAGE, WIPE_ON_FORK) < 0) return false;
    own_pid = (int32_t *)page;
    *own_pid = KERNEL(SYS_getpid, 0);
    STORE(arena, mapped);
    return true;
}

void greet(void) {
    struct lane *lane = is_recording() ? enter(marked((word)__builtin_frame_address(0))) : NULL;
    if (!lane) return;
    if (reserve(lane, 3)) PUT(lane, now(), HELLO, hello_flags, (word)lane->pid << 32 | lane->tid);
    leave(lane);
}

/* The kernel reads the mask before it finds the request invalid, and every sandbox allows the call. */
static bool is_readable(word address) {
    return KERNEL(SYS_rt_sigprocmask, -1, address, 0, 8) != -EFAULT;
}

bool explore_stack(word sp) {
    if (!thread.top) {
        /* Both glibc and musl keep a thread's variables above its stack, in the same mapping. */
        word above = &thread == main_thread ? getauxval(AT_RANDOM) : (word)&thread;
        word top = (above + LINE - 1) & -(word)LINE;
        thread.floor = top > 8 * MAX_STACK ? top - 8 * MAX_STACK + PAGE : 0;
        thread.readable = top;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        thread.top = top;
    }
    while (sp >= thread.floor && sp < thread.readable) {
        word page = (thread.readable - 1) & -(word)PAGE;
        if (is_readable(page)) thread.readable = page;
        else thread.floor = thread.readable;
    }
    return sp >= thread.readable && sp < thread.top;
}

static void place(struct lane *lane, word number) {
    word large = number < LARGE_LANES ? number : LARGE_LANES;
    word medium = number - large < MEDIUM_LANES ? number - large : MEDIUM_LANES;
    word small = number - large - medium;
    lane->number = number;
    lane->records = arena + AT_LANES + large * LARGE_LANE + medium * MEDIUM_LANE + small * SMALL_LANE;
    lane->mask = (large < LARGE_LANES ? LARGE_LANE : medium < MEDIUM_LANES ? MEDIUM_LANE : SMALL_LANE) - 1;
    lane->control = arena + AT_CONTROLS + number * CONTROL_WORDS;
    lane->head = lane->tail = LOAD(lane->control[CONTROL_HEAD]);
}

static bool claim(struct lane *lane) {
    if (!*own_pid) {
        /* In another PID namespace a child has no parent. */
        bool is_stray = !KERNEL(SYS_getppid, 0);
        *own_pid = is_stray ? -1 : KERNEL(SYS_getpid, 0);
        ADD(arena[AT_STRAYS], is_stray);
    }
    word beat = LOAD(arena[AT_HEARTBEAT]) + 1;
    if (*own_pid < 0 || lane->gave_up == beat) return false;
    word tid = KERNEL(SYS_gettid, 0);
    for (word number = 0; number < LANES; number++) {
        word nobody = 0, *owner = arena + AT_OWNERS + number;
        if (LOAD(*owner) || !__atomic_compare_exchange_n(owner, &nobody, tid, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
            continue;
        word used = LOAD(arena[AT_LANES_USED]);
        while (used <= number && !__atomic_compare_exchange_n(arena + AT_LANES_USED, &used, number + 1, true,
                                                              __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) {}
        place(lane, number);
        lane->pid = *own_pid;
        lane->tid = tid;
        lane->is_fresh = true;
        PUT(lane, now(), HELLO, hello_flags, (word)lane->pid << 32 | tid);
        STORE(lane->control[CONTROL_HEAD], lane->head);
        return true;
    }
    lane->gave_up = beat;
    return false;
}

/* Whether a handler has jumped out of the record that was being written at `writer`. */
static bool is_abandoned(word writer, word sp) {
    return (writer & ON_OTHER_STACK) == (sp & ON_OTHER_STACK) ? sp >= writer : writer & ON_OTHER_STACK;
}

struct lane *take_lane(word sp) {
    for (struct lane *lane = thread.lanes; lane < thread.lanes + LEVELS; lane++) {
        word writer = lane->writer;
        if (writer && !is_abandoned(writer, sp)) continue;
        lane->writer = sp;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        if (is_ours(lane)) {
            lane->head = LOAD(lane->control[CONTROL_HEAD]);
            lane->is_fresh |= writer != 0;
            return lane;
        }
        if (claim(lane)) return lane;
        lane->has_gap = true;
        lane->writer = 0;
        break;
    }
    return NULL;
}

void ring_bell(struct lane *lane) {
    lane->checked = lane->head;
    lane->tail = LOAD(lane->control[CONTROL_TAIL]);
    if (lane->head - lane->tail > lane->mask / 4 && LOAD(arena[AT_BELL]) &&
        __atomic_exchange_n(arena + AT_BELL, 0, __ATOMIC_SEQ_CST))
        KERNEL(SYS_futex, arena + AT_BELL, FUTEX_WAKE, 1);
}

static bool has_room(struct lane *lane, word words) {
    lane->tail = __atomic_load_n(lane->control + CONTROL_TAIL, __ATOMIC_SEQ_CST);
    return lane->head + words - lane->tail <= lane->mask;
}

bool wait_for_room(struct lane *lane, word words) {
    /* For a GAP and a STALL. */
    words += 4;
    word since = 0, beat = LOAD(arena[AT_HEARTBEAT]) + 1;
    for (int naps = 0; !has_room(lane, words);) {
        if (lane->gave_up == beat || !is_recording()) return false;
        since = since ? since : now();
        STORE(lane->control[CONTROL_HEAD], lane->head);
        __atomic_store_n(lane->control + CONTROL_WAITING, 1, __ATOMIC_SEQ_CST);
        ring_bell(lane);
        if (has_room(lane, words)) break;
        /* Naps are counted rather than time, so that a pause of both processes is no death. */
        struct timespec nap = {0, NAP_NANOSECONDS};
        word start = now();
        while (KERNEL(SYS_futex, lane->control + CONTROL_WAITING, FUTEX_WAIT, 1, &nap) == -EINTR &&
               now() - start < NAP_NANOSECONDS) {}
        word last = beat;
        beat = LOAD(arena[AT_HEARTBEAT]) + 1;
        naps = beat == last ? naps + (now() - start >= NAP_NANOSECONDS) : 0;
        if (naps == NAPS) lane->gave_up = beat;
    }
    if (lane->has_gap) PUT(lane, now(), GAP, 0);
    else if (since) {
        word time = now();
        PUT(lane, time, STALL, time - since);
    }
    lane->has_gap = false;
    return true;
}

void lose(struct lane *lane, word bytes) {
    if (lane) lane->is_fresh = lane->has_gap = true;
    if (!is_recording()) return;
    ADD(arena[AT_LOST], 1);
    if (bytes) ADD(arena[AT_LOST_BYTES], bytes);
}
