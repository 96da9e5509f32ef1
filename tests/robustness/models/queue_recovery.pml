/* The part of queue.pml that mirrors recovery.c. `seen` is the state of `slot`, and is zeroed once
 * nothing is left to do with it. */

inline tl_ring_complete_commit() {
    step(); last = CELL(NUMBER(seen));
#ifndef FAULT_DROPS_UNFINISHED_COMMIT
    if
    :: NUMBER(last) < NUMBER(seen) ->
        step();
        if
        :: CELL(NUMBER(seen)) == last ->
            CELL(NUMBER(seen)) = WORD(NUMBER(seen), slot);
            note_sent(NUMBER(seen));
            seen = 0; last = 0; slot = 0;
            announce_message()
        :: else -> last = CELL(NUMBER(seen))
        fi
    :: else
    fi;
#endif
    seen = (last == WORD(NUMBER(seen), slot) -> 0 : seen);
    last = 0
}

inline check_owner() {
    if
    :: TAG(seen) == READY ->
        step();
        if
        :: CELL(NUMBER(seen)) == WORD(NUMBER(seen), slot) -> seen = 0
        :: else -> step(); other = record.sender; step(); seen = (is_dead(other) -> seen : 0); other = 0
        fi;
        if
        :: seen != 0 -> tl_ring_complete_commit()
        :: else
        fi
    :: seen == FREE || TAG(seen) == RETURNED -> seen = 0
    :: else -> step(); seen = (is_dead(NUMBER(seen)) -> seen : 0)
    fi
}

inline recover_slot() {
    step(); seen = record.state;
    check_owner();
    if
    :: seen != 0 ->
        step();
        if
        :: record.state != seen -> seen = 0
        :: record.state == seen && (TAG(seen) == WRITING || TAG(seen) == READY) ->
            record.state = WORD(MEMBER(me), WRITING); seen = 0; fate = FINISH
        :: else ->
            record.state = WORD(MEMBER(me), RECOVERING); seen = 0; fate = REJECT;
#ifndef FAULT_RETURNS_FINISHED_MESSAGE
            step(); fate = (used & BIT(slot) -> REJECT : FINISH)
#endif
        fi
    :: else
    fi;
    let_go()
}

/* The slots that are in use, and then if `unused_too`, the others. */
inline recover_slots(unused_too) {
#ifndef FAULT_SWEEPS_ONLY_USED_SLOTS
    count = unused_too;
#endif
    step(); bits = used;
    do
    :: bits != 0 -> slot = FIRST(bits); bits = bits & (bits - 1); recover_slot()
    :: bits == 0 && count -> count = 0; step(); bits = ~used & (BIT(SLOTS) - 1)
    :: else -> break
    od
}

/* `last` says that the caller holds a message, and `count` that it has just marked one. */
inline tl_is_more_coming() {
    step(); bits = used;
    do
    :: bits != 0 && !is_coming ->
        slot = FIRST(bits); bits = bits & (bits - 1);
        step();
        if
        :: TAG(record.state) != READING -> is_coming = record.state != FREE
        :: record.state == WORD(MEMBER(me), READING) ->
            last = true;
#ifndef FAULT_HOLDERS_WAIT_FOR_HOLDERS
            step(); count = !record.has_seen_end; record.has_seen_end = true
#endif
        :: else ->
#ifndef FAULT_ENDS_WHILE_HELD
            others_hold = !AT_MOST_ONCE;
#endif
            step(); others_work = others_work || !AT_MOST_ONCE && !record.has_seen_end
        fi;
        slot = 0
    :: else -> break
    od;
    is_coming = is_coming || (last -> others_work : others_hold);
    bits = 0; last = 0; others_work = 0; others_hold = 0;
    if
    :: count -> count = 0; tl_ring_announce_end()
    :: else
    fi
}
