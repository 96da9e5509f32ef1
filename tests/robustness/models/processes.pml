/* Processes that can be killed between any two steps, and their members. Every model includes this.
 *
 * Processes are numbered from 0. A mortal one wraps its body in an escape, which Promela tries
 * before every statement that is not inside an `atomic` or a `d_step`:
 *
 *     { body } unless { atomic { killed(me); zero the locals, to save states } }
 */
#ifndef DEATHS
#define DEATHS 1
#endif
#ifndef MORTALS
#define MORTALS PROCESSES /* only the first so many can be killed */
#endif
#if PROCESSES > 8
#error "a set of processes is one byte"
#endif

#define BIT(p) (1 << (p))

/* Member ids are never reused, and 0 is no one. */
#define MEMBER(p) ((p) + 1)
#define is_alive(p) ((ended & BIT(p)) == 0)
#define is_dead(id) ((id) != 0 && !is_alive((id) - 1)) /* tl_is_dead */

byte ended;    /* the processes that were killed, or that have destroyed their handles */
byte deaths;   /* how many were killed */
byte timed_out; /* see events.pml */

/* A kill is a rendezvous, so that no state has a process that is dead but has yet to escape. */
chan doom = [0] of { byte };
#define NO_ONE 255
#define killed(p) doom?eval(p); d_step { ended = ended | BIT(p); deaths++; timed_out = 0 }

/* Destroying a handle ends its member just as a kill does. Make it the body's last statement. */
inline end_member(p) {
    d_step { ended = ended | BIT(p); timed_out = 0 }
}

#define KILL(p) :: doom!(p < MORTALS && deaths < DEATHS -> p : NO_ONE)

/* It can also stop early, so that a deadlock is not hidden by a death that could still come. It never
 * ends, since then the others could, which only adds states. Start it last, so that `_pid` numbers
 * the others: `active proctype killer() { kill_at_random() }`. An `inline` would lose its label. */
#define kill_at_random()                                            \
end_killing:                                                        \
    do                                                              \
    KILL(0) KILL(1) KILL(2) KILL(3) KILL(4) KILL(5) KILL(6) KILL(7) \
    :: deaths < DEATHS -> break                                     \
    od;                                                             \
end_stopped:                                                        \
    false
