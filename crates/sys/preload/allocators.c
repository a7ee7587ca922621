/* The functions that we export, which stand before the allocator's, whichever that is.
 *
 * They are only those that the C library has. Any other name, such as `operator new`, would win over
 * the definition in a plugin, or seem to be there for a program that asks. See wrappers.c. */
#include "allocators.h"

#define EXPORTED(X) \
    X(malloc) X(free) X(calloc) X(realloc) X(posix_memalign) X(memalign) X(aligned_alloc) X(valloc) X(pvalloc)
#define FIELD(name) function *name;
#define DECLARE(name)                   \
    static void *our_##name(ARGUMENTS); \
    EXPORT function exported_##name __asm__(#name) __attribute__((alias("our_" #name)));

EXPORTED(DECLARE)
static struct {
    EXPORTED(FIELD)
} next;
PER_THREAD bool is_inside;
/* Otherwise every call is passed on with a jump, and leaves no frame of ours. */
static bool counts;
static bool has_started;
/* LeakSanitizer, when it is on its own, calls no hook for a `realloc`. */
static bool lacks_realloc_hook;
/* Objects' code lies before their dynamic section. */
static const struct object *loader, *program_with_malloc;

static bool is_in(const struct object *object, word address) {
    return object && address >= object->base && address < (word)object->dynamic;
}

function *export_for(const char *name, function *real) {
#define MATCH(it) if (is_same(name, #it) && real == next.it) return our_##it;
    EXPORTED(MATCH)
    return NULL;
}

static void after_sanitizers_malloc(void *block, size_t size) {
    observe(block, size, CALLER);
}

static void before_sanitizers_free(void *block) {
    forget(block);
}

/* A sanitizer goes by its caller, in its reports and in what it takes for a leak. It has hooks instead. */
static bool hook_sanitizer(void) {
    for (const struct object *it = first_namespace()->first; it; it = it->next) {
        int (*install)(void *, void *) = address_of(it, definition(it, "__sanitizer_install_malloc_and_free_hooks"));
        if (!install || !definition(it, "malloc")) continue;
        lacks_realloc_hook = definition(it, "__lsan_init") && !definition(it, "__asan_init");
        return install(after_sanitizers_malloc, before_sanitizers_free);
    }
    return false;
}

/* The first allocation comes before a second thread, or else our constructor does. */
static __attribute__((noinline)) bool start(void) {
    if (has_started) return counts;
#define FIND(name) next.name = next_definition(#name);
    if (!next.malloc) { EXPORTED(FIND) }
    bool is_attached = attach();
    has_started = main_thread;
    if (!is_attached || hook_sanitizer()) return false;
    const struct object *program = first_namespace()->first;
    for (const struct object *it = program; it; it = it->next)
        if (it->base == first_namespace()->loader && !definition(it, "__libc_start_main")) loader = it;
    if (definition(program, "malloc")) program_with_malloc = program, hello_flags |= HAS_OWN_MALLOC;
    wrap_first_objects();
    return counts = true;
}

__attribute__((constructor)) static void construct(void) {
    start();
    greet();
}

/* The program's own `malloc` only passes its calls on. */
static __attribute__((noinline)) void doubt_own_malloc(word pc) {
    if (!is_in(program_with_malloc, pc)) return;
    program_with_malloc = NULL;
    hello_flags &= ~HAS_OWN_MALLOC;
    greet();
}

void note_caller(word pc) {
    if (!LIKELY(!program_with_malloc)) doubt_own_malloc(pc);
}

#define COUNTS (LIKELY(counts) || start())
#define RETURN_ADDRESS ((word)__builtin_return_address(0))

/* If it has called `malloc` in turn, that has been counted. */
#define ALLOCATE_WITH(name, size)                  \
    if (!COUNTS) return next.name(a, b, c, d);     \
    word seen = sampler.seen;                      \
    is_inside = true;                              \
    void *block = next.name(a, b, 0, 0);           \
    is_inside = false;                             \
    return seen == sampler.seen ? observe(block, size, CALLER) : block

/* An allocation within this one is a signal handler's. */
static void *our_malloc(ARGUMENTS) {
    if (!COUNTS) return next.malloc(a, 0, 0, 0);
    note_caller(RETURN_ADDRESS);
    is_inside = true;
    void *block = next.malloc(a, 0, 0, 0);
    is_inside = false;
    return observe(block, a, CALLER);
}

static void *our_free(ARGUMENTS) {
    if (COUNTS) forget((void *)a);
    return next.free(a, 0, 0, 0);
}

static void *our_calloc(ARGUMENTS) {
    /* glibc calls it for each object's table of versions, between mapping and linking. */
    if (is_in(loader, RETURN_ADDRESS)) wrap_new_objects();
    ALLOCATE_WITH(calloc, a * b);
}

static void *our_memalign(ARGUMENTS) { ALLOCATE_WITH(memalign, b); }
static void *our_aligned_alloc(ARGUMENTS) { ALLOCATE_WITH(aligned_alloc, b); }
static void *our_valloc(ARGUMENTS) { ALLOCATE_WITH(valloc, a); }

static void *our_pvalloc(ARGUMENTS) {
    /* musl lacks it. */
    if (start(), !next.pvalloc) return NULL;
    ALLOCATE_WITH(pvalloc, a);
}

static void *our_realloc(ARGUMENTS) {
    if (!COUNTS && !lacks_realloc_hook) return next.realloc(a, b, 0, 0);
    struct forgotten old = forget((void *)a);
    word seen = sampler.seen;
    is_inside = true;
    void *block = next.realloc(a, b, 0, 0);
    is_inside = false;
    if (!block && b) revive((void *)a, old);
    return seen == sampler.seen ? observe_resized((void *)a, block, b, CALLER) : block;
}

static void *our_posix_memalign(ARGUMENTS) {
    if (!COUNTS) return next.posix_memalign(a, b, c, 0);
    word seen = sampler.seen;
    is_inside = true;
    void *error = next.posix_memalign(a, b, c, 0);
    is_inside = false;
    if (seen == sampler.seen && !(int)(word)error) observe(*(void **)a, c, CALLER);
    return error;
}
