/* A process's live blocks, in memory that the unwinder reads when the process has ended.
 *
 * When a block is allocated, nothing tells one that will leak from a million that will not. So each
 * is noted, with the top of its stack, and struck out when it is freed. A block for which there is
 * no room is left to the samples. Since that is settled before its fate is, sums have no bias. */
#pragma once

#include "lane.h"

enum { LIVE_TABLE_ROW_BITS = __builtin_ctzl(LIVE_TABLE_ENTRIES / WAYS) };

#pragma GCC visibility push(hidden)
/* `time` is not after the allocation. */
void note(void *block, size_t size, word pc, word sp, word fp, word time);
/* Takes back a `strike_out`. */
void restore(word *key, void *block);
#pragma GCC visibility pop

static inline word scatter(word value, int bits) {
    return value * 0x9e3779b97f4a7c15 >> (64 - bits);
}

static inline word *row_of(word *live_table, void *block) {
    return live_table + WAYS * scatter((word)block >> 4, LIVE_TABLE_ROW_BITS);
}

/* Gives the block's key, if it had one. What is live when the recording ends stays so. */
static inline word *strike_out(void *block) {
    word *live_table = process->live_table;
    if (!live_table || !block) return NULL;
    word *row = row_of(live_table, block);
    for (word *key = row; key < row + WAYS; key++)
        if (LOAD(*key) == (word)block && LOAD(arena[AT_CLOCK])) return STORE(*key, 0), key;
    return NULL;
}
