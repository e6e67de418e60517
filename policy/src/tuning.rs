//! The tuning constants of the meter and the autoscaler, each with its reason.
//! `make bench-sensitivity` halves and doubles each.

// What is believed.

/// Readings closer together than this are one reading, polled twice.
pub(crate) const SAME_MOMENT_SECONDS: f64 = 0.15;
/// An engine's counters and gauges agree with each other, and with a gateway's, within this long.
pub(crate) const SETTLING_SECONDS: f64 = 3.0;
/// Across a longer gap between readings, the work cannot be placed in time.
pub(crate) const LONGEST_GAP_SECONDS: f64 = 10.0;
/// A value that is so many times what was expected is not taken as it is.
pub(crate) const OUTLIER_FACTOR: f64 = 4.0;
/// A difference of this share is noise: in the fit's errors, and between shadow fleets' records.
pub(crate) const NOISE: f64 = 0.01;
/// A mean of fewer samples than this is a guess.
pub(crate) const FEWEST_SAMPLES: f64 = 20.0;

// The cost of work.

/// "Lately", for prices and for the level of demand.
pub(crate) const RECENT_SECONDS: f64 = 60.0;
/// The price of a whole answer is a mean over this long, which outlasts most answers.
pub(crate) const ANSWER_MEMORY_SECONDS: f64 = 300.0;
/// When the answers that begin and that end differ by this share, an interval counts for half.
pub(crate) const IMBALANCE: f64 = 0.04;
/// What is learned of an engine fades over this long.
pub(crate) const ENGINE_MEMORY_SECONDS: f64 = 7200.0;
/// The fit's pull towards its first guess. It decides only what the data cannot.
pub(crate) const RIDGE: f64 = 1e-4;
/// The tokens of a step, for engines that do not say. Their defaults run from 2,048 to 16,384.
pub(crate) const USUAL_BATCH_TOKENS: f64 = 4096.0;
/// Where requests wait longer than this, there is no room, whatever the gauges say.
pub(crate) const FULL_AFTER_WAIT_SECONDS: f64 = 0.5;
/// A batch that grows by this share had room, and so has a KV cache with this share free.
pub(crate) const ROOM: f64 = 0.25;
/// Steps are planned this share under the time per output token, since batches vary.
pub(crate) const STEP_RESERVE: f64 = 0.2;

// Cold starts.

/// Until one has been measured.
pub(crate) const FIRST_COLD_START_SECONDS: f64 = 60.0;
/// This share of the recent ones may be slower than planned.
pub(crate) const SLOW_STARTS: f64 = 0.2;
/// A longer one was a wait for a node, which says nothing of the next.
pub(crate) const LONGEST_COLD_START_SECONDS: f64 = 900.0;

// The plan.

/// Each shadow fleet's margin makes it this share larger than the one before.
pub(crate) const MARGIN_STEP: f64 = 0.06;
/// The long hold, over the short one. It carries a fleet from one burst to the next.
pub(crate) const LONG_HOLD_FACTOR: f64 = 8.0;
/// How far a record reaches back at 99%. It is ten times as far at 99.9%.
pub(crate) const RECORD_SECONDS: f64 = 7200.0;
/// The highest demand is remembered for this long. A new Model is treated generously for as long.
pub(crate) const HISTORY_SECONDS: f64 = 43_200.0;
/// A new Model is ready for demand to double in this time.
pub(crate) const DOUBLING_SECONDS: f64 = 750.0;
/// A shadow fleet with no queue is still late by chance: for this share at full load, or its
/// square behind a gateway, falling as this power of the load.
pub(crate) const LATE_WHEN_FULL: f64 = 0.1;
pub(crate) const LOAD_EXPONENT: f64 = 8.0;
/// The plan must pass the middle between two sizes by this many times its square root, or noise
/// would flap them.
pub(crate) const DEAD_BAND: f64 = 0.12;

// Feedback.

/// At first, all the misses that the objective allows are worth this share of the demand.
pub(crate) const FIRST_PRICE: f64 = 0.12;
/// This share of the allowed misses is kept back for a bad day.
pub(crate) const MISS_RESERVE: f64 = 0.2;
/// So many seconds' allowance, missed in excess, multiplies the price by e.
pub(crate) const REPAY_SECONDS: f64 = 60_000.0;
/// The price stays within e to this power of the first.
pub(crate) const MOST_DEBT: f64 = 4.0;

// A backlog.

/// The rate of arrival, during a backlog and after it, is a mean over this long.
pub(crate) const RATE_SECONDS: f64 = 20.0;
/// The weight of the requests that it delays, against the cold starts of more replicas. It falls
/// with the price of a miss.
pub(crate) const CATCH_UP: f64 = 0.4;
