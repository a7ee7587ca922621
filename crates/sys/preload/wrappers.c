/* The calls that do not come to our exports: an allocator's own `new` and its own functions, and all
 * those of a library that was opened with RTLD_DEEPBIND or `dlmopen`.
 *
 * Each allocator's table of symbols is changed to name a wrapper. So every caller reaches the
 * allocator that it would reach alone, and `dlopen`, which goes by its caller, is left as it is. */
#include "allocators.h"

/* Each with its kind, and the arguments that give its size. */
#define STANDARD(X, n, prefix)                                                                           \
    X(n, prefix##malloc, MALLOC, A) X(n, prefix##free, FREES, A) X(n, prefix##calloc, ALLOCATES, AB)     \
    X(n, prefix##realloc, RESIZES, B) X(n, prefix##memalign, ALLOCATES, B) X(n, prefix##valloc, ALLOCATES, A) \
    X(n, prefix##pvalloc, ALLOCATES, A) X(n, prefix##posix_memalign, ALIGNS, C)
#define C_LIBRARY(X, n)                                                                                  \
    STANDARD(X, n, ) STANDARD(X, n, __libc_) X(n, aligned_alloc, ALLOCATES, B) X(n, cfree, FREES, A)     \
    X(n, free_sized, FREES, A) X(n, free_aligned_sized, FREES, A)
/* The C library's go through `malloc`. */
#define BUILT_ON_MALLOC(X, n) \
    X(n, reallocarray, RESIZES, BC) X(n, reallocf, RESIZES, B) X(n, strdup, COPIES, A) X(n, strndup, COPIES, A)
#define NEW(X, n, suffix) X(n, _Znwm##suffix, MAY_THROW, A) X(n, _Znam##suffix, MAY_THROW, A)
#define DELETE(X, n, suffix) X(n, _ZdlPv##suffix, FREES, A) X(n, _ZdaPv##suffix, FREES, A)
#define FORMS(FORM, X, n) \
    FORM(X, n, ) FORM(X, n, RKSt9nothrow_t) FORM(X, n, St11align_val_t) FORM(X, n, St11align_val_tRKSt9nothrow_t)
#define CPP(X, n) FORMS(NEW, X, n) FORMS(DELETE, X, n) DELETE(X, n, m) DELETE(X, n, mSt11align_val_t)
#define JEMALLOC(X, n) \
    X(n, mallocx, ALLOCATES, A) X(n, rallocx, RESIZES, B) X(n, dallocx, FREES, A) X(n, sdallocx, FREES, A)
#define MIMALLOC(X, n)                                                                                   \
    STANDARD(X, n, mi_) X(n, mi_zalloc, ALLOCATES, A) X(n, mi_malloc_small, ALLOCATES, A)                \
    X(n, mi_zalloc_small, ALLOCATES, A) X(n, mi_mallocn, ALLOCATES, AB) X(n, mi_malloc_aligned, ALLOCATES, A) \
    X(n, mi_zalloc_aligned, ALLOCATES, A) X(n, mi_calloc_aligned, ALLOCATES, AB) X(n, mi_new, MAY_THROW, A) \
    X(n, mi_new_nothrow, MAY_THROW, A) X(n, mi_new_aligned, MAY_THROW, A) X(n, mi_new_n, MAY_THROW, AB)  \
    X(n, mi_new_aligned_nothrow, MAY_THROW, A) X(n, mi_realloc_aligned, RESIZES, B) X(n, mi_rezalloc, RESIZES, B) \
    X(n, mi_reallocn, RESIZES, BC) X(n, mi_free_size, FREES, A) X(n, mi_free_aligned, FREES, A)          \
    X(n, mi_free_size_aligned, FREES, A) X(n, mi_strdup, COPIES, A) X(n, mi_strndup, COPIES, A)
#define TCMALLOC(X, n)                                                                                   \
    STANDARD(X, n, tc_) X(n, tc_new, MAY_THROW, A) X(n, tc_newarray, MAY_THROW, A) X(n, tc_delete, FREES, A) \
    X(n, tc_deletearray, FREES, A) X(n, tc_free_sized, FREES, A)
#define ALL(X, n) C_LIBRARY(X, n) BUILT_ON_MALLOC(X, n) CPP(X, n) JEMALLOC(X, n) MIMALLOC(X, n) TCMALLOC(X, n)
#define EACH_ALLOCATOR(X) X(0) X(1) X(2) X(3) X(4) X(5)

#define NUMBER(n, name, kind, size) IS_##name,
#define FACTS(n, name, kind, size) {#name, kind, size},
#define ONE(...) +1

enum { ALL(NUMBER, ) FUNCTIONS, OF_C_LIBRARY = C_LIBRARY(ONE, ), ALLOCATORS = EACH_ALLOCATOR(ONE) };

static const struct facts {
    const char *name;
    enum { MALLOC, ALLOCATES, MAY_THROW, RESIZES, ALIGNS, COPIES, FREES } kind;
    enum { A, B, C, AB, BC } size;
} facts[] = {ALL(FACTS, )};

static struct allocator {
    /* Its object's dynamic section, or NULL. */
    const Elf64_Dyn *dynamic;
    function *real[FUNCTIONS];
} allocators[ALLOCATORS];
/* The last object that the program started with. */
static const struct object *last_of_first;

static word product(word one, word other) {
    return __builtin_mul_overflow(one, other, &one) ? SIZE_MAX : one;
}

static size_t size_of_text(const char *text) {
    size_t len = 0;
    while (text && text[len]) len++;
    return len + 1;
}

/* The wrappers jump here, so its caller is the program. */
static __attribute__((noinline)) void *call(ARGUMENTS, unsigned allocator, unsigned number) {
    function *real = allocators[allocator].real[number];
    const struct facts *it = facts + number;
    if (it->kind == FREES) forget((void *)a);
    if (it->kind == FREES || is_inside) return real(a, b, c, d);
    if (it->kind == MALLOC) note_caller((word)__builtin_return_address(0));
    word size = it->size == A ? a : it->size == B ? b : it->size == C ? c : product(b, it->size == AB ? a : c);
    struct forgotten old = {0};
    if (it->kind == RESIZES) old = forget((void *)a);
    word seen = sampler.seen;
    /* An exception would leave it set. */
    is_inside = it->kind != MAY_THROW;
    void *result = real(a, b, c, d);
    is_inside = false;
    if (!result && size && number != IS_reallocf) revive((void *)a, old);
    if (seen != sampler.seen) return result;
    if (it->kind == RESIZES) return observe_resized((void *)a, result, size, CALLER);
    void *block = it->kind != ALIGNS ? result : (int)(word)result ? NULL : *(void **)a;
    observe(block, it->kind == COPIES ? size_of_text(block) : size, CALLER);
    return result;
}

#define WRAPPER(n, name, kind, size) static void *wrap##n##_##name(ARGUMENTS) { return call(a, b, c, d, n, IS_##name); }
#define WRAPPERS(n) ALL(WRAPPER, n)
#define ADDRESS(n, name, kind, size) wrap##n##_##name,
#define ADDRESSES(n) {ALL(ADDRESS, n)},
EACH_ALLOCATOR(WRAPPERS)
static function *const wrappers[][FUNCTIONS] = {EACH_ALLOCATOR(ADDRESSES)};

static const struct namespace *after(const struct namespace *space) {
    return space->version > 1 ? LOAD(space->next) : NULL;
}

static bool is_loaded(const Elf64_Dyn *dynamic) {
    for (const struct namespace *space = first_namespace(); space; space = after(space))
        for (const struct object *it = space->first; it; it = it->next)
            if (it->dynamic == dynamic) return true;
    return false;
}

/* The number for an object's wrappers: of one that was unloaded from its place, or any that is free. */
static int number_for(const struct object *object) {
    int number = -1;
    for (int i = ALLOCATORS; i--;) {
        if (allocators[i].dynamic == object->dynamic) return i;
        if (!allocators[i].dynamic || !is_loaded(allocators[i].dynamic)) number = i;
    }
    return number;
}

static bool is_unwrapped_allocator(const struct object *object) {
    extern __attribute__((visibility("hidden"))) const char __ehdr_start[], _DYNAMIC[];
    const Elf64_Sym *sign = definition(object, "malloc") ?: definition(object, "mi_malloc") ?: definition(object, "mallocx");
    word address = sign ? object->base + sign->st_value : 0;
    bool is_ours = address >= (word)__ehdr_start && address < (word)_DYNAMIC;
    /* Before glibc 2.32 the loader has a `malloc` for its start. musl's loader is the C library. */
    return sign && !is_ours && (definition(object, "__libc_start_main") || !definition(object, "_r_debug"));
}

static void wrap(const struct object *object, bool is_linked) {
    /* The loader's lock guards it, or else there is one thread. A stack may be too small for it. */
    static struct redirection all[FUNCTIONS];
    int number = is_unwrapped_allocator(object) ? number_for(object) : -1;
    if (number < 0) return;
    allocators[number].dynamic = object->dynamic;
    size_t count = 0, wanted = definition(object, "__libc_start_main") ? OF_C_LIBRARY : FUNCTIONS;
    for (size_t i = 0; i < wanted; i++) {
        Elf64_Sym *symbol = definition(object, facts[i].name);
        if (!symbol || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) continue;
        function *real = allocators[number].real[i] = address_of(object, symbol);
        /* A program may compare the addresses that two lookups give. */
        function *ours = export_for(facts[i].name, real) ?: wrappers[number][i];
        all[count++] = (struct redirection){facts[i].name, symbol, (word)real, (word)ours};
    }
    redefine(object, all, count);
    if (is_linked) rebind(all, count);
}

void wrap_first_objects(void) {
    for (const struct object *it = own_object(); it; it = it->next) wrap(last_of_first = it, true);
}

static int wrap_under_lock(void *object, size_t size, void *data) {
    for (const struct namespace *space = first_namespace(); space; space = after(space)) {
        const struct object *it = space == first_namespace() ? last_of_first->next : space->first;
        for (; it && space->state == ADDING; it = it->next) wrap(it, false);
    }
    return 1;
}

void wrap_new_objects(void) {
    /* It holds the lock that keeps every list of objects as it is. */
    extern int dl_iterate_phdr(int (*)(void *, size_t, void *), void *);
    const struct namespace *space = first_namespace();
    while (space && space->state != ADDING) space = after(space);
    if (space && last_of_first) dl_iterate_phdr(wrap_under_lock, NULL);
}
