/* The functions that stand before the allocator's, whichever that is. */
#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "heap.h"

/* Before glibc 2.34 a program has these only if it links libdl. musl lacks the last ones. */
#pragma weak dlsym
#pragma weak dlopen
#pragma weak dlerror
#pragma weak dladdr
#define GLIBC(X) X(malloc) X(free) X(calloc) X(realloc) X(memalign) X(valloc) X(pvalloc)
#define DECLARE(name) extern __attribute__((weak)) void __libc_##name(void);
GLIBC(DECLARE)

/* None has more arguments than these, and all are passed as integers. */
#define ARGUMENTS word a, word b, word c, word d
typedef void *function(ARGUMENTS);

/* Each with the size that it allocates. C++'s have their alignment too. */
#define STANDARD(X) X(calloc, a * b) X(memalign, b) X(aligned_alloc, b) X(valloc, a) X(pvalloc, a)
#define NEW(X) \
    X(_Znwm, 0) X(_Znam, 0) X(_ZnwmRKSt9nothrow_t, 0) X(_ZnamRKSt9nothrow_t, 0) X(_ZnwmSt11align_val_t, b) \
    X(_ZnamSt11align_val_t, b) X(_ZnwmSt11align_val_tRKSt9nothrow_t, b) X(_ZnamSt11align_val_tRKSt9nothrow_t, b)
#define DELETE(X) \
    X(_ZdlPv, 0) X(_ZdaPv, 0) X(_ZdlPvm, 0) X(_ZdaPvm, 0) X(_ZdlPvRKSt9nothrow_t, 0) X(_ZdaPvRKSt9nothrow_t, 0) \
    X(_ZdlPvSt11align_val_t, 1) X(_ZdaPvSt11align_val_t, 1) X(_ZdlPvmSt11align_val_t, 1) X(_ZdaPvmSt11align_val_t, 1) \
    X(_ZdlPvSt11align_val_tRKSt9nothrow_t, 1) X(_ZdaPvSt11align_val_tRKSt9nothrow_t, 1)
/* Programs ask whether these exist, so we must not export them. Their callers are redirected. */
#define NATIVE_ALLOCATE(X) \
    X(mallocx, a) X(mi_malloc, a) X(mi_zalloc, a) X(mi_malloc_small, a) X(mi_zalloc_small, a) X(mi_calloc, a * b) \
    X(mi_mallocn, a * b) X(mi_malloc_aligned, a) X(mi_zalloc_aligned, a) X(mi_calloc_aligned, a * b) X(mi_new, a) \
    X(mi_new_nothrow, a) X(mi_new_aligned, a) X(mi_new_aligned_nothrow, a) X(mi_new_n, a * b)
#define NATIVE_RESIZE(X) X(rallocx, b) X(mi_realloc, b) X(mi_realloc_aligned, b) X(mi_rezalloc, b) X(mi_reallocn, b * c)
#define NATIVE_FREE(X) \
    X(dallocx, 0) X(sdallocx, 0) X(free_sized, 0) X(free_aligned_sized, 0) X(mi_free, 0) X(mi_free_size, 0) \
    X(mi_free_aligned, 0) X(mi_free_size_aligned, 0)
#define NATIVE_COPY(X) X(strdup, 0) X(strndup, 0) X(mi_strdup, 0) X(mi_strndup, 0)
#define NATIVE(X) NATIVE_ALLOCATE(X) NATIVE_RESIZE(X) NATIVE_FREE(X) NATIVE_COPY(X)
#define CORE(X) X(free, 0) X(malloc, 0) X(realloc, 0) X(posix_memalign, 0) STANDARD(X)

#define FIELD(name, _) function *name;
static struct {
    CORE(FIELD) NEW(FIELD) DELETE(FIELD) NATIVE(FIELD)
} next;
/* Whether the next `new` is the allocator's own, which does not go through `malloc`. */
static bool has_own_new;
static bool is_resolved;

EXPORT void *malloc(size_t size);
EXPORT void free(void *block);

static void *find(void *scope, const char *name) {
    return dlsym ? dlsym(scope, name) : NULL;
}

static void *object_of(const void *address) {
    Dl_info found;
    return dladdr && address && dladdr(address, &found) ? found.dli_fbase : NULL;
}

/* The first allocation comes before a second thread, or else our constructor does. */
static __attribute__((noinline)) bool resolve(void) {
    if (is_resolved || is_starting) return is_resolved;
    is_starting = true;
#define FIND(name, _) next.name = find(RTLD_NEXT, #name);
#define OR_GLIBC(name) next.name = next.name ? next.name : (function *)__libc_##name;
    CORE(FIND) GLIBC(OR_GLIBC)
    next.aligned_alloc = next.aligned_alloc ? next.aligned_alloc : next.memalign;
    is_starting = false;
    return is_resolved = true;
}

/* The program must not find our failed lookups. The second call frees the message. */
static void clear_error(void) {
    if (dlerror && dlerror()) dlerror();
}

static __attribute__((noinline)) void resolve_cpp(void) {
    static bool is_done;
    if (LOAD(is_done) || is_starting || !resolve()) return;
    is_starting = true;
    void *first = find(RTLD_NEXT, "_Znwm");
    if (first) {
        has_own_new = object_of(first) == object_of(next.malloc);
        NEW(FIND) DELETE(FIND)
    }
    clear_error();
    is_starting = false;
    STORE(is_done, true);
}

#define HAS_CPP(name) (LIKELY(next.name) || (resolve_cpp(), next.name))
/* While the allocator is being looked up there is no memory, which the loader can do without. */
#define HAS(name) (LIKELY(next.name) || (resolve() && next.name))

static __attribute__((noinline)) void *look_at_malloc(size_t size) {
    void *block = HAS(malloc) ? next.malloc(size, 0, 0, 0) : NULL;
    look_at(block, size);
    return block;
}

EXPORT void *malloc(size_t size) {
    return passes(size) ? ((void *(*)(size_t))next.malloc)(size) : look_at_malloc(size);
}

static __attribute__((noinline)) void look_at_free(void *block) {
    report_free(block);
    if (HAS(free)) next.free((word)block, 0, 0, 0);
}

EXPORT void free(void *block) {
    if (LIKELY(!census[bucket_of(block)] && next.free)) ((void (*)(void *))next.free)(block);
    else look_at_free(block);
}

static inline void *resize(function *real, size_t size, ARGUMENTS) {
    bool was_sampled = forget((void *)a);
    word before = ticks();
    void *block = real(a, b, c, d);
    if (!block && size && was_sampled) revive((void *)a);
    return observe(before, block, size);
}

EXPORT void *realloc(void *block, size_t size) {
    return HAS(realloc) ? resize(next.realloc, size, (word)block, size, 0, 0) : NULL;
}

EXPORT void *reallocarray(void *block, size_t count, size_t each) {
    size_t size;
    return realloc(block, __builtin_mul_overflow(count, each, &size) ? SIZE_MAX : size);
}

EXPORT int posix_memalign(void **block, size_t alignment, size_t size) {
    enum { INVALID = 22, NO_MEMORY = 12 };
    word before = ticks();
    int error = INVALID;
    if (HAS(posix_memalign)) error = (int)(word)next.posix_memalign((word)block, alignment, size, 0);
    else if (alignment >= 8 && !(alignment & (alignment - 1)))
        error = next.memalign && (*block = next.memalign(alignment, size, 0, 0)) ? 0 : NO_MEMORY;
    if (!error) observe(before, *block, size);
    return error;
}

#define ALLOCATE_WITH(name, size) \
    word before = ticks();        \
    return observe(before, next.name(a, b, c, d), size)

#define DEFINE_STANDARD(name, size)                     \
    EXPORT void *our_##name(ARGUMENTS) __asm__(#name);  \
    void *our_##name(ARGUMENTS) {                       \
        if (!HAS(name)) return NULL;                    \
        ALLOCATE_WITH(name, size);                      \
    }
STANDARD(DEFINE_STANDARD)

/* A C program may load C++ later, where RTLD_NEXT does not see it. We then are its `new`, and its
 * own is needed only to throw. */
static void *stand_in_for_new(word size, word alignment, bool throws, void *caller) {
    if (!alignment && next._Znwm) return next._Znwm(size, 0, 0, 0);
    void *block = alignment ? our_memalign(alignment, size ? size : 1, 0, 0) : malloc(size ? size : 1);
    if (block || !throws) return block;
    Dl_info found;
    void *scope = dladdr && dladdr(caller, &found) ? dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    function *real = scope ? find(scope, alignment ? "_ZnwmSt11align_val_t" : "_Znwm") : NULL;
    if (!real || object_of(real) == object_of(resolve)) __builtin_trap();
    return real(size, alignment, 0, 0);
}

#define DEFINE_NEW(name, alignment)                                                                 \
    EXPORT void *name(ARGUMENTS) {                                                                  \
        bool throws = !__builtin_strstr(#name, "nothrow");                                          \
        if (!HAS_CPP(name)) return stand_in_for_new(a, alignment, throws, __builtin_return_address(0)); \
        if (!has_own_new) return next.name(a, b, c, d);                                             \
        ALLOCATE_WITH(name, a);                                                                     \
    }
NEW(DEFINE_NEW)

#define DEFINE_DELETE(name, is_aligned)                      \
    EXPORT void name(ARGUMENTS) {                            \
        if (has_own_new) forget((void *)a);                  \
        if (HAS_CPP(name)) next.name(a, b, c, d);            \
        else if (!is_aligned && next._ZdlPv) next._ZdlPv(a, 0, 0, 0); \
        else free((void *)a);                                \
    }
DELETE(DEFINE_DELETE)

static size_t size_of_text(const char *text) {
    size_t len = 0;
    while (text && text[len]) len++;
    return len + 1;
}

#define DEFINE_ALLOCATE(name, size) static void *our_##name(ARGUMENTS) { ALLOCATE_WITH(name, size); }
#define DEFINE_RESIZE(name, size) static void *our_##name(ARGUMENTS) { return resize(next.name, size, a, b, c, d); }
#define DEFINE_FREE(name, _) static void *our_##name(ARGUMENTS) { return forget((void *)a), next.name(a, b, c, d); }
#define DEFINE_COPY(name, _)                            \
    static void *our_##name(ARGUMENTS) {                \
        word before = ticks();                          \
        char *copy = next.name(a, b, c, d);             \
        return observe(before, copy, size_of_text(copy)); \
    }
NATIVE_ALLOCATE(DEFINE_ALLOCATE) NATIVE_RESIZE(DEFINE_RESIZE) NATIVE_FREE(DEFINE_FREE) NATIVE_COPY(DEFINE_COPY)

#include "imports.h"

__attribute__((constructor)) static void start(void) {
    if (!resolve() || !attach()) return;
    /* A lookup that fails allocates, which an allocator of the program's may not be ready for. */
    if (defines("malloc")) {
        hello_flags |= HAS_OWN_MALLOC;
        return greet();
    }
    resolve_cpp();
    is_starting = true;
    if (find(RTLD_NEXT, "mallocx") || find(RTLD_NEXT, "mi_malloc")) {
        NATIVE(FIND)
#define REDIRECTION(name, _) {#name, next.name, our_##name},
        redirect((const struct redirection[]){NATIVE(REDIRECTION){0}});
    }
    clear_error();
    is_starting = false;
    greet();
}
