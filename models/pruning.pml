/*
 * The pruning of one job that has run: peers that lag, restart, join or keep everything, and messages that come late.
 * Claims: once a node may remove the job, no member holds it open again and no host starts it again; and a `restart`
 * that a member has accepted is never pruned away. A deleted workload is the case in which the asker is closed from
 * the start.
 *
 * Node 0 asks. Node 1 is another peer, node 2 a peer that either may admit at any time, and node 3 the job's host.
 * A message may arrive late, many times or never, until its ticket ends. No step reads a wall clock.
 *
 * Each -DWITHOUT_name switch removes the rule of that name, which SPEC.md states and src/protocol/ implements.
 * `models/check` expects a counterexample for each.
 */
#define N 4
#define JOINER 2
#define HOST 3
#define BIT(n) (1 << (n))
#define ALL (BIT(N) - 1)
#define NONE 0
#define OPEN 1
#define CLOSED 2
#define RESTARTED 3                /* open, in a later generation */
#define isMember(n) (knows & BIT(n) || n != JOINER)
#define linked(a, b) (a != b && (a != JOINER || knows & BIT(b)) && (b != JOINER || knows & BIT(a)))

#ifdef WITHOUT_mayClose
#define mayClose true
#else
#define mayClose (holds[n] != RESTARTED)
#endif
#ifdef WITHOUT_withholdClosed
#define passesOn (holds[n] == OPEN || holds[n] == CLOSED)
#else
#define passesOn (holds[n] == OPEN)
#endif
#ifdef WITHOUT_refuseLate
#define refuseLate false
#else
#define refuseLate (marked & BIT(n))
#endif
#ifdef WITHOUT_belowHorizon
#define belowHorizon false
#else
#define belowHorizon (horizon & BIT(n))
#endif
#ifdef WITHOUT_sameMembers
#define sameMembers true
#else
#define sameMembers (n >= JOINER || !(knows & BIT(n)) == !(asked & BIT(JOINER)))
#endif
#ifdef WITHOUT_agreedThroughout
#define agreedThroughout true
#else
#define agreedThroughout (unbroken & BIT(n))
#endif
#ifdef WITHOUT_mustAgree
#define mustAgree (BIT(0) | BIT(HOST))
#else
#define mustAgree (knows & BIT(0) -> ALL : ALL & ~BIT(JOINER))
#endif

byte holds[N];                     /* for the host, CLOSED is the decision's row */
byte knows;                        /* the nodes that know of the joiner, itself included */
byte marked, horizon;              /* who remembers the job, in memory; whose stored horizon covers it */
byte early, late;                  /* to whom it is on its way, sent before or since that node was last asked */
byte asked, agreed, confirmed, unbroken;
bool prunable;

inline take() {
  if
  :: holds[n] == NONE -> assert(!prunable); holds[n] = (n == HOST -> CLOSED : OPEN)
  :: else
  fi
}

inline answer() {
  holds[n] = (holds[n] == NONE -> NONE : CLOSED);
  marked = marked | BIT(n); horizon = horizon | (BIT(n) & ~BIT(HOST));
  early = early | (late & BIT(n)); late = late & ~BIT(n)
}

inline send(to) {
  late = late | BIT(to); early = early & ~BIT(to)                  /* the later message outlasts the earlier */
}

inline forgetMark() {
  marked = marked & ~BIT(n); unbroken = unbroken & ~BIT(n); early = early & ~BIT(n)
}

proctype node(byte n) {
end:
  do
  :: d_step { n != HOST && passesOn && linked(n, 0) -> send(0) }                       /* offer, or answer a pull */
  :: d_step { n != HOST && passesOn && linked(n, 1) -> send(1) }
  :: d_step { n != HOST && passesOn && linked(n, JOINER) -> send(JOINER) }
  :: d_step { n != HOST && passesOn && linked(n, HOST) -> send(HOST) }                 /* place */
  :: d_step { (early | late) & BIT(n) && !refuseLate -> take() }                       /* it arrives */
  :: d_step { n != HOST && isMember(n) && !belowHorizon -> take() }                    /* a token hands it in again */
  :: d_step { n == 1 && holds[n] == OPEN -> holds[n] = RESTARTED }                     /* a user restarts it */
  :: d_step { n < JOINER && !knows ->                                                  /* admit the joiner */
       knows = BIT(n) | BIT(JOINER) | BIT(HOST); horizon = horizon | (horizon & BIT(n) -> BIT(JOINER) : 0) }
  :: d_step { knows -> knows = knows | BIT(n) }
  :: d_step { forgetMark() }                                                           /* a ticket's life passes */
  :: d_step { forgetMark(); late = late & ~BIT(n) }                                    /* the daemon restarts */
  :: d_step { asked & ~agreed & BIT(n) && mayClose ->                                  /* close */
       assert(holds[n] != RESTARTED); answer(); agreed = agreed | BIT(n); unbroken = unbroken | BIT(n) }
  :: d_step { asked & ~confirmed & BIT(n) && agreed == asked && mayClose && sameMembers && agreedThroughout ->   /* confirm */
       answer(); confirmed = confirmed | BIT(n); unbroken = unbroken & ~BIT(n) }
  :: d_step { prunable && holds[n] == CLOSED ->                                        /* remove, by its own setting */
       holds[n] = NONE; answer() }
  od
}

init {
  atomic {
    holds[0] = OPEN; holds[HOST] = CLOSED; late = BIT(HOST);
    run node(0); run node(1); run node(JOINER); run node(HOST)
  }
end:
  do
  :: d_step { !prunable -> asked = mustAgree; agreed = 0; confirmed = 0; unbroken = 0 }
  :: d_step { asked && confirmed == asked ->
       assert(holds[0] % 2 == 0 && holds[1] % 2 == 0 && holds[JOINER] % 2 == 0);      /* nobody holds it open */
       prunable = true; asked = 0; agreed = 0; confirmed = 0; unbroken = 0 }
  od
}
