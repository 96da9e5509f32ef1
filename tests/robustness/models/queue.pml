/* The queue. It starts with BACKLOG messages. Each of PRODUCERS sends MESSAGES, and the first then
 * closes it. The other processes pop until it ends. At last a newcomer drains what is left. So many
 * times in all, someone DROPS a reserved slot, or WRITES to a message, or PUTS_BACK one, or REJECTS
 * one, or KEEPS one while it pops again. Consumers are alike, so with one death only one is mortal.
 *
 * It shows that no message is torn, lost, held twice, overtaken or delivered again unmarked, that no
 * slot is lost, that the end is not reported early, and that no one waits for ever. The bitmap of used
 * slots is one word here, sequence numbers do not wrap, and a process has one handle and thread.
 *
 * mirrors: src/shm/channel/ring.c tl_ring_reserve tl_ring_commit tl_ring_complete_commit
 * mirrors: src/shm/channel/ring.c tl_ring_pop find_in_ring take announce_message
 * mirrors: src/shm/channel/ring.c tl_ring_free tl_ring_return tl_ring_reject tl_ring_announce_end
 * mirrors: src/shm/channel/returns.c tl_note_return search search_children look_at
 * mirrors: src/shm/channel/recovery.c recover_slots recover_slot tl_is_more_coming
 * mirrors: src/shm/channel/message.c tl_begin_reading back_up put_back
 * mirrors: src/shm/channel/queue.c try_to_reserve reserve look_for_message close_queue
 * short: PROCESSES=3 PRODUCERS=1 SLOTS=1 MESSAGES=1 DEATHS=1
 * full: PROCESSES=3 PRODUCERS=2 SLOTS=1 MESSAGES=1 DEATHS=3 DROPS=1
 * full: PROCESSES=3 PRODUCERS=2 SLOTS=2 MESSAGES=1 DEATHS=2
 * full: PROCESSES=3 PRODUCERS=1 SLOTS=1 MESSAGES=0 BACKLOG=1 DEATHS=2 WRITES=1 REJECTS=1
 * full: PROCESSES=3 PRODUCERS=1 SLOTS=2 MESSAGES=0 BACKLOG=2 DEATHS=1 MORTALS=2 KEEPS=2
 * full: PROCESSES=3 PRODUCERS=1 SLOTS=2 MESSAGES=0 BACKLOG=2 DEATHS=0 PUTS_BACK=1
 * full: PROCESSES=3 PRODUCERS=1 SLOTS=1 MESSAGES=2 DEATHS=1 MORTALS=2 AT_MOST_ONCE=1 PUTS_BACK=1
 * full: PROCESSES=3 PRODUCERS=1 SLOTS=2 MESSAGES=2 DEATHS=1 MORTALS=2
 * full: PROCESSES=4 PRODUCERS=2 SLOTS=2 MESSAGES=1 DEATHS=0
 * full: PROCESSES=3 PRODUCERS=1 SLOTS=2 MESSAGES=0 BACKLOG=2 DEATHS=0 PUTS_BACK=2 KEEPS=1 LEVELS=2 CHOOSERS=2 CLOSED=1
 * full: PROCESSES=3 PRODUCERS=1 SLOTS=2 MESSAGES=0 BACKLOG=2 DEATHS=1 MORTALS=2 PUTS_BACK=2 LEVELS=2 CLOSED=1
 * full: PROCESSES=4 PRODUCERS=1 SLOTS=1 MESSAGES=0 BACKLOG=1 DEATHS=2 CLOSED=1
 * fault: ENDS_WHILE_HELD => finished
 * fault: READY_AFTER_RING => waiting_since
 * fault: FREES_BEFORE_CLEARING MESSAGES=2 DEATHS=0 => assertion
 * fault: RETURNS_FINISHED_MESSAGE => assertion
 * fault: SWEEPS_ONLY_USED_SLOTS => state
 * fault: CHECKS_CLOSED_ONCE PRODUCERS=2 SLOTS=2 DEATHS=0 => end_reported
 * fault: DROPS_UNFINISHED_COMMIT PRODUCERS=2 => assertion
 * fault: FORGETS_ATTEMPTS => attempts
 * fault: RETURNS_UNMARKED => was_popped
 * fault: NEVER_RESTORES WRITES=1 => contents_of
 * fault: RETURNS_TO_THE_BACK SLOTS=2 MESSAGES=0 BACKLOG=2 DEATHS=0 PUTS_BACK=1 => assertion
 * fault: IGNORES_LATE_RETURN SLOTS=2 MESSAGES=0 BACKLOG=2 DEATHS=0 PUTS_BACK=2 KEEPS=1 LEVELS=2 CHOOSERS=2 CLOSED=1 => ahead_of
 * fault: COUNTS_BEFORE_SETTING DEATHS=0 PUTS_BACK=1 => waiting_since
 * fault: CACHES_IN_TRANSIT DEATHS=0 PUTS_BACK=1 => waiting_since
 * fault: HOLDERS_WAIT_FOR_HOLDERS SLOTS=2 MESSAGES=2 DEATHS=0 KEEPS=2 => deadlock
 * fault: WAKES_ONE_WHEN_CLOSED PROCESSES=4 PRODUCERS=2 DEATHS=0 AT_MOST_ONCE=1 KEEPS=1 => deadlock
 */
#include "processes.pml"
#include "events.pml"

#ifndef LIMIT
#define LIMIT 2 /* of failures */
#endif
#ifndef LEVELS
#define LEVELS 1 /* of the tree of returned messages: 1 or 2 */
#endif
#ifndef AT_MOST_ONCE
#define AT_MOST_ONCE 0
#endif
#ifndef CLOSED
#define CLOSED 0 /* from the start, which leaves the producers nothing to do */
#endif
#ifndef BACKLOG
#define BACKLOG 0
#endif
#ifndef DROPS
#define DROPS 0
#endif
#ifndef WRITES
#define WRITES 0
#endif
#ifndef PUTS_BACK
#define PUTS_BACK 0
#endif
#ifndef REJECTS
#define REJECTS 0
#endif
#ifndef KEEPS
#define KEEPS 0
#endif
#ifndef CHOOSERS
#define CHOOSERS PROCESSES /* only the first so many put back or keep */
#endif
#define ROOT (LEVELS - 1)
#define CELLS SLOTS /* 1 or 2 */
#define SEQUENCES (BACKLOG + PRODUCERS * MESSAGES + 1)

/* A record's state. */
#define FREE 0
#define WRITING 1
#define READY 2
#define READING 3
#define RETURNED 4
#define RECOVERING 5
#define WORD(number, tag) ((number) * 8 + (tag))
#define NUMBER(word) ((word) / 8)
#define TAG(word) ((word) % 8)

/* What an owner does with a slot. */
#define FINISH 1
#define PUT_BACK 2
#define REJECT 3

#define TORN 255
#define FIRST(bits) (((bits) & 1) -> 0 : 1)
#define CELL(sequence) ring[(sequence) % CELLS]
#define PRODUCER_SET (BIT(PRODUCERS) - 1)
#define EVERYONE (BIT(PROCESSES) - 1)
#define have_all_gone(set) ((ended & (set)) == (set))

typedef Record {
    byte state, sequence, sender, attempts, failures, data, backup;
    bool saved, at_most_once, has_seen_end;
    bool was_popped /* only for the assertions */
}

Record records[SLOTS];
byte ring[CELLS], head, tail, used, returned, returns[LEVELS], cache[LEVELS];
bool closed = CLOSED;
Event filled, emptied;
byte drops, writes, put_backs, rejections, keeps;

/* Only for the assertions. The first six are sets of sequence numbers. */
byte sent, waiting, delivered, finished;
byte ahead_of[SEQUENCES];          /* those that have waited ever since it was sent or let go */
byte waiting_since[PROCESSES + 1]; /* those that have waited ever since a search began */
byte contents_of[SEQUENCES], holder_of[SEQUENCES];
bool end_reported;

/* The other models' form would take too many states here. Each process is one `atomic`, and calls
 * `step` before each access to shared memory. That blocks, so others can run, or it can die. */
chan turn = [0] of { bit };

inline may_die() {
    if
    :: me < MORTALS && deaths < DEATHS -> deaths++; goto leave
    :: true
    fi
}

inline step() {
    turn ? 0;
    may_die()
}

#define LOCALS byte slot, seen, last, bits, other, best, count, mine, kept, round, fate; \
               bool check, gone, was_closed, is_coming, others_hold, others_work, in_transit, ends

inline end_process() {
    unwatch(filled, me); unwatch(emptied, me); waiting_since[me] = 0;
    slot = 0; seen = 0; last = 0; bits = 0; other = 0; best = 0; count = 0; mine = 0; kept = 0;
    round = 0; check = 0; gone = 0; was_closed = 0; is_coming = 0; others_hold = 0; others_work = 0;
    in_transit = 0; ends = 0; fate = 0;
    ended = ended | BIT(me);
    timed_out = 0
}

#include "queue_ring.pml"
#include "queue_recovery.pml"

/* Sets `mine` to the slot + 1, or sets `ends`. */
inline try_to_reserve() {
    step();
    watch(emptied, me);
    ends = closed;
    do
    :: !ends ->
        tl_ring_reserve();
        if
        :: mine == 0 && check && DEATHS > 0 ->
            check = false;
            step(); gone = have_all_gone(EVERYONE & ~PRODUCER_SET);
            recover_slots(true)
        :: else -> ends = mine == 0 && gone; gone = false; break
        fi
    :: else -> break
    od
}

inline reserve() {
    do
    :: try_to_reserve();
        if
        :: mine != 0 || ends -> break
        :: else -> step(); sleep_on(emptied, me, check)
        fi
    od;
    unwatch(emptied, me);
    check = false;
#ifndef FAULT_CHECKS_CLOSED_ONCE
    step(); ends = ends || closed
#endif
}

inline send_backlog() {
    for (slot : 0 .. BACKLOG - 1) {
        tail++;
        record.data = TORN - tail; record.sequence = tail; record.state = WORD(tail, READY);
        CELL(tail) = WORD(tail, slot);
        used = used | BIT(slot);
        note_sent(tail)
    };
    slot = 0;
    returns[0] = LEVELS > 1; returns[ROOT] = LEVELS > 1 /* as after an earlier return */
}

active [PRODUCERS] proctype producer() {
    byte me = _pid;
    LOCALS;
    atomic {
        do
        :: round < MESSAGES && !ends ->
            reserve();
            round++;
            slot = (mine -> mine - 1 : 0);
            if
            :: mine == 0
            :: mine != 0 && (ends || drops < DROPS) -> drops = drops + !ends; mine = 0; tl_ring_free()
            :: mine != 0 && !ends ->
                mine = 0;
                record.data = TORN;
                may_die();
                record.data = me * MESSAGES + round;
                tl_ring_commit()
            fi
        :: else -> break
        od;
        round = 0; ends = false;
        if
        :: CLOSED
        :: !CLOSED && me == 0 -> step(); closed = true; step(); signal(filled); signal(emptied); step()
        :: else -> step()
        fi;
leave:  end_process()
    }
}

inline try_to_pop() {
    step();
    watch(filled, me);
    was_closed = closed;
    if
    :: check && DEATHS > 0 ->
        check = false; recover_slots(false); step(); gone = have_all_gone(PRODUCER_SET)
    :: else -> check = false
    fi;
    tl_ring_pop();
    if
    :: mine == 0 && (was_closed || gone) ->
        tl_is_more_coming();
        if
        :: !is_coming && !was_closed -> step(); is_coming = closed
        :: else
        fi;
        ends = !is_coming;
        assert(!ends || kept != 0 || AT_MOST_ONCE || finished == sent);
        end_reported = end_reported || ends
    :: else
    fi;
    is_coming = false; was_closed = false; gone = false
}

/* Sets `mine` to the slot + 1, or sets `ends`. */
inline pop() {
    if
    :: DEATHS > 0 -> check = true /* a sweep is due */
    :: true
    fi;
    do
    :: try_to_pop();
        if
        :: mine != 0 || ends -> break
        :: else -> step(); sleep_on(filled, me, check)
        fi
    od;
    unwatch(filled, me)
}

inline let_go_of(held) {
    slot = held - 1;
    holder_of[record.sequence] = 0;
    held = 0
}

/* If it drops the message, it zeroes `mine`. */
inline tl_begin_reading() {
    slot = mine - 1;
    may_die();
    if
    :: record.failures >= LIMIT -> assert(deaths + rejections >= LIMIT); mine = 0; fate = FINISH
    :: else ->
        record.at_most_once = AT_MOST_ONCE;
#ifndef FAULT_NEVER_RESTORES
        if
        :: record.saved -> record.data = TORN; may_die(); record.data = record.backup
        :: else
        fi;
#endif
#ifndef FAULT_FORGETS_ATTEMPTS
        record.attempts++;
#endif
        may_die();
        record.failures++;
        may_die();
        assert(record.data == contents_of[record.sequence]);
        assert((finished & BIT(record.sequence)) == 0);
        assert(holder_of[record.sequence] == 0 || is_dead(holder_of[record.sequence]));
        assert((delivered & BIT(record.sequence)) == 0 || record.attempts > 1);
        assert(record.failures <= (AT_MOST_ONCE -> 1 : LIMIT));
        delivered = delivered | BIT(record.sequence);
        holder_of[record.sequence] = MEMBER(me);
        slot = 0
    fi
}

inline back_up() {
    if
    :: !records[mine - 1].saved ->
        records[mine - 1].backup = records[mine - 1].data;
        may_die();
        records[mine - 1].saved = true
    :: else
    fi
}

inline use_message() {
    if
    :: kept != 0 -> other = mine; mine = kept; kept = other; other = 0 /* that one first */
    :: true
    fi;
    if
    :: writes < WRITES -> writes++; back_up(); records[mine - 1].data = TORN
    :: true
    fi;
    if
    :: let_go_of(mine); fate = FINISH
    :: put_backs < PUTS_BACK && me < CHOOSERS ->
        put_backs++; let_go_of(mine); record.failures--; fate = PUT_BACK
    :: rejections < REJECTS -> rejections++; let_go_of(mine); fate = REJECT
    :: keeps < KEEPS && me < CHOOSERS && kept == 0 -> keeps++; kept = mine; mine = 0
    fi
}

active [PROCESSES - PRODUCERS] proctype consumer() {
    byte me = _pid;
    LOCALS;
    atomic {
        do
        :: !ends ->
            if
            :: kept != 0 -> mine = kept; kept = 0
            :: pop();
                if
                :: mine != 0 -> tl_begin_reading()
                :: else
                fi
            fi;
            if
            :: mine != 0 -> use_message()
            :: ends && kept != 0 -> let_go_of(kept); fate = FINISH
            :: else
            fi;
            let_go()
        :: else -> break
        od;
leave:  end_process()
    }
}

active proctype newcomer() {
    byte me = PROCESSES;
    LOCALS;
    atomic {
        have_all_gone(EVERYONE);
        recover_slots(true);
        do
        :: tl_ring_pop();
            if
            :: mine == 0 -> break
            :: else -> let_go_of(mine); tl_ring_free()
            fi
        od;
leave:  assert(finished == sent);
        assert(used == 0 && returned == 0);
        assert(records[0].state == FREE && records[SLOTS - 1].state == FREE)
    }
}

active proctype scheduler() {
    byte slot;
    atomic { send_backlog() };
end:
    do
    :: turn ! 0
    od
}
