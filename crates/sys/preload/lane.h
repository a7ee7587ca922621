/* A thread's way to the unwinder: a ring in shared memory that it alone writes.
 *
 * Nothing here takes a lock, allocates, keeps a descriptor or changes errno. The numbers in
 * capitals come from src/preload/layout.rs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default")))
/* Any other model may allocate at a thread's first access. */
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, value) __atomic_fetch_add(&(place), value, __ATOMIC_RELAXED)

typedef uint64_t word;

/* A signal handler that interrupts a record writes to a lane of its own, up to this depth. */
enum { LEVELS = 4 };

/* The processor's cycles and the clock's nanoseconds at one moment. */
struct reading {
    word cycles, time;
};

/* A lane as this process has mapped it. It outlives its thread, for the next one. */
struct view {
    struct view *next;
    /* The ring follows these. NULL once it has been unmapped. */
    word *control;
    word number, size;
    /* Who last took it in this process or an ancestor. */
    int32_t pid, tid;
    /* The last stack that was sent: its last `known` words lie before `end`. */
    struct copy {
        word *end;
        word size, known;
    } copy;
};

/* It is on a page that reads as zeros after a fork. */
struct process {
    int32_t pid;
    /* See live_table.h. */
    word *live_table;
    bool seeks_live_table;
};

struct lane {
    struct view *view;
    word *records, *control;
    word mask, head, tail;
    /* The head when the tail was last read. */
    word checked;
    /* The stack pointer of whoever is writing a record, or 0. */
    word writer;
    /* The heartbeat, plus one, at which there was last no room. */
    word gave_up;
    /* For a trace: an old reading and the last, the nanoseconds in 2^32 cycles, and the last time given. */
    struct reading anchor, base;
    word rate, latest;
    uint32_t number;
    int32_t pid, tid;
    /* Whether the unwinder lacks the stack that was last sent, and whether it is owed a GAP. */
    bool is_fresh, has_gap;
};

struct thread {
    /* Its own stack is known to be readable from `readable` up to `top`, and not below `floor`. */
    word top, readable, floor;
    struct lane lanes[LEVELS];
};

#pragma GCC visibility push(hidden)
extern PER_THREAD struct thread thread;
extern const struct thread *main_thread;
/* Its words up to AT_LANES. */
extern word *arena;
extern struct process *process;
extern int (*get_time)(clockid_t, struct timespec *);
/* Whether the process has a limit on its address space. */
extern bool is_frugal;
/* What this process's HELLOs say. */
extern word hello_flags;
/* Which of the libraries this is. */
extern const word own_mode;

/* Maps the arena, the first time that it can. It must first be called on the main thread. */
bool attach(void);
word *map_part(word start, word words);
void unmap_part(word *part, word words);
void *map_private(word size);
bool has_address_limit(void);
/* These give back the address space that can be done without: the lanes', and what else this library has. */
void shed_lanes(void);
void shed_own(void);
/* The process's id, or -1 if the unwinder knows it by another. */
int32_t know_pid(void);
bool is_readable(word address);
/* Tells the unwinder that the library is there. */
void greet(void);
bool explore_stack(word sp);
struct lane *take_lane(word sp);
bool wait_for_room(struct lane *lane, word words);
void ring_bell(struct lane *lane);
void lose(struct lane *lane, word bytes);
#pragma GCC visibility pop

static inline long kernel(long number, word a, word b, word c, word d, word e, word f) {
#if defined(__x86_64__)
    register word r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register word x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    register word x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
    register long x8 __asm__("x8") = number;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8) : "memory");
    return x0;
#endif
}

#define KERNEL_(name, a, b, c, d, e, f, ...) \
    kernel(name, (word)(a), (word)(b), (word)(c), (word)(d), (word)(e), (word)(f))
#define KERNEL(...) KERNEL_(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

static inline word now(void) {
    struct timespec time;
    get_time(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000UL + time.tv_nsec;
}

/* Whether the process is known to have one thread. glibc says so from 2.32 on. */
static inline bool is_alone(void) {
    extern __attribute__((weak)) char __libc_single_threaded;
    return &__libc_single_threaded && __libc_single_threaded;
}

static inline bool is_recording(void) {
    return arena && LOAD(arena[AT_MODE]) == own_mode && process->pid >= 0;
}

/* The stack pointer, with ON_OTHER_STACK if it is on a signal stack or a coroutine's. */
static inline word marked(word sp) {
    bool is_own = LIKELY(sp - thread.readable < thread.top - thread.readable) || explore_stack(sp);
    return sp | (is_own ? 0 : ON_OTHER_STACK);
}

/* After a fork the lane is the parent's, and after a vfork the unwinder may have taken it back. */
static inline bool is_ours(const struct lane *lane) {
    return lane->pid && lane->pid == process->pid && LOAD(arena[AT_OWNERS + lane->number]) == (word)lane->tid;
}

/* A lane to write to, until `leave`. `sp` is marked. */
static inline struct lane *enter(word sp) {
    struct lane *lane = thread.lanes;
    if (LIKELY(!lane->writer)) {
        lane->writer = sp;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        if (LIKELY(is_ours(lane))) return lane;
        lane->writer = 0;
    }
    return take_lane(sp);
}

static inline bool reserve(struct lane *lane, word words) {
    return LIKELY(lane->head + words - lane->tail <= lane->mask && !lane->has_gap) || wait_for_room(lane, words);
}

/* Writes a whole record, for which room has been reserved. */
#define PUT(lane, time, kind, value, ...)                                                    \
    do {                                                                                     \
        word head_ = (lane)->head, mask_ = (lane)->mask, *ring_ = (lane)->records;           \
        word all_[] = {time, (kind) << KIND_SHIFT | ((value) & ((1UL << KIND_SHIFT) - 1)), __VA_ARGS__}; \
        _Pragma("GCC unroll 8") for (size_t i_ = 0; i_ < sizeof all_ / 8; i_++)              \
            ring_[(head_ + i_) & mask_] = all_[i_];                                          \
        (lane)->head = head_ + sizeof all_ / 8;                                              \
    } while (0)

static inline void leave(struct lane *lane) {
    STORE(lane->control[CONTROL_HEAD], lane->head);
    /* The unwinder's processor has these lines. */
    word *soon = lane->records + ((lane->head + 256) & lane->mask);
#if defined(__x86_64__)
    __asm__("prefetchw %0" : : "m"(*soon));
#else
    __builtin_prefetch(soon, 1);
#endif
    if (!LIKELY(lane->head - lane->checked <= lane->mask / 16)) ring_bell(lane);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    lane->writer = 0;
}
