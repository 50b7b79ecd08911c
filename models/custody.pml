/*
 * One slot of an `onLost: wait` workload: lost answers, controller crashes and takeovers.
 * Claim: the slot never runs twice at once; with -DJOB, it never runs twice at all.
 *
 * A request, once sent, may arrive late, many times or never. An answer may arrive late or never.
 * Controller c holds epoch c + 1; controller 0 created the workload. Any of them may act at any time.
 * With -DSURVEY, a later owner may also ask about many workloads at once. That fences a host that has never seen this one,
 * though the host cannot show the claim to an earlier owner.
 * With -DFORGET, host 0 may die for good, and each controller learns of its `forget` in its own time.
 *
 * Each -DWITHOUT_name switch removes the rule of that name, which SPEC.md states and src/protocol/ implements.
 * `models/check` expects a counterexample for each.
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
#if defined(SURVEY) && !defined(WITHOUT_surveyFences)
#define FENCE(h) (surveyed[h] > epoch[h] -> surveyed[h] : epoch[h])
#else
#define FENCE(h) epoch[h]
#endif
#ifdef WITHOUT_mustName
#define mustName false
#else
#define mustName (on[h] & (accepted | RAN))
#endif
#define NEXT BIT(c * PER + made[c])

#ifdef WITHOUT_holdsCustody
#define holdsCustody true
#else
#define holdsCustody ((c == 0 || custody[c]) && !doubt[c])
#endif
#ifdef WITHOUT_blocksSlot
#define blocksSlot false
#else
#define blocksSlot open[c]
#endif
#if defined(JOB) && !defined(WITHOUT_forgottenRunner)
#define forgottenRunner (c > 0 && forgot[c])
#else
#define forgottenRunner false
#endif
#ifdef WITHOUT_refuseStaleEpoch
#define refuseStaleEpoch (epoch[HOST] == DEAD)
#else
#define refuseStaleEpoch (EPOCH_OF(d) < FENCE(HOST))
#endif
#ifdef WITHOUT_placeOnce
#define placeOnce true
#else
#define placeOnce !((accepted | ended) & BIT(d))
#endif

byte sent, accepted, started, ended;   /* sets of decisions */
byte on[H];                            /* the decisions addressed to each host */
byte epoch[H];
#ifdef SURVEY
byte surveyed[H];                      /* the highest epoch of a survey; no answer tells of it */
#endif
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
  :: d_step { holdsCustody && !blocksSlot && !forgottenRunner && !(forgot[c] && h == 0) &&
              !done[c] && made[c] < PER ->                                /* decide, store, send */
       open[c] = open[c] | NEXT; on[h] = on[h] | NEXT; sent = sent | NEXT; made[c]++ }
  :: d_step { (open[c] & on[h]) && c + 1 >= FENCE(h) ->                   /* unload arrives */
       epoch[h] = c + 1; finish((open[c] & on[h]));
#ifdef WITHOUT_spentTry
       open[c] = open[c] & ~on[h];
#endif
     }
  :: d_step { c + 1 >= epoch[h] ->                                        /* status arrives */
#ifndef WITHOUT_raiseEpoch
       epoch[h] = c + 1;
#endif
#ifdef FORGET
       claimed = claimed | BIT(c);
#endif
       answered[_pid] = true; saidEnded[_pid] = ended & on[h];
#ifdef WITHOUT_mustReport
       saidLive[_pid] = started & ~ended & on[h];
#else
       saidLive[_pid] = accepted & ~ended & on[h];
#endif
     }
#ifdef SURVEY
  :: d_step { c > 0 && c + 1 >= FENCE(h) && !answered[_pid] ->            /* a survey arrives */
       surveyed[h] = c + 1; answered[_pid] = !mustName;
#ifdef FORGET
       claimed = claimed | BIT(c);
#endif
     }
#endif
  :: d_step { answered[_pid] ->                                           /* its answer arrives */
#ifdef WITHOUT_absenceIsNoOutcome
       closed[c] = closed[c] | (open[c] & on[h] & ~saidLive[_pid]);
#endif
       open[c] = open[c] | saidLive[_pid];
       close(saidEnded[_pid]);
       heard[c] = heard[c] | BIT(h);
#ifdef WITHOUT_censusAsksEveryHost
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
#if defined(WITHOUT_censusAsksPeers)
       doubt[c] = ((open[c] & on[0]) -> HOSTS : 0);
#elif !defined(WITHOUT_forgetEndsCustody)
       doubt[c] = ((open[c] & on[0]) -> HOSTS | PEERS : 0);
#endif
#ifdef JOB
       done[c] = done[c] || (open[c] & on[0]);                            /* the try counts as Unknown */
#endif
       forgot[c] = true; heard[c] = heard[c] | BIT(0);
       closed[c] = closed[c] | on[0]; open[c] = open[c] & ~on[0];
       answered[_pid] = false; saidLive[_pid] = 0; saidEnded[_pid] = 0 }
#endif
#ifdef WITHOUT_trustOwnEpoch
  :: d_step { open[c] & on[h] & ended -> close((open[c] & on[h] & ended)) }
#else
  :: d_step { (open[c] & on[h] & ended) && c + 1 >= epoch[h] ->           /* the host's news arrives */
       close((open[c] & on[h] & ended)) }
#endif
#ifdef WITHOUT_storeBeforeSend
  :: d_step { open[c] -> open[c] = 0 }                                    /* a crash loses the decision */
#endif
#ifdef WITHOUT_silenceIsNoOutcome
  :: d_step { open[c] & on[h] -> closed[c] = closed[c] | (open[c] & on[h]); open[c] = open[c] & ~on[h] }   /* a time-out */
#endif
#ifdef WITHOUT_unloadLeavesTombstone
  :: d_step { (open[c] & on[h] & ~accepted) && c + 1 >= epoch[h] ->       /* "never started", and nothing stored */
       epoch[h] = c + 1; close((open[c] & on[h] & ~accepted)) }
#endif
  od
}

active [D] proctype decision() {
  byte d = _pid - C * H;
#define HOST ((on[0] & BIT(d)) -> 0 : 1)
end:
  do
  :: d_step { (sent & BIT(d)) && placeOnce && !refuseStaleEpoch ->         /* place arrives */
       epoch[HOST] = (EPOCH_OF(d) > epoch[HOST] -> EPOCH_OF(d) : epoch[HOST]);
       accepted = accepted | BIT(d); ended = ended & ~BIT(d) }
  :: d_step { accepted & ~started & ~ended & BIT(d) ->                    /* it starts */
       assert(!(started & ~ended) && !RAN); started = started | BIT(d) }
  :: d_step { accepted & ~ended & BIT(d) -> finish(BIT(d)) }              /* it exits, or fails to start */
  od
}
