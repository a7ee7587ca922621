/* Finding the arena, and mapping only the parts of it that are used: the address space is the program's. */
#include <errno.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "objects.h"

enum { WIPE_ON_FORK = 18 };
/* How much address space a step towards a part of the arena may take for a moment. */
enum { LONGEST_STRIDE = 64 << 20, FRUGAL_STRIDE = 512 << 10 };

extern char **environ;

static int ask_kernel_for_time(clockid_t clock, struct timespec *time) {
    return KERNEL(SYS_clock_gettime, clock, time);
}

static struct process unattached;
/* The recorder's descriptor, and its memfd's name, which tells it from a later process with the same id. */
static char path[64], memfd_name[64];

word *arena;
struct process *process = &unattached;
const struct thread *main_thread;
int (*get_time)(clockid_t, struct timespec *) = ask_kernel_for_time;

/* The rest of `text`, if it starts with `start`. */
static const char *after(const char *text, const char *start) {
    while (*start)
        if (*text++ != *start++) return NULL;
    return text;
}

static bool read_link(const char *link, char *target, size_t size) {
    long len = KERNEL(SYS_readlinkat, AT_FDCWD, link, target, size - 1);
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

static void take_setting(const char *setting) {
    for (size_t i = 0; *setting && *setting != ':' && i < sizeof path - 1; i++) path[i] = *setting++;
    for (size_t i = 0; *setting && i < sizeof memfd_name - 1; i++) memfd_name[i] = *setting++;
}

static long map_by_path(word offset, word size) {
    char target[128];
    const char *name = read_link(path, target, sizeof target) ? after(target, "/memfd") : NULL;
    if (!name || *memfd_name != ':' || !after(name, memfd_name)) return -ENOENT;
    long file = KERNEL(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    if (file < 0) return file;
    long address = KERNEL(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
    KERNEL(SYS_close, file);
    /* It holds other processes' stacks. */
    if (address >= 0) KERNEL(SYS_madvise, address, size, MADV_DONTDUMP);
    return address;
}

/* By now the program may be another user, in a chroot, or out of descriptors. But `mremap` of no
 * bytes maps a shared file again from that page on, so the mapping can be walked along the file. */
static long map_by_steps(word offset, word size, word page) {
    word stride = LOAD(is_frugal) ? FRUGAL_STRIDE : LONGEST_STRIDE, held = 0, held_size = 0;
    for (word from = (word)arena;;) {
        word step = offset < stride ? offset : stride, wanted = step ? step + page : size;
        long address = KERNEL(SYS_mremap, from, 0, wanted, MREMAP_MAYMOVE);
        if ((address == -ENOMEM || address == -EAGAIN) && step > page) {
            stride = (step / 2 + page - 1) & -page;
            continue;
        }
        if (held) KERNEL(SYS_munmap, held, held_size);
        if (address < 0 || !step) return address;
        held = address, held_size = wanted;
        from = held + step, offset -= step;
    }
}

word *map_part(word start, word words) {
    word page = getauxval(AT_PAGESZ), before = 8 * start % page, offset = 8 * start - before;
    long address = map_by_steps(offset, before + 8 * words, page);
    /* Emulators lack that use of `mremap`. */
    if (address < 0) address = map_by_path(offset, before + 8 * words);
    return address < 0 ? NULL : (word *)(address + before);
}

void unmap_part(word *part, word words) {
    word before = (word)part % getauxval(AT_PAGESZ);
    KERNEL(SYS_munmap, (word)part - before, before + 8 * words);
}

void *map_private(word size) {
    long address = KERNEL(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return address < 0 ? NULL : (void *)address;
}

bool attach(void) {
    /* The loader may allocate before the C library has an environment. */
    if (main_thread || !environ) return arena;
    main_thread = &thread;
    const char *setting = NULL;
    for (char **entry = environ; *entry && !setting; entry++) setting = after(*entry, "UNSPOOL_ARENA=");
    if (!setting || !shares_pids()) return false;
    take_setting(setting);
    long header = map_by_path(0, 8 * AT_LANES);
    struct process *own = header < 0 ? NULL : map_private(sizeof *own);
    if (!own || KERNEL(SYS_madvise, own, sizeof *own, WIPE_ON_FORK) < 0) return false;
    /* The `clock_gettime` that we would be given may be a sanitizer's, or tell a false time. */
    void *quick = vdso_function("__vdso_clock_gettime") ?: vdso_function("__kernel_clock_gettime");
    if (quick) get_time = quick;
    is_frugal = has_address_limit();
    own->pid = KERNEL(SYS_getpid, 0);
    process = own;
    STORE(arena, (word *)header);
    return true;
}
