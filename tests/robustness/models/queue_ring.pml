/* The part of queue.pml that mirrors ring.c and returns.c. Each step works on `slot`, and zeroes the
 * locals that it has used, to save states. */
#define record records[slot]
#define OLDER_THAN(number) (BIT(number) - 1)

/* These two only keep the assertions' sets. */
inline note_sent(number) {
    assert(!end_reported);
    sent = sent | BIT(number);
    contents_of[number] = record.data;
    ahead_of[number] = waiting;
    waiting = waiting | BIT(number)
}

inline note_taken(number) {
    assert((waiting_since[me] & OLDER_THAN(number)) == 0);
    assert(!record.was_popped || record.attempts > 0); /* or it could come late, unmarked */
    record.was_popped = true;
    waiting = waiting & ~BIT(number);
    ahead_of[number] = 0;
    waiting_since[me] = 0;
    for (other : 0 .. SEQUENCES - 1) { ahead_of[other] = ahead_of[other] & waiting };
    for (other : 0 .. PROCESSES) { waiting_since[other] = waiting_since[other] & waiting };
    other = 0
}

inline advance(cursor, from) {
    step();
    cursor = (cursor == from -> from + 1 : cursor)
}

inline announce_message() {
    step();
    if
#ifndef FAULT_WAKES_ONE_WHEN_CLOSED
    :: closed -> step(); signal(filled)
#endif
    :: else -> step(); signal_one(filled)
    fi
}

inline tl_ring_announce_end() {
    step(); best = used;
    do
    :: best != 0 ->
        step();
        if
        :: TAG(records[FIRST(best)].state) == READING ->
            step(); other = !AT_MOST_ONCE && !records[FIRST(best)].has_seen_end
        :: else -> other = records[FIRST(best)].state != FREE
        fi;
        if
        :: other -> other = 0; best = 0; break
        :: else -> best = best & (best - 1)
        fi
    :: else -> step(); signal(filled); break
    od
}

inline tl_ring_free() {
#ifdef FAULT_FREES_BEFORE_CLEARING
    step(); record.state = FREE;
#endif
    step();
    used = used & ~BIT(slot);
    finished = finished | (record.was_popped -> BIT(record.sequence) : 0);
    step();
#ifndef FAULT_FREES_BEFORE_CLEARING
    record.state = FREE;
#endif
    record.sequence = 0; record.attempts = 0; record.failures = 0; record.data = 0; record.backup = 0;
    record.saved = 0; record.at_most_once = 0; record.has_seen_end = 0; record.was_popped = 0;
    slot = 0;
    step(); signal_one(emptied);
    step();
    if
    :: closed -> tl_ring_announce_end()
    :: else
    fi
}

inline tl_note_return() {
#ifdef FAULT_COUNTS_BEFORE_SETTING
    step(); returns[ROOT]++;
#endif
    step(); returned = returned | BIT(slot);
#if LEVELS > 1
    step(); returns[0]++;
#endif
#ifndef FAULT_COUNTS_BEFORE_SETTING
    step(); returns[ROOT]++
#endif
}

inline tl_ring_return() {
    if
    :: record.has_seen_end || record.at_most_once ->
        step(); record.at_most_once = false; record.has_seen_end = false
    :: else
    fi;
#ifndef FAULT_RETURNS_UNMARKED
    record.attempts = (record.attempts == 0 -> 1 : record.attempts);
#endif
    ahead_of[record.sequence] = waiting;
    tl_note_return();
    step();
    record.state = WORD(record.sequence, RETURNED);
    waiting = waiting | BIT(record.sequence);
    slot = 0;
    announce_message()
}

/* Does what `fate` says. Each use of an `inline` is a copy, so this one has few. */
inline let_go() {
    if
    :: fate == PUT_BACK || fate == REJECT && !record.at_most_once -> fate = 0; tl_ring_return()
    :: fate == 0 -> slot = 0
    :: else -> fate = 0; tl_ring_free()
    fi
}

/* Sets `mine` to the slot + 1, if one is free. */
inline tl_ring_reserve() {
    step(); bits = ~used & (BIT(SLOTS) - 1);
    do
    :: bits != 0 ->
        step();
        if
        :: records[FIRST(bits)].state == FREE ->
            mine = FIRST(bits) + 1; bits = 0;
            records[mine - 1].state = WORD(MEMBER(me), WRITING);
            step(); used = used | BIT(mine - 1)
        :: else -> bits = bits & (bits - 1)
        fi
    :: else -> break
    od
}

inline make_ready() {
    record.sequence = last + 1;
    step(); record.state = WORD(last + 1, READY)
}

inline tl_ring_commit() {
    step(); record.sender = MEMBER(me);
    do
    :: step(); last = tail;
        step(); seen = CELL(last + 1);
        if
        :: NUMBER(seen) < last + 1 ->
#ifndef FAULT_READY_AFTER_RING
            make_ready();
#endif
            step();
            if
            :: CELL(last + 1) == seen -> CELL(last + 1) = WORD(last + 1, slot); break
            :: else
            fi
        :: NUMBER(seen) == last + 1 -> advance(tail, last)
        :: else -> assert(tail != last) /* unreached: no search sends enough to lap a producer */
        fi;
        seen = 0; last = 0
    od;
    note_sent(last + 1);
#ifdef FAULT_READY_AFTER_RING
    make_ready();
#endif
    seen = 0; slot = 0;
    announce_message();
    advance(tail, last);
    last = 0
}

/* This and the search below leave a message's state in `best`, if they find one. */
inline find_in_ring() {
    do
    :: step(); last = head;
        step(); seen = CELL(last + 1);
        if
        :: NUMBER(seen) < last + 1 -> break
        :: NUMBER(seen) == last + 1 ->
            step();
            if
            :: records[TAG(seen)].state == WORD(last + 1, READY) ->
                slot = TAG(seen); best = record.state; break
            :: else -> seen = 0; advance(head, last)
            fi
        :: NUMBER(seen) == last + 1 + CELLS -> seen = 0; advance(head, last)
        :: else -> assert(head != last) /* unreached: nor to lap a consumer twice */
        fi;
        seen = 0; last = 0
    od;
    seen = 0; last = 0
}

inline look_at(index) {
    step();
    if
    :: TAG(records[index].state) != RETURNED -> in_transit = true
#ifdef FAULT_RETURNS_TO_THE_BACK
    :: TAG(records[index].state) == RETURNED && best == 0 ->
#else
    :: TAG(records[index].state) == RETURNED &&
       (TAG(best) != RETURNED || NUMBER(records[index].state) < NUMBER(best)) ->
#endif
        best = records[index].state; slot = index
    :: else
    fi
}

/* A cache's tag is a slot + 1 here. It leaves the count + 1 in `version` if the cache is no use. */
inline read_cache(level, version) {
    step(); version = returns[level] + 1;
    step();
    if
    :: NUMBER(cache[level]) == version - 1 ->
        other = TAG(cache[level]);
        if
        :: other != 0 -> look_at(other - 1)
        :: else
        fi;
        version = (in_transit -> version : 0); in_transit = false; other = 0
    :: else
    fi
}

inline write_cache(level, version) {
    if
#ifdef FAULT_CACHES_IN_TRANSIT
    :: version != 0 ->
#else
    :: version != 0 && !in_transit ->
#endif
        step(); cache[level] = WORD(version - 1, (TAG(best) == RETURNED -> slot + 1 : 0))
    :: else
    fi;
    version = 0
}

inline search() {
    read_cache(ROOT, last);
#if LEVELS > 1
    if
    :: last != 0 -> read_cache(0, seen)
    :: else
    fi;
#endif
    if
#if LEVELS > 1
    :: seen != 0 -> step(); bits = returned & 1; step(); bits = bits | returned & 2 /* two words */
#else
    :: last != 0 -> step(); bits = returned
#endif
    :: else
    fi;
    do
    :: bits != 0 -> look_at(FIRST(bits)); bits = bits & (bits - 1)
    :: else -> break
    od;
#if LEVELS > 1
    write_cache(0, seen);
#endif
    write_cache(ROOT, last);
    in_transit = false
}

/* Sets `mine` to the slot + 1, if a message waits. */
inline tl_ring_pop() {
    do
    :: step(); count = returns[ROOT]; waiting_since[me] = waiting;
        find_in_ring();
        search();
        step();
        if
#ifndef FAULT_IGNORES_LATE_RETURN
        :: returns[ROOT] != count
#endif
        :: else ->
            count = 0;
            if
            :: best == 0 -> assert(waiting_since[me] == 0); break
            :: else ->
                assert(record.state != best || (ahead_of[NUMBER(best)] & OLDER_THAN(NUMBER(best))) == 0);
                step()
            fi;
            if
            :: record.state == best ->
                record.state = WORD(MEMBER(me), READING);
                note_taken(NUMBER(best));
                mine = slot + 1;
                break
            :: else
            fi
        fi;
        count = 0; slot = 0; best = 0
    od;
    if
    :: TAG(best) == READY -> advance(head, NUMBER(best) - 1)
    :: TAG(best) == RETURNED -> step(); returned = returned & ~BIT(slot)
    :: else
    fi;
    slot = 0; best = 0
}
