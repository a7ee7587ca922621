#include "objects.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>

/* glibc has the first, and musl the second. */
extern __attribute__((weak)) const struct namespace _r_debug, *_dl_debug_addr;
extern __attribute__((visibility("hidden"))) const Elf64_Dyn _DYNAMIC[];

struct segments {
    const Elf64_Phdr *first, *end;
};

const struct namespace *first_namespace(void) {
    return &_r_debug ? &_r_debug : _dl_debug_addr;
}

const struct object *own_object(void) {
    const struct object *object = first_namespace()->first;
    while (object && object->dynamic != _DYNAMIC) object = object->next;
    return object;
}

static word value_of(const struct object *object, Elf64_Sxword tag) {
    for (const Elf64_Dyn *it = object->dynamic; it && it->d_tag; it++)
        if (it->d_tag == tag) return it->d_un.d_val;
    return 0;
}

/* glibc has relocated these, and musl has not. */
static void *table_of(const struct object *object, Elf64_Sxword tag) {
    word value = value_of(object, tag);
    return (void *)(value && value < object->base ? object->base + value : value);
}

bool is_same(const char *one, const char *other) {
    while (*one && *one == *other) one++, other++;
    return *one == *other;
}

static bool defines(const Elf64_Sym *symbol, const char *names, const char *name) {
    return symbol->st_shndx && ELF64_ST_BIND(symbol->st_info) != STB_LOCAL && is_same(names + symbol->st_name, name);
}

Elf64_Sym *definition(const struct object *object, const char *name) {
    Elf64_Sym *symbols = table_of(object, DT_SYMTAB);
    const char *names = table_of(object, DT_STRTAB);
    const uint32_t *table = table_of(object, DT_GNU_HASH);
    if (table && table[0]) {
        uint32_t hash = 5381;
        for (const char *letter = name; *letter; letter++) hash = 33 * hash + *letter;
        const uint32_t *buckets = table + 4 + 2 * table[2], *chain = buckets + table[0];
        for (uint32_t at = buckets[hash % table[0]]; at; at = chain[at - table[1]] & 1 ? 0 : at + 1)
            if ((chain[at - table[1]] | 1) == (hash | 1) && defines(symbols + at, names, name)) return symbols + at;
    } else if ((table = table_of(object, DT_HASH)) && table[0]) {
        uint32_t hash = 0;
        for (const char *letter = name; *letter; letter++) {
            hash = 16 * hash + *letter;
            hash = (hash ^ (hash >> 24 & 0xf0)) & 0xfffffff;
        }
        for (uint32_t at = table[2 + hash % table[0]]; at; at = table[2 + table[0] + at])
            if (defines(symbols + at, names, name)) return symbols + at;
    }
    return NULL;
}

void *address_of(const struct object *object, const Elf64_Sym *symbol) {
    if (!symbol) return NULL;
    void *address = (void *)(object->base + symbol->st_value);
    bool is_chosen = ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC;
    return is_chosen ? ((void *(*)(word))address)(getauxval(AT_HWCAP)) : address;
}

void *next_definition(const char *name) {
    void *found = NULL;
    for (const struct object *it = own_object(); it && !found && (it = it->next);)
        found = address_of(it, definition(it, name));
    return found;
}

static struct segments segments_at(word start) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)start;
    if (!start || !is_readable(start) || header->e_ident[0] != ELFMAG0 || header->e_ident[1] != ELFMAG1)
        return (struct segments){0};
    const Elf64_Phdr *first = (const Elf64_Phdr *)(start + header->e_phoff);
    return is_readable((word)first) ? (struct segments){first, first + header->e_phnum} : (struct segments){0};
}

void *vdso_function(const char *name) {
    word start = getauxval(AT_SYSINFO_EHDR);
    struct object vdso = {0};
    struct segments all = segments_at(start);
    for (const Elf64_Phdr *it = all.first; it < all.end; it++) {
        if (it->p_type == PT_LOAD) vdso.base = start + it->p_offset - it->p_vaddr;
        if (it->p_type == PT_DYNAMIC) vdso.dynamic = (const Elf64_Dyn *)(start + it->p_offset);
    }
    return address_of(&vdso, definition(&vdso, name));
}

/* What the loader leaves a place of an object open to, or 0 if that cannot be told. */
static int protection_at(const struct object *object, word place, word page) {
    const Elf64_Phdr *program = (const Elf64_Phdr *)getauxval(AT_PHDR);
    struct segments all = object == first_namespace()->first ? (struct segments){program, program + getauxval(AT_PHNUM)}
                                                             : segments_at(object->base);
    int protection = 0;
    for (const Elf64_Phdr *it = all.first; it < all.end; it++) {
        word start = object->base + it->p_vaddr, end = start + it->p_memsz;
        if (it->p_type == PT_GNU_RELRO && place >= (start & -page) && place < (end & -page)) return PROT_READ;
        if (it->p_type == PT_LOAD && place >= start && place < end)
            protection = PROT_READ | (it->p_flags & PF_W ? PROT_WRITE : 0) | (it->p_flags & PF_X ? PROT_EXEC : 0);
    }
    return protection;
}

/* As a debugger would, since a policy may forbid code that can be written. */
static void write_by_force(word *place, word value) {
    long file = KERNEL(SYS_openat, AT_FDCWD, "/proc/self/mem", O_WRONLY | O_CLOEXEC);
    if (file < 0) return;
    KERNEL(SYS_pwrite64, file, &value, sizeof value, place);
    KERNEL(SYS_close, file);
}

static void overwrite(const struct object *object, word *place, word value) {
    word page = getauxval(AT_PAGESZ), start = (word)place & -page;
    int protection = protection_at(object, (word)place, page);
    if (protection & PROT_WRITE) {
        *place = value;
    } else if (protection && KERNEL(SYS_mprotect, start, page, protection | PROT_WRITE) == 0) {
        *place = value;
        KERNEL(SYS_mprotect, start, page, protection);
    } else {
        write_by_force(place, value);
    }
}

void redefine(const struct object *object, const struct redirection *all, size_t count) {
    for (size_t i = 0; i < count; i++) overwrite(object, &all[i].symbol->st_value, all[i].ours - object->base);
}

static bool holds_address(const Elf64_Rela *relocation) {
#if defined(__x86_64__)
    enum { CALLED = R_X86_64_JUMP_SLOT, TAKEN = R_X86_64_GLOB_DAT, STORED = R_X86_64_64 };
#else
    enum { CALLED = R_AARCH64_JUMP_SLOT, TAKEN = R_AARCH64_GLOB_DAT, STORED = R_AARCH64_ABS64 };
#endif
    int type = ELF64_R_TYPE(relocation->r_info);
    return (type == CALLED || type == TAKEN || type == STORED) && relocation->r_offset % sizeof(word) == 0;
}

void rebind(const struct redirection *all, size_t count) {
    word lowest = -1, highest = 0;
    for (size_t i = 0; i < count; i++) {
        lowest = all[i].real < lowest ? all[i].real : lowest;
        highest = all[i].real > highest ? all[i].real : highest;
    }
    for (const struct object *object = first_namespace()->first; object && count; object = object->next) {
        const Elf64_Sym *symbols = table_of(object, DT_SYMTAB);
        const char *names = table_of(object, DT_STRTAB);
        for (int is_plt = 0; is_plt < 2; is_plt++) {
            const Elf64_Rela *table = table_of(object, is_plt ? DT_JMPREL : DT_RELA);
            word end = value_of(object, is_plt ? DT_PLTRELSZ : DT_RELASZ) / sizeof *table;
            /* Those without a symbol come first, and are most. */
            for (word at = is_plt ? 0 : value_of(object, DT_RELACOUNT); at < end; at++) {
                word *slot = (word *)(object->base + table[at].r_offset);
                if (!holds_address(table + at) || *slot < lowest || *slot > highest) continue;
                const char *name = names + symbols[ELF64_R_SYM(table[at].r_info)].st_name;
                for (size_t i = 0; i < count; i++)
                    if (*slot == all[i].real && is_same(name, all[i].name)) overwrite(object, slot, all[i].ours);
            }
        }
    }
}
