#include "heap.h"

enum { PAGE = 4096, STACK_WORDS = ENTRY_WORDS - ENTRY_STACK };
/* Once so many processes have had a live table, another takes one only after so many blocks: its page
 * faults would weigh on a short process. */
enum { EAGER_PROCESSES = 16, PATIENCE = 1024 };
/* A thread that often finds its row full, or its entry in another thread's cache, rests for some blocks. */
enum { FULL = 8, FOREIGN = 2, TOO_CROWDED = 1024, REST = 1 << 14 };

typedef word vector __attribute__((vector_size(16), aligned(8), may_alias));

/* A forked child has its parent's until it takes its own. */
static word *mapped;

static word *take(word number) {
    word *live_table = map_part(AT_LIVE_TABLES + number * LIVE_TABLE_WORDS, LIVE_TABLE_WORDS);
    if (!live_table || send_value(LIVE_TABLE, number)) return live_table;
    unmap_part(live_table, LIVE_TABLE_WORDS);
    return NULL;
}

static __attribute__((noinline)) word *seek_live_table(void) {
    sampler.resting = REST;
    if (is_frugal || arena[AT_IS_SMALL] || !is_recording()) return NULL;
    /* Its stacks would lack the interpreter's frames, which those of the samples have. */
    if (has_interpreter() && arena[AT_HAS_PROBES]) return NULL;
    if (!sampler.has_waited && LOAD(arena[AT_LIVE_TABLES_TAKEN]) >= EAGER_PROCESSES)
        return sampler.has_waited = true, sampler.resting = PATIENCE, NULL;
    if (__atomic_exchange_n(&process->seeks_live_table, true, __ATOMIC_ACQ_REL)) return sampler.resting = 0, NULL;
    for (word number = 0; number < LIVE_TABLES; number++) {
        if (!__sync_bool_compare_and_swap(arena + AT_LIVE_TABLE_OWNERS + number, 0, process->pid)) continue;
        ADD(arena[AT_LIVE_TABLES_TAKEN], 1);
        if (mapped) unmap_part(mapped, LIVE_TABLE_WORDS);
        STORE(process->live_table, mapped = take(number));
        if (mapped) return sampler.resting = 0, mapped;
        STORE(arena[AT_LIVE_TABLE_OWNERS + number], 0);
        break;
    }
    STORE(process->seeks_live_table, false);
    return NULL;
}

void shed_own(void) {
    /* Another thread may be writing to it. */
    if (!mapped || !is_alone()) return;
    if (process->live_table && !send_value(LIVE_TABLE, LIVE_TABLES)) return;
    STORE(process->live_table, NULL);
    unmap_part(mapped, LIVE_TABLE_WORDS);
    mapped = NULL;
}

/* The entries of each way lie together, so that a live table with few blocks touches few pages. */
static word *entry_of(word *live_table, word *key) {
    word at = key - live_table;
    return live_table + LIVE_TABLE_ENTRIES + ENTRY_WORDS * (at % WAYS << LIVE_TABLE_ROW_BITS | at / WAYS);
}

static word *take_key(word *row, word block) {
    /* It was freed unseen. */
    for (word *key = row; key < row + WAYS; key++)
        if (LOAD(*key) == block) return key;
    for (word *key = row; key < row + WAYS; key++) {
        if (LOAD(*key)) continue;
        if (is_alone()) return STORE(*key, block), key;
        if (__sync_bool_compare_and_swap(key, 0, block)) return key;
    }
    return NULL;
}

static void crowd(uint32_t amount) {
    sampler.crowding += amount;
    if (sampler.crowding > TOO_CROWDED) sampler.crowding = TOO_CROWDED / 2, sampler.resting = REST;
}

/* A coroutine's stack may end with this page. */
static word copy_stack(word *into, word sp) {
    word words = (PAGE - sp % PAGE) % PAGE / 8;
    if (LIKELY(words >= STACK_WORDS) || (sp >= thread.readable && sp + 8 * STACK_WORDS <= thread.top)) {
        _Pragma("GCC unroll 16") for (int i = 0; i < STACK_WORDS / 2; i++) ((vector *)into)[i] = ((volatile vector *)sp)[i];
        return STACK_WORDS;
    }
    for (word i = 0; i < words; i++) into[i] = ((volatile word *)sp)[i];
    return words;
}

void note(void *block, size_t size, word pc, word sp, word fp, word time) {
    word *live_table = LOAD(process->live_table) ?: seek_live_table();
    if (!live_table) return;
    word clock = LOAD(arena[AT_CLOCK]);
    if (!clock || size >> 32) return;
    word *key = take_key(row_of(live_table, block), (word)block);
    if (!key) return crowd(FULL);
    word *entry = entry_of(live_table, key);
    if (!LIKELY(is_alone()) && (int32_t)entry[ENTRY_SIZE_AND_THREAD] != sampler.tid && entry[ENTRY_BLOCK]) crowd(FOREIGN);
    else sampler.crowding -= sampler.crowding > 0;
    entry[ENTRY_SIZE_AND_THREAD] = size << 32 | sampler.tid;
    entry[ENTRY_TIME] = time > clock ? time : clock;
    entry[ENTRY_PC] = pc, entry[ENTRY_FP] = fp;
    entry[ENTRY_SP] = copy_stack(entry + ENTRY_STACK, sp) << KIND_SHIFT | sp;
    STORE(entry[ENTRY_BLOCK], (word)block);
}

void restore(word *key, void *block) {
    word *live_table = process->live_table;
    if (live_table && entry_of(live_table, key)[ENTRY_BLOCK] == (word)block) __sync_bool_compare_and_swap(key, 0, (word)block);
}
