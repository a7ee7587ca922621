/* Taking a lane of the arena, and waiting for room there. */
#include "lane.h"

#include <errno.h>
#include <sys/auxv.h>

enum { FUTEX_WAIT = 0, FUTEX_WAKE = 1, PAGE = 4096, LINE = 64 };
/* The unwinder is given up after so many naps in which its heart has not beaten. */
enum { NAP_NANOSECONDS = 100000000, NAPS = 20 };
/* A frugal process takes so many lanes of the middle size, and asks after so many threads for theirs. */
enum { FRUGAL_MEDIUM_LANES = 2, MAX_ASKED = 64 };

PER_THREAD struct thread thread;
word hello_flags;
/* The newest first. None is ever taken out. */
static struct view *views;
static word mapped_lanes;

static bool await_room(struct lane *lane, word words, word *since);

void greet(void) {
    struct lane *lane = is_recording() ? enter(marked((word)__builtin_frame_address(0))) : NULL;
    if (!lane) return;
    if (reserve(lane, 3)) PUT(lane, now(), HELLO, hello_flags, (word)lane->pid << 32 | lane->tid);
    leave(lane);
}

/* The kernel reads the mask before it finds the request invalid, and every sandbox allows the call. */
bool is_readable(word address) {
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

/* The size of a lane's ring. `start` is set to where its positions are. */
static word locate(word number, word *start) {
    bool is_small = arena[AT_IS_SMALL];
    word large = number < LARGE_LANES ? number : LARGE_LANES;
    word medium = number - large < MEDIUM_LANES ? number - large : MEDIUM_LANES;
    word first = is_small ? MEDIUM_LANE : LARGE_LANE, second = is_small ? SMALL_LANE : MEDIUM_LANE;
    *start = AT_LANES + number * CONTROL_WORDS + large * first + medium * second + (number - large - medium) * SMALL_LANE;
    return large < LARGE_LANES ? first : medium < MEDIUM_LANES ? second : SMALL_LANE;
}

static bool seize(word number, word from, word tid) {
    word *owner = arena + AT_OWNERS + number;
    return LOAD(*owner) == from && __atomic_compare_exchange_n(owner, &from, tid, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
}

/* The unwinder frees a lane long after its thread has ended, and thousands may have come and gone by then. */
static struct view *seize_mapped(word tid) {
    int asked = 0;
    for (struct view *view = LOAD(views); view; view = view->next) {
        if (!LOAD(view->control)) continue;
        word owner = LOAD(arena[AT_OWNERS + view->number]);
        bool has_ended = owner && is_frugal && owner == (word)view->tid && asked++ < MAX_ASKED &&
                         KERNEL(SYS_tgkill, view->pid, owner, 0) == -ESRCH;
        if ((!owner || has_ended) && (!is_frugal || view->size < LARGE_LANE) && seize(view->number, owner, tid)) return view;
    }
    return NULL;
}

static struct view *map_lane(word number, word start, word size) {
    struct view *view = map_private(sizeof *view);
    if (!view) return NULL;
    view->number = number, view->size = size;
    view->control = map_part(start, CONTROL_WORDS + size);
    if (!view->control) return KERNEL(SYS_munmap, view, sizeof *view), NULL;
    view->next = LOAD(views);
    while (!__atomic_compare_exchange_n(&views, &view->next, view, true, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) {}
    ADD(mapped_lanes, 1);
    return view;
}

static struct view *seize_new(word tid) {
    word largest = !is_frugal ? LARGE_LANE : LOAD(mapped_lanes) < FRUGAL_MEDIUM_LANES ? MEDIUM_LANE : SMALL_LANE;
    for (word number = 0, lanes = arena[AT_IS_SMALL] ? LANES_IF_SMALL : LANES; number < lanes; number++) {
        if (LOAD(arena[AT_OWNERS + number])) continue;
        word start, size = locate(number, &start);
        if (size > largest || !seize(number, 0, tid)) continue;
        struct view *view = map_lane(number, start, size);
        if (view) return view;
        STORE(arena[AT_OWNERS + number], 0);
        if (size == SMALL_LANE) break;
        /* Another process has set a limit. */
        largest = SMALL_LANE;
    }
    return NULL;
}

int32_t know_pid(void) {
    if (!process->pid) {
        /* In another PID namespace a child has no parent. */
        bool is_stray = !KERNEL(SYS_getppid, 0);
        process->pid = is_stray ? -1 : KERNEL(SYS_getpid, 0);
        ADD(arena[AT_STRAYS], is_stray);
    }
    return process->pid;
}

static bool claim(struct lane *lane) {
    word beat = LOAD(arena[AT_HEARTBEAT]) + 1;
    if (know_pid() < 0 || lane->gave_up == beat) return false;
    word tid = KERNEL(SYS_gettid, 0);
    struct view *view = seize_mapped(tid) ?: seize_new(tid);
    if (!view) return lane->gave_up = beat, false;
    view->pid = KERNEL(SYS_getpid, 0), view->tid = tid;
    word used = LOAD(arena[AT_LANES_USED]);
    while (used <= view->number && !__atomic_compare_exchange_n(arena + AT_LANES_USED, &used, view->number + 1, true,
                                                                __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) {}
    lane->view = view, lane->number = view->number, lane->mask = view->size - 1;
    lane->control = view->control, lane->records = view->control + CONTROL_WORDS;
    lane->head = LOAD(lane->control[CONTROL_HEAD]), lane->tail = LOAD(lane->control[CONTROL_TAIL]);
    lane->is_fresh = true;
    /* The last thread's records may still be there. */
    lane->pid = 0;
    if (!await_room(lane, 3, &(word){0})) return false;
    lane->pid = process->pid, lane->tid = tid;
    PUT(lane, now(), HELLO, hello_flags, (word)lane->pid << 32 | tid);
    STORE(lane->control[CONTROL_HEAD], lane->head);
    return true;
}

static void shed(struct view *view) {
    word *control = view->control;
    if (!control || view->size < LARGE_LANE) return;
    STORE(view->control, NULL);
    unmap_part(control, CONTROL_WORDS + view->size);
    ADD(mapped_lanes, -1);
}

void shed_lanes(void) {
    for (struct lane *lane = thread.lanes; lane < thread.lanes + LEVELS; lane++)
        if (lane->writer) return;
    for (struct lane *lane = thread.lanes; lane < thread.lanes + LEVELS; lane++) {
        if (!is_ours(lane) || lane->view->size < LARGE_LANE) continue;
        lane->pid = 0;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        shed(lane->view);
    }
    /* A forked child has its ancestors' too. */
    for (struct view *view = views; view && is_alone(); view = view->next) shed(view);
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

/* `since` is set to when it began to wait, if it had to. */
static bool await_room(struct lane *lane, word words, word *since) {
    word beat = LOAD(arena[AT_HEARTBEAT]) + 1;
    for (int naps = 0; !has_room(lane, words);) {
        if (lane->gave_up == beat || !is_recording()) return false;
        *since = *since ? *since : now();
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
    return true;
}

bool wait_for_room(struct lane *lane, word words) {
    word since = 0;
    /* There is room for a GAP and a STALL too. */
    if (!await_room(lane, words + 4, &since)) return false;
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
