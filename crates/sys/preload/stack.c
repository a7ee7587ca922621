/* Sending a thread's registers and stack. Both sides keep the last stack, so only the cache lines
 * that have changed are sent. */
#include <sys/uio.h>

#include "heap.h"

enum { LINE = 8, PAGE = 4096, SMALLEST_COPY = 16 << 10 };
/* Where a signal stack or a coroutine's ends is not known, so this much of it is sent. */
enum { OTHER_STACK_PAGES = 16 };

#if defined(__x86_64__)
enum { SAVED = 8 };
#define KEPT_REGISTER "rbx"
#else
enum { SAVED = REGISTERS };
#define KEPT_REGISTER "x19"
#endif

typedef word vector __attribute__((vector_size(16), may_alias));

static bool make_room(struct copy *copy, word words) {
    if (LIKELY(8 * words <= copy->size)) return true;
    word size = SMALLEST_COPY;
    while (size < 8 * words) size *= 2;
    word start = (word)map_private(size);
    if (!start) return false;
    struct copy old = *copy;
    *copy = (struct copy){(word *)(start + size), size, 0};
    if (old.size) KERNEL(SYS_munmap, (word)old.end - old.size, old.size);
    return true;
}

static inline bool differs(const word *one, const word *other) {
    const vector *a = (const vector *)one, *b = (const vector *)other;
    vector bits = (a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2]) | (a[3] ^ b[3]);
    return bits[0] | bits[1];
}

/* Sends what differs of the `depth` words before `top`. */
static bool send_changes(struct lane *lane, word time, struct copy *copy, const word *top, word depth) {
    word *end = copy->end, known = copy->known, mask = lane->mask, *ring = lane->records;
    for (word below = depth; below;) {
        if (below <= known && !differs(top - below, end - below)) {
            below -= LINE;
            continue;
        }
        if (!reserve(lane, 2 + MAX_PATCH)) return false;
        word start = below, head = lane->head + 2;
        do {
            for (word last = below - LINE; below > last; below--) {
                word value = *(const volatile word *)(top - below);
                ring[head++ & mask] = end[-below] = value;
            }
        } while (below && start - below < MAX_PATCH && (below > known || differs(top - below, end - below)));
        PUT(lane, time, PATCH, start << 16 | (start - below));
        lane->head = head;
    }
    copy->known = depth > known ? depth : known;
    return true;
}

/* Another thread may unmap what lies above such a stack, so the kernel reads it. */
static __attribute__((noinline)) word read_other_stack(word *into, word from) {
    struct iovec pages[OTHER_STACK_PAGES], all = {into, OTHER_STACK_PAGES * PAGE};
    for (int i = 0; i < OTHER_STACK_PAGES; i++) {
        word next = (from | (PAGE - 1)) + 1;
        pages[i] = (struct iovec){(void *)from, next - from};
        from = next;
    }
    long len = KERNEL(SYS_process_vm_readv, KERNEL(SYS_gettid, 0), &all, 1, pages, OTHER_STACK_PAGES, 0);
    return len < 0 ? 0 : len / 8;
}

/* Its own frame stays as it is while the stack is read, so the unwinder starts from here. */
/* Only BPF can read an interpreter's frames, so Unspool may have a probe here. That is cheapest at a `push`. */
__attribute__((noinline)) void unspool_sampled(void *block) {
    __asm__ volatile("" : : "r"(block) : KEPT_REGISTER, "memory");
}

__attribute__((noinline)) void send_allocation(void *block, word weight, word count) {
    if (has_interpreter()) unspool_sampled(block);
    word registers[SAVED], sp;
#if defined(__x86_64__)
    __asm__ volatile("mov %%rbx, (%1); mov %%rbp, 8(%1); mov %%rsp, 16(%1); lea 0(%%rip), %0; mov %0, 24(%1);"
                     "mov %%r12, 32(%1); mov %%r13, 40(%1); mov %%r14, 48(%1); mov %%r15, 56(%1); mov %%rsp, %0"
                     : "=&a"(sp) : "d"(registers) : "memory");
#elif defined(__aarch64__)
    register word *into __asm__("x9") = registers;
    __asm__ volatile("stp x19, x20, [%0]; stp x21, x22, [%0, 16]; stp x23, x24, [%0, 32]; stp x25, x26, [%0, 48]\n"
                     "stp x27, x28, [%0, 64]; stp x29, x30, [%0, 80]; mov x10, sp; adr x11, .; stp x10, x11, [%0, 96]"
                     : : "r"(into) : "x10", "x11", "memory");
    sp = registers[12];
#endif
    word place = marked(sp), start = sp & -(8UL * LINE), time = sampler.time = now();
    bool is_other = place & ON_OTHER_STACK;
    struct lane *lane = enter(place);
    if (!lane) return lose(NULL, weight);
    struct copy *copy = &lane->view->copy;
    const word *top = (const word *)thread.top;
    word depth = is_other ? 2 * OTHER_STACK_PAGES * PAGE / 8 : top - (const word *)start;
    if (lane->is_fresh) copy->known = lane->is_fresh = 0;
    if (!make_room(copy, depth)) {
        depth = 0;
    } else if (is_other) {
        /* It is read into the half of the copy that it will not take. */
        word *buffer = copy->end - depth;
        copy->known = copy->known < depth / 2 ? copy->known : depth / 2;
        depth = read_other_stack(buffer, start);
        top = buffer + depth;
    }
    if (send_changes(lane, time, copy, top, depth) && reserve(lane, 6 + REGISTERS)) {
        PUT(lane, time, ALLOCATE, (word)block, weight, count, depth ? 8 * depth - (sp - start) : 0, 
            (is_other || !depth) | sampler.is_regrown << 1);
        word head = lane->head, mask = lane->mask, *ring = lane->records;
        for (size_t i = 0; i < SAVED; i++) ring[(head + i) & mask] = registers[i];
        lane->head = head + REGISTERS;
    } else {
        lose(lane, weight);
    }
    leave(lane);
}
