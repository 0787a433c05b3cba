/* The flow control of one RDMA connection, as lnd_rdma/wire/credits.hpp and data/ carry it out.
 *
 * Both sides start messages at will, for ever, and any step may be late by any amount. That covers
 * what only delays a step: a full send queue, two NOOPs awaiting their completions, a lazy portal.
 * A message takes a receive buffer the moment it is posted, which is the worst case.
 *
 *   DEPTH     the queue depth
 *   ASKED     the high-water mark asked for
 *   BATCH     how many used receive buffers are posted again together
 *   NO_...    removes a rule; give BROKEN too
 */
#ifndef ASKED
#define ASKED 0
#endif
#ifndef BATCH
#define BATCH 1
#endif

#if defined NO_LOWEST_MARK
#define MARK 1
#elif defined NO_HIGHEST_MARK
#define MARK ASKED
#elif ASKED >= DEPTH
#define MARK (DEPTH - 1)
#elif ASKED >= DEPTH / 2 && 3 * ASKED > DEPTH
#define MARK ASKED
#elif 3 * (DEPTH / 2) > DEPTH
#define MARK (DEPTH / 2)
#else
#define MARK (DEPTH / 3 + 1)
#endif

#ifdef NO_SPARE_BUFFERS
#define BUFFERS (2 * DEPTH + 2)
#else
#define BUFFERS (2 * DEPTH + 2 + BATCH - 1)
#endif

/* A REQUEST is a PUT_REQ or a GET_REQ; an ANSWER is a PUT_NAK or a GET_DONE. */
mtype = { IMMEDIATE, REQUEST, ANSWER, PUT_ACK, PUT_DONE, NOOP };

typedef Side {
  chan inbox = [BUFFERS] of { mtype, byte };  /* With the credits handed back. */
  byte used;        /* Buffers that have been read, and are not posted again yet. */
  byte send = DEPTH;
  byte reserved = DEPTH;
  byte owed;
  byte held;        /* IMMEDIATEs that are not placed yet. */
  byte undecided;   /* Requests. */
  byte answers;     /* Due, and their credits already released. */
  byte dones;       /* PUT_DONEs due. */
  byte lent;        /* These two serve to catch a peer that breaks the rules. */
  byte unanswered;
};
Side side[2];
hidden mtype kind;
hidden byte credits;

/* An assertion's text names what went wrong. */
hidden byte overrun, deadlock, false_alarm;

#define SELF side[me]
#define PEER side[1 - me]

#ifdef NO_SEND_CREDIT
#define may_start(me) true
#define spend_credit skip
#else
#define may_start(me) (side[me].send > 0)
#define spend_credit SELF.send--
#endif

#ifdef NO_RESERVED_CREDIT
#define may_request(me) may_start(me)
#define reserve skip
#else
#define may_request(me) (may_start(me) && side[me].reserved > 0)
#define reserve SELF.reserved--
#endif

#ifdef NO_OVERTAKING_ANSWER
#define may_answer(me) may_start(me)
#else
#define may_answer(me) true
#endif

#if defined NO_NOOP
#define must_noop(me) false
#elif defined NO_OVERTAKING_NOOP
#define must_noop(me) (side[me].owed >= MARK && may_start(me))
#else
#define must_noop(me) (side[me].owed >= MARK)
#endif

inline repost(me) {
  SELF.used = (SELF.used >= BATCH -> 0 : SELF.used)
}

inline post(me, what) {
#ifndef NO_REPOST_FIRST
  repost(me);
#endif
  overrun = len(PEER.inbox) + PEER.used >= BUFFERS;
  assert(!overrun);
  PEER.inbox!what, SELF.owed;
#ifndef BROKEN
  SELF.lent = SELF.lent - SELF.owed;
  SELF.unanswered = SELF.unanswered - (what == ANSWER || what == PUT_ACK);
#endif
  SELF.owed = 0
}

inline receive(me) {
  SELF.inbox?kind, credits;
#if BATCH > 1
  SELF.used++;
#endif
#ifndef NO_SEND_CREDIT
  SELF.send = SELF.send + credits;
#endif
#ifndef NO_RESERVED_CREDIT
  SELF.reserved = SELF.reserved + (kind == ANSWER || kind == PUT_ACK);
#endif
  SELF.held = SELF.held + (kind == IMMEDIATE);
  SELF.undecided = SELF.undecided + (kind == REQUEST);
  SELF.dones = SELF.dones + (kind == PUT_ACK);
#ifndef NO_CREDIT_KEPT_FOR_DONE
  SELF.owed = SELF.owed + (kind == PUT_DONE);
#endif
  /* With a rule removed these checks would fire first, and hide the harm that follows. */
#ifndef BROKEN
  SELF.lent = SELF.lent + (kind == IMMEDIATE || kind == REQUEST);
  SELF.unanswered = SELF.unanswered + (kind == REQUEST);
  false_alarm = SELF.send > DEPTH || SELF.reserved > DEPTH || SELF.lent > DEPTH ||
                SELF.unanswered > DEPTH;
  assert(!false_alarm);
#endif
}

inline accept_put(me) {
  SELF.undecided--;
#ifdef NO_CREDIT_KEPT_FOR_DONE
  SELF.owed++;
#endif
  post(me, PUT_ACK)
}

inline start_immediate(me) { spend_credit; post(me, IMMEDIATE) }
inline start_request(me) { spend_credit; reserve; post(me, REQUEST) }

/* What a side may do, but nobody can count on. The last is to treat a request as a GET_REQ, or as a
 * PUT_REQ that it refuses. */
#define choices(me) \
  :: d_step { may_start(me) -> start_immediate(me) } \
  :: d_step { may_request(me) -> start_request(me) } \
  :: d_step { side[me].undecided > 0 -> side[me].undecided--; side[me].owed++; side[me].answers++ }

/* What a side does by itself, sooner or later. */
#define duties(me) \
  :: d_step { len(side[me].inbox) > 0 -> receive(me) } \
  :: d_step { side[me].used >= BATCH -> repost(me) } \
  :: d_step { side[me].held > 0 -> side[me].held--; side[me].owed++ } \
  :: d_step { side[me].undecided > 0 && may_answer(me) -> accept_put(me) } \
  :: d_step { side[me].answers > 0 && may_answer(me) -> side[me].answers--; post(me, ANSWER) } \
  :: d_step { side[me].dones > 0 && may_answer(me) -> side[me].dones--; post(me, PUT_DONE) } \
  :: d_step { must_noop(me) -> post(me, NOOP) }

#define is_free(me) (may_request(me) && side[me].undecided + side[me].answers + side[me].dones == 0)

active proctype connection() {
  do
  choices(0)
  choices(1)
  :: atomic {
       skip;  /* Or the `else` would wait for the choices too. */
       if
       duties(0)
       duties(1)
       /* At rest, neither side may depend on the other one starting something. */
       :: else -> deadlock = !is_free(0) || !is_free(1); assert(!deadlock)
       fi
     }
  od
}
