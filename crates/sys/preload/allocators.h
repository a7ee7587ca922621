/* How the program's calls of its allocator come to us. */
#pragma once

#include "heap.h"
#include "objects.h"

/* None has more arguments than these, and all are passed as integers. */
#define ARGUMENTS word a, word b, word c, word d
typedef void *function(ARGUMENTS);

#pragma GCC visibility push(hidden)
/* Set while an allocator's function runs for a call that we count. */
extern PER_THREAD bool is_inside;

/* The function that we export under this name, if it passes its calls on to `real`. */
function *export_for(const char *name, function *real);
/* Call it with the return address of a `malloc`. */
void note_caller(word pc);
/* Wraps the allocators that the program starts with. */
void wrap_first_objects(void);
/* Wraps those that the loader has mapped and not yet linked. */
void wrap_new_objects(void);
#pragma GCC visibility pop
