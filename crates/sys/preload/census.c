/* Remembering which blocks were sampled, so that only their frees are reported. */
#include "heap.h"

enum { SLOTS = 8, OVERFLOWED = 255 };
/* Each table has four times the rows of the last, and is mapped when a row of that one is full. */
enum { FIRST_ROW_BITS = 8, TABLES = 6 };

uint8_t census[BUCKETS];
static word first_table[SLOTS << FIRST_ROW_BITS], *tables[TABLES] = {first_table};

/* A bucket that has overflowed stays so, and every free there is reported. */
static void count_in(size_t bucket, int change) {
    uint8_t old = LOAD(census[bucket]);
    while (old != OVERFLOWED && !__atomic_compare_exchange_n(census + bucket, &old, change ? old + change : OVERFLOWED,
                                                             true, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
}

static word *add_table(int number, int bits) {
    word size = sizeof(word) * SLOTS << bits, *table = map_private(size);
    if (table && !__sync_bool_compare_and_swap(tables + number, NULL, table)) KERNEL(SYS_munmap, table, size);
    return LOAD(tables[number]);
}

static bool swap_slot(void *block, word old, word new) {
    for (int number = 0, bits = FIRST_ROW_BITS; number < TABLES; number++, bits += 2) {
        word *table = LOAD(tables[number]) ?: new ? add_table(number, bits) : NULL;
        if (!table) break;
        word *row = table + SLOTS * scatter((word)block, bits);
        for (word *slot = row; slot < row + SLOTS; slot++)
            if (LOAD(*slot) == old && __sync_bool_compare_and_swap(slot, old, new)) return true;
    }
    return false;
}

/* A leak checker or a collector that scans our memory must not find a pointer to the block. */
static word disguised(void *block) {
    return ~(word)block;
}

void remember(void *block) {
    size_t bucket = bucket_of(block);
    if (LOAD(census[bucket]) == OVERFLOWED) return;
    count_in(bucket, LOAD(arena[AT_INTERVAL]) != 1 && swap_slot(block, 0, disguised(block)));
}

bool send_value(word kind, word value) {
    struct lane *lane = enter(marked((word)__builtin_frame_address(0)));
    bool has_room = lane && reserve(lane, 2);
    if (has_room) PUT(lane, now(), kind, value);
    else lose(lane, 0);
    if (lane) leave(lane);
    return has_room;
}

bool report_free(void *block) {
    size_t bucket = bucket_of(block);
    if (!block || !is_recording()) return false;
    if (LOAD(census[bucket]) != OVERFLOWED) {
        if (!swap_slot(block, disguised(block), 0)) return false;
        count_in(bucket, -1);
    }
    send_value(FREE, (word)block);
    return true;
}

void report_revival(void *block) {
    remember(block);
    send_value(REVIVE, (word)block);
}
