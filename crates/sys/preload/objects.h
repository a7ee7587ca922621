/* The loaded ELF objects and their symbols.
 *
 * They are read directly. `dlsym` may allocate, changes `dlerror`, may be the program's own, and
 * hides the old versions that programs still bind to. */
#pragma once

#include <elf.h>

#include "lane.h"

/* The start of the loader's `link_map`, in glibc and musl alike. */
struct object {
    word base;
    const char *name;
    const Elf64_Dyn *dynamic;
    const struct object *next, *previous;
};

/* The loader's `r_debug`. From version 2 on, those of `dlmopen` follow. */
struct namespace {
    int version;
    const struct object *first;
    word breakpoint;
    enum { SETTLED, ADDING, DELETING } state;
    word loader;
    const struct namespace *next;
};

/* A function's definition, and what is to be called in its place. */
struct redirection {
    const char *name;
    Elf64_Sym *symbol;
    word real, ours;
};

#pragma GCC visibility push(hidden)
bool is_same(const char *one, const char *other);
const struct namespace *first_namespace(void);
const struct object *own_object(void);
/* An object's own definition of a function, of any version. */
Elf64_Sym *definition(const struct object *object, const char *name);
void *address_of(const struct object *object, const Elf64_Sym *symbol);
/* The definition that the program would reach if we were not there. */
void *next_definition(const char *name);
void *vdso_function(const char *name);
/* Has every later lookup that ends at one of these symbols give ours. So the order of lookups stays as it is. */
void redefine(const struct object *object, const struct redirection *all, size_t count);
/* Does the same for the lookups that the loader has made for the program's first objects. */
void rebind(const struct redirection *all, size_t count);
#pragma GCC visibility pop
