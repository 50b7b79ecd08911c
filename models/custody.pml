/*
 * One slot of an `onLost: wait` workload: lost answers, controller crashes and takeovers.
 * Claim: the slot never runs twice at once; with -DJOB, it never runs twice at all.
 *
 * A request, once sent, may arrive late, many times or never. An answer may arrive late or never.
 * Controller c holds epoch c + 1; controller 0 created the workload. Any of them may act at any time.
 * With -DFORGET, host 0 may die for good, and each controller learns of its `forget` in its own time.
 *
 * Each -D switch removes one rule of SPEC.md and must produce a counterexample:
 *   ABSENT_IS_SETTLED  a status with no trace of a decision settles it
 *   NO_INTENT          a decision is stored only after its answer fails to arrive
 *   NO_FENCE           status does not raise the host's epoch
 *   PARTIAL_CENSUS     a successor trusts the hosts that it can reach
 *   HIDDEN_IN_FLIGHT   an inventory lists only what has a process
 *   UNFENCED_PUSH      a deposed owner believes a host's news
 *   FORGET_IS_ENOUGH   forgetting a decision's host leaves custody as it was (with -DFORGET)
 *   CENSUS_SKIPS_PEERS the census after a forget asks only the slot's hosts (with -DFORGET)
 *   UNLOAD_IS_UNRUN    an answered unload gives a job its try back (with -DJOB)
 */
#ifndef C
#define C 2                       /* controllers */
#endif
#ifndef PER
#define PER 2                     /* decisions that each may make */
#endif
#define H 2                       /* hosts */
#define D (C * PER)
#define BIT(d) (1 << (d))
#define EPOCH_OF(d) ((d) / PER + 1)
#ifdef JOB
#define RAN started
#else
#define RAN 0
#endif
#define HOSTS 1
#define PEERS 2
#define DEAD 255                  /* the epoch of a host that takes nothing any more */

byte sent, accepted, started, ended;   /* sets of decisions */
byte on[H];                            /* the decisions addressed to each host */
byte epoch[H];
byte open[C], closed[C], heard[C], made[C];
bool custody[C], done[C], forgot[C];
byte claimed;                          /* the controllers that have used their epoch */
byte doubt[C];                         /* who must still answer after a forget: HOSTS, PEERS */
bool answered[C * H];
byte saidLive[C * H], saidEnded[C * H];

inline finish(decisions) {
  ended = ended | decisions;
  accepted = accepted & ~ended;
  started = (started & ~ended) | RAN
}

inline close(outcomes) {
  done[c] = done[c] || (outcomes & RAN);
  closed[c] = closed[c] | outcomes;
  open[c] = open[c] & ~closed[c]
}

active [C * H] proctype link() {
  byte c = _pid / H, h = _pid % H;
end:
  do
  :: d_step { (c == 0 || custody[c]) && !doubt[c] && !(forgot[c] && h == 0) &&
              !open[c] && !done[c] && made[c] < PER ->                    /* decide, store, send */
       open[c] = BIT(c * PER + made[c]); on[h] = on[h] | open[c]; sent = sent | open[c]; made[c]++ }
  :: d_step { (open[c] & on[h]) && c + 1 >= epoch[h] ->                   /* unload arrives */
       epoch[h] = c + 1; finish((open[c] & on[h]));
#ifdef UNLOAD_IS_UNRUN
       open[c] = open[c] & ~on[h];
#endif
     }
  :: d_step { c + 1 >= epoch[h] ->                                        /* status arrives */
#ifndef NO_FENCE
       epoch[h] = c + 1;
#endif
#ifdef FORGET
       claimed = claimed | BIT(c);
#endif
       answered[_pid] = true; saidEnded[_pid] = ended & on[h];
#ifdef HIDDEN_IN_FLIGHT
       saidLive[_pid] = started & ~ended & on[h];
#else
       saidLive[_pid] = accepted & ~ended & on[h];
#endif
     }
  :: d_step { answered[_pid] ->                                           /* its answer arrives */
#ifdef ABSENT_IS_SETTLED
       closed[c] = closed[c] | (open[c] & on[h] & ~saidLive[_pid]);
#endif
       open[c] = open[c] | saidLive[_pid];
       close(saidEnded[_pid]);
       heard[c] = heard[c] | BIT(h);
#ifdef PARTIAL_CENSUS
       custody[c] = true;
#else
       custody[c] = custody[c] || saidLive[_pid] || heard[c] == BIT(H) - 1;
#endif
       doubt[c] = doubt[c] & (h -> ~HOSTS : 255);
       answered[_pid] = false; saidLive[_pid] = 0; saidEnded[_pid] = 0 }
#ifdef FORGET
  :: d_step { h == 0 && claimed < BIT(c + 1) -> doubt[c] = doubt[c] & ~PEERS }   /* no peer has a higher epoch */
  :: d_step { _pid == 0 -> epoch[0] = DEAD; finish(on[0]) }
  :: d_step { h == 0 && epoch[0] == DEAD && !forgot[c] ->                 /* the forget arrives */
#if defined(CENSUS_SKIPS_PEERS)
       doubt[c] = ((open[c] & on[0]) -> HOSTS : 0);
#elif !defined(FORGET_IS_ENOUGH)
       doubt[c] = ((open[c] & on[0]) -> HOSTS | PEERS : 0);
#endif
       forgot[c] = true; heard[c] = heard[c] | BIT(0); close(on[0]);
       answered[_pid] = false; saidLive[_pid] = 0; saidEnded[_pid] = 0 }
#endif
#ifdef UNFENCED_PUSH
  :: d_step { open[c] & on[h] & ended -> close((open[c] & on[h] & ended)) }
#else
  :: d_step { (open[c] & on[h] & ended) && c + 1 >= epoch[h] ->           /* the host's news arrives */
       close((open[c] & on[h] & ended)) }
#endif
#ifdef NO_INTENT
  :: d_step { open[c] -> open[c] = 0 }                                    /* crash */
#endif
  od
}

active [D] proctype decision() {
  byte d = _pid - C * H;
#define HOST ((on[0] & BIT(d)) -> 0 : 1)
end:
  do
  :: d_step { (sent & ~accepted & ~ended & BIT(d)) && EPOCH_OF(d) >= epoch[HOST] ->   /* place arrives */
       epoch[HOST] = EPOCH_OF(d); accepted = accepted | BIT(d) }
  :: d_step { accepted & ~started & ~ended & BIT(d) ->                    /* it starts */
       assert(!(started & ~ended) && !RAN); started = started | BIT(d) }
  :: d_step { accepted & ~ended & BIT(d) -> finish(BIT(d)) }              /* it exits, or fails to start */
  od
}
