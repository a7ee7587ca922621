/* Under a limit on address space, what we map is taken from the program. So we then map little. */
#include "objects.h"

/* <sys/resource.h> renames these functions on some systems. */
enum { ADDRESS_SPACE = 9 };

bool is_frugal;

bool has_address_limit(void) {
    word limits[2];
    return KERNEL(SYS_prlimit64, 0, ADDRESS_SPACE, NULL, limits) == 0 && limits[0] != UINT64_MAX;
}

static int after_limit(int result, int resource) {
    if (result || resource != ADDRESS_SPACE || !arena || !has_address_limit()) return result;
    /* A child of `vfork` has its parent's memory. */
    if (process->pid && process->pid != KERNEL(SYS_getpid, 0)) return result;
    STORE(is_frugal, true);
    shed_lanes();
    shed_own();
    return result;
}

/* musl has dropped the names that end in 64. */
#define NEXT(name, plain) ((__typeof__(name) *)(next_definition(#name) ?: next_definition(plain)))
#define DEFINE(suffix)                                                                          \
    EXPORT int setrlimit##suffix(int resource, const void *new) {                               \
        return after_limit(NEXT(setrlimit##suffix, "setrlimit")(resource, new), resource);      \
    }                                                                                           \
    EXPORT int prlimit##suffix(int pid, int resource, const void *new, void *old) {             \
        return after_limit(NEXT(prlimit##suffix, "prlimit")(pid, resource, new, old), resource); \
    }
DEFINE()
DEFINE(64)
