/* What the loaded objects import and define. It is a part of allocators.c. */

struct redirection {
    const char *name;
    function *real, *ours;
};

/* Whether the program itself has this function. A stub for an import has an address but no section. */
static bool defines(const char *name) {
    extern __attribute__((weak)) int dladdr1(const void *, Dl_info *, void **, int);
    enum { WITH_SYMBOL = 1 };
    void *first = find(RTLD_DEFAULT, name);
    Dl_info found;
    Elf64_Sym *symbol = NULL;
    if (dladdr1 && dladdr1(first, &found, (void **)&symbol, WITH_SYMBOL) && symbol && !symbol->st_shndx) return false;
    return object_of(first) != object_of(defines);
}

static bool is_same(const char *one, const char *other) {
    while (*one && *one == *other) one++, other++;
    return *one == *other;
}

static int redirect_in(struct dl_phdr_info *object, size_t size, void *all) {
    (void)size;
    word base = object->dlpi_addr, page = getauxval(AT_PAGESZ), tags[DT_JMPREL + 1] = {0}, sealed = 0, sealed_end = 0;
    for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
        if (part->p_type == PT_GNU_RELRO) {
            sealed = (base + part->p_vaddr) & -page;
            sealed_end = (base + part->p_vaddr + part->p_memsz) & -page;
        }
        for (Elf64_Dyn *it = (void *)(base + part->p_vaddr); part->p_type == PT_DYNAMIC && it->d_tag; it++)
            if ((word)it->d_tag <= DT_JMPREL) tags[it->d_tag] = it->d_un.d_val;
    }
/* glibc has relocated these, and musl has not. */
#define TABLE(tag) ((void *)(tags[tag] + (tags[tag] < base ? base : 0)))
    const Elf64_Sym *symbols = TABLE(DT_SYMTAB);
    const int tables[2][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    for (int i = 0; i < 2; i++) {
        const Elf64_Rela *first = TABLE(tables[i][0]);
        for (const Elf64_Rela *it = first; it < first + tags[tables[i][1]] / sizeof *it; it++) {
            const Elf64_Sym *symbol = symbols + ELF64_R_SYM(it->r_info);
            int type = ELF64_R_TYPE(it->r_info);
            bool is_slot = type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_AARCH64_JUMP_SLOT ||
                           type == R_AARCH64_GLOB_DAT;
            for (const struct redirection *wanted = all; is_slot && !symbol->st_shndx && wanted->name; wanted++) {
                if (!wanted->real || !is_same(wanted->name, (char *)TABLE(DT_STRTAB) + symbol->st_name)) continue;
                word slot = base + it->r_offset;
                bool is_sealed = slot >= sealed && slot < sealed_end;
                if (is_sealed && KERNEL(SYS_mprotect, slot & -page, page, PROT_READ | PROT_WRITE) < 0) continue;
                *(function **)slot = wanted->ours;
                if (is_sealed) KERNEL(SYS_mprotect, slot & -page, page, PROT_READ);
            }
        }
    }
    return 0;
}

/* Has every object that is loaded now call ours in place of these, which end with an empty one. */
static void redirect(const struct redirection *all) {
    dl_iterate_phdr(redirect_in, (void *)all);
}
