/* The board. The first WRITERS processes each publish ROUNDS versions, may close it, and destroy
 * their handles. The last of them may join first. The others each read READS newer versions, and
 * may give up a wait. It has room for PINS readers and ACTIVE writers, so that with fewer a process
 * must take over from a dead one.
 *
 * It shows that a pinned version's tensors and metadata are those of one publication and never
 * change; that a forked child reads its parent's version or is told; that a writer always finds a
 * buffer; that nothing is published after closing; and that readers get an error exactly when there
 * is no newer version and the board is closed or its last publisher has died.
 *
 * mirrors: src/shm/channel/board.c join publish write_next claim_unused_buffer buffers_in_use
 * mirrors: src/shm/channel/board.c make_current close_board stop_publishing look_for_newer
 * mirrors: src/shm/channel/board.c have_publishers_died read_latest pin_current
 * mirrors: src/shm/channel/version.c tl_write_version tl_read_version
 * mirrors: src/shm/segment/table.c tl_count_members
 * mirrors: src/tensor/tensor.c tl_lease_is_lost
 * short: PROCESSES=3 WRITERS=2 PINS=1 ACTIVE=1 DEATHS=1 ROUNDS=1 READS=1
 * full: PROCESSES=3 WRITERS=2 PINS=1 ACTIVE=1 DEATHS=3 ROUNDS=2 READS=2
 * full: PROCESSES=3 WRITERS=2 PINS=1 ACTIVE=2 DEATHS=3 ROUNDS=1 READS=2
 * full: PROCESSES=3 WRITERS=2 PINS=1 ACTIVE=2 DEATHS=0 ROUNDS=2 READS=1
 * full: PROCESSES=3 WRITERS=1 PINS=2 ACTIVE=1 DEATHS=3 ROUNDS=3 READS=1
 * full: PROCESSES=3 WRITERS=1 PINS=1 ACTIVE=1 DEATHS=3 ROUNDS=3 READS=2
 * fault: PINS_ONCE ROUNDS=2 => expected
 * fault: TRUSTS_THE_HINT ACTIVE=2 ROUNDS=2 => expected
 * fault: KEEPS_THE_GENERATION ROUNDS=2 => expected
 * fault: PUBLISHES_AFTER_CLOSING ACTIVE=2 => last_version
 * fault: MISSES_A_JOIN ACTIVE=2 => publishing
 * fault: NEVER_PROBES => deadlock
 * fault: KEEPS_DEAD_OWNERS ROUNDS=2 => misses
 */
#include "processes.pml"
#include "events.pml"

#define BUFFERS (PINS + ACTIVE + 1)
#define NO_BUFFER 7
#define MAX_MISSES 4

/* `current` is one word. */
byte version = 1, buffer;
bool closed;
Event published;
byte publishers, joined; /* a set of processes, and the number of joins */
byte words[PINS + ACTIVE]; /* the owners of the pins, and then the active writers */
byte pin_buffer[PINS] = NO_BUFFER;
byte owner[BUFFERS], generation[BUFFERS];
byte metadata[BUFFERS], tensors[BUFFERS]; /* the stamp of the publication that wrote each */

/* Only for the assertions. */
byte stamp;        /* of the current version */
byte last_version; /* at closing */
byte publishing;   /* the publishers, but for those that have left or were outlived by one that has */

/* tl_claim_word. It leaves `word` at `count` if there is none. */
inline claim_word(first, count) {
    do
    :: atomic { word < count && words[first + word] == 0 -> words[first + word] = MEMBER(me); cleared = false };
        break
    :: atomic { word < count && words[first + word] != 0 -> word++ }
    :: atomic { word == count && cleared -> cleared = false }; break
    :: atomic { word == count && !cleared -> word = 0 };
        do
        :: atomic { word < count -> words[first + word] = (is_dead(words[first + word]) -> 0 : words[first + word]); word++ }
        :: atomic { word == count -> word = 0; cleared = true }; break
        od
    od
}

inline buffers_in_use() {
    used = BIT(buffer);
    do
    :: atomic { index < PINS ->
                used = used | (words[index] != 0 -> BIT(pin_buffer[index]) : 0); index++ }
    :: atomic { index == PINS -> index = 0 }; break
    od
}

inline claim_unused_buffer() {
    buffers_in_use();
    do
    :: atomic { mine < BUFFERS && ((used & BIT(mine)) != 0 || owner[mine] != 0) -> mine++ }
    :: atomic { mine < BUFFERS && (used & BIT(mine)) == 0 && owner[mine] == 0 ->
                owner[mine] = MEMBER(me) };
#ifndef FAULT_TRUSTS_THE_HINT
        buffers_in_use();
#endif
        if
        :: atomic { (used & BIT(mine)) == 0 -> used = 0; misses = 0 }; break
        :: atomic { (used & BIT(mine)) != 0 -> owner[mine] = 0; mine++ }
        fi
    :: atomic { mine == BUFFERS -> misses++; assert(misses < MAX_MISSES); mine = 0; used = 0 };
#ifndef FAULT_KEEPS_DEAD_OWNERS
        do
        :: atomic { index < BUFFERS ->
                    owner[index] = (is_dead(owner[index]) -> 0 : owner[index]); index++ }
        :: atomic { index == BUFFERS -> index = 0 }; break
        od;
#endif
        buffers_in_use()
    od
}

#define MY_STAMP (me * ROUNDS + round)

inline write_next() {
    claim_unused_buffer();
#ifndef FAULT_KEEPS_THE_GENERATION
    generation[mine]++;
#endif
    metadata[mine] = MY_STAMP;
    tensors[mine] = MY_STAMP;
    atomic {
        if
#ifndef FAULT_PUBLISHES_AFTER_CLOSING
        :: closed
#endif
        :: else -> version++; buffer = mine; stamp = MY_STAMP
        fi;
        assert(!closed || version == last_version)
    };
    atomic { owner[mine] = 0; mine = 0 }
}

inline join() {
    if
    :: atomic { (publishers & BIT(me)) == 0 -> publishers = publishers | BIT(me) };
        atomic { joined++; publishing = publishing | BIT(me) };
        publishers = publishers & ~ended
    :: else
    fi
}

inline publish() {
    claim_word(PINS, ACTIVE);
    if
    :: word < ACTIVE ->
        join();
        write_next();
        atomic { words[PINS + word] = 0; word = 0 };
        signal(published)
    :: atomic { word == ACTIVE -> word = 0 }
    fi
}

inline leave() {
    publishing = publishing & ~(ended | BIT(me));
    publishers = publishers & ~BIT(me)
}

inline stop_publishing() {
    if
    :: (publishers & BIT(me)) == 0
    :: (publishers & ~ended) == BIT(me) -> publishers = publishers & ~ended; atomic { leave() }
    :: else ->
        atomic { leave() };
        if
        :: (publishers & ~ended) == 0 ->
            atomic { publishers = publishers & ~ended; publishing = publishing & ~ended }
        :: else
        fi
    fi
}

active [WRITERS] proctype writer() {
    byte me = _pid, round, word, mine, used, index, misses;
    bool cleared;
    {
        if
        :: me == WRITERS - 1 -> join()
        :: true
        fi;
        do
        :: atomic { round < ROUNDS && !closed -> round++ }; publish()
        :: atomic { round == ROUNDS || closed -> round = 0 }; break
        od;
        if
        :: atomic { me == 0 -> last_version = version; closed = true }; signal(published)
        :: true
        fi;
        stop_publishing();
        end_member(me)
    } unless {
        atomic {
            killed(me);
            round = 0; word = 0; mine = 0; used = 0; index = 0; misses = 0; cleared = 0
        }
    }
}

inline have_publishers_died() {
    joins = joined;
    do
    :: atomic { index < WRITERS && (publishers & ~ended & BIT(index)) != 0 ->
                have_died = false; index = 0; joins = 0 };
        break
    :: atomic { index < WRITERS && (publishers & ~ended & BIT(index)) == 0 ->
                have_died = have_died || (publishers & BIT(index)) != 0; index++ }
    :: atomic {
        index == WRITERS ->
#ifndef FAULT_MISSES_A_JOIN
        have_died = have_died && joins == joined;
#endif
        assert(!have_died || (deaths > 0 && (publishing & ~ended) == 0));
        index = 0;
        joins = 0
    };
        break
    od
}

/* After the pin is released, the rest is what a child that inherited the version does. */
inline read_pinned() {
    do
    :: atomic { after = version; mine = buffer; expected = stamp };
        pin_buffer[word] = mine;
        if
#ifdef FAULT_PINS_ONCE
        :: break
#endif
        :: version == after -> break
        :: version != after
        fi
    od;
    lease = generation[mine];
    assert(metadata[mine] == expected);
    assert(tensors[mine] == expected);
    atomic { words[word] = 0; pin_buffer[word] = NO_BUFFER; word = 0 };
    inherited = tensors[mine];
    atomic {
        assert(generation[mine] != lease || inherited == expected);
        lease = 0; inherited = 0; expected = 0; mine = 0
    }
}

/* Waiting for ever is right while a version may still come. */
#define IS_RIGHT_TO_WAIT (version <= after && !closed && (publishing & ended) == 0)

inline end_wait() {
    timed_out = timed_out & ~BIT(me); /* the next wait has a timer of its own */
    unwatch(published, me);
    have_died = false;
    check = false;
    round++
}

active [PROCESSES - WRITERS] proctype reader() {
    byte me = _pid, round, after, word, mine, index, joins, expected, lease, inherited;
    bool check, have_died, cleared;
    {
        atomic { after = 1 };
        do
        :: round < READS ->
            watch(published, me);
#ifndef FAULT_NEVER_PROBES
            if
            :: check -> have_publishers_died()
            :: else
            fi;
#endif
            if
            :: atomic { version > after -> end_wait() };
                claim_word(0, PINS);
                if
                :: word < PINS -> read_pinned()
                :: else -> word = 0
                fi
            :: atomic { version <= after -> end_wait() } /* closed, died, or gives up */
            :: version <= after && !closed && !have_died ->
                { sleep_on(published, me, check) } unless {
                    timeout && IS_RIGHT_TO_WAIT -> atomic { end_wait() }
                }
            fi
        :: else -> break
        od;
        end_member(me)
    } unless {
        atomic {
            killed(me);
            unwatch(published, me);
            round = 0; after = 0; word = 0; mine = 0; index = 0; joins = 0; expected = 0;
            lease = 0; inherited = 0; check = 0; have_died = 0; cleared = 0
        }
    }
}

active proctype killer() { kill_at_random() }
