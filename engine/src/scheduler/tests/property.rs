//! Random arrivals, cancellations and steps, against a recount from what clients and the device
//! have seen.

use std::collections::{BTreeSet, HashMap};

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;

#[derive(Clone, Debug)]
enum Action {
    Arrive {
        family: u32,
        length: usize,
        choices: usize,
        output: usize,
        expected: usize,
    },
    Cancel {
        pick: usize,
        corrupted: bool,
    },
    /// Begins a step or ends the running one, so that the others happen during steps too.
    /// The sampled row that is `late`, if there is one, gets no token.
    Advance {
        late: usize,
    },
    Resume,
}

/// What a client knows of a sequence, kept apart from the scheduler's own books.
#[derive(Default)]
struct Known {
    tokens: Vec<u32>,
    prompt: usize,
    output: usize,
    expected: usize,
    /// The length at which its prefill ends.
    prefill_end: usize,
    /// Tokens scheduled or found in the cache.
    covered: usize,
    /// The positions whose KV a preemption took from it.
    lost: BTreeSet<usize>,
    running: bool,
    paused: bool,
    /// It ran when the cache was cleared, so others do not count on its prefill.
    distrusted: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Seen {
    preemptions: usize,
    recomputed: usize,
    found_again: usize,
    /// Moments at which a waiting sequence shared an uncached block with another.
    shared: usize,
    overtakes: usize,
}

struct World<'a> {
    scheduler: Scheduler,
    known: BTreeMap<SequenceId, Known>,
    /// In place of keys and values, each slot holds the whole prefix that it was made from.
    slots: HashMap<u32, Vec<u32>>,
    step: Option<Plan>,
    last_batch: usize,
    requests: u64,
    seen: &'a mut Seen,
}

/// The prefixes of `tokens` that end with a full block, short of the last token.
fn shareable(tokens: &[u32]) -> impl Iterator<Item = &[u32]> {
    (BLOCK_TOKENS..tokens.len()).step_by(BLOCK_TOKENS).map(|end| &tokens[..end])
}

impl World<'_> {
    fn apply(&mut self, action: &Action) {
        match *action {
            Action::Arrive { family, length, choices, output, expected } => {
                // A tree: all share one block, and half of the families the next.
                let token = |at| [at, family / 2, family][(at as usize / 18).min(2)];
                self.arrive((0..length as u32).map(token).collect(), choices, output, expected);
            }
            Action::Cancel { pick, corrupted } => {
                if corrupted {
                    self.scheduler.clear_cache();
                    self.known.values_mut().for_each(|known| known.distrusted = known.running);
                }
                if let Some(&id) = self.known.keys().nth(pick % self.known.len().max(1)) {
                    self.remove(id);
                }
            }
            Action::Advance { late } => match self.step.take() {
                Some(plan) => self.end_step(&plan, late),
                None => self.begin_step(),
            },
            Action::Resume => {
                for (&id, known) in &mut self.known {
                    self.scheduler.resume(id);
                    known.paused = false;
                }
            }
        }
        if self.known.is_empty() && self.step.is_none() {
            self.last_batch = 0;
        }
        assert_eq!(self.scheduler.gauges(), self.recount());
    }

    fn arrive(&mut self, tokens: Vec<u32>, choices: usize, output: usize, expected: usize) {
        self.requests += 1;
        let request = self.requests;
        let ids = (0..choices).map(|choice| SequenceId { request, choice });
        for id in ids.clone() {
            let (tokens, prompt) = (tokens.clone(), tokens.len());
            self.known.insert(id, Known { tokens, prompt, output, expected, ..Known::default() });
        }
        self.scheduler.add(ids, &Arc::new(tokens), expected);
    }

    fn remove(&mut self, id: SequenceId) {
        self.scheduler.remove(id);
        self.known.remove(&id);
    }

    fn begin_step(&mut self) {
        let mut plan = Plan::default();
        self.scheduler.plan(&mut plan);
        for id in &plan.preempted {
            let known = self.known.get_mut(id).unwrap();
            known.lost.extend(0..known.covered);
            (known.running, known.paused, known.distrusted) = (false, false, false);
            self.seen.preemptions += 1;
        }
        for (id, found) in &plan.admitted {
            let known = self.known.get_mut(id).unwrap();
            (known.running, known.covered, known.prefill_end) = (true, *found, known.tokens.len());
            self.seen.found_again += known.lost.range(..found).count();
        }
        assert!(plan.batch.token_ids.len() <= self.scheduler.budget.step_tokens);
        assert!(plan.batch.sequences.len() <= self.scheduler.budget.sequences);
        if plan.batch.token_ids.is_empty() {
            let excused = self.known.values().any(|known| known.paused) || self.known.is_empty();
            assert!(excused || self.scheduler.has_work(), "the queue is stuck");
            return;
        }
        self.seen.overtakes += usize::from(!plan.prefills.is_sorted_by_key(|chunk| chunk.id));
        self.last_batch = plan.batch.token_ids.len();
        self.run(&plan);
        self.step = Some(plan);
    }

    /// Stores the batch as a model would, then checks that each sequence reads its own past.
    fn run(&mut self, plan: &Plan) {
        let batch = &plan.batch;
        let decodes = |it: &Known| it.running && !it.paused && it.covered >= it.prefill_end;
        let decoding = self.known.iter().filter(|(_, known)| decodes(known)).map(|(&id, _)| id);
        let ids: Vec<_> = decoding.chain(plan.prefills.iter().map(|chunk| chunk.id)).collect();
        assert_eq!(ids.len(), batch.sequences.len());
        let mut recomputed = 0;
        for (id, span) in ids.iter().zip(&batch.sequences) {
            let known = self.known.get_mut(id).unwrap();
            let tokens = &known.tokens[known.covered..span.context];
            assert_eq!(batch.token_ids[span.rows.clone()], *tokens);
            for (row, position) in span.rows.clone().zip(known.covered..) {
                self.slots.insert(batch.slots[row], known.tokens[..=position].to_vec());
                recomputed += usize::from(known.lost.remove(&position));
            }
            known.covered = span.context;
        }
        assert_eq!(plan.prefills.iter().map(|chunk| chunk.recomputed).sum::<usize>(), recomputed);
        self.seen.recomputed += recomputed;
        for (id, span) in ids.iter().zip(&batch.sequences) {
            for position in 0..span.context {
                let block = batch.blocks_of(span)[position / BLOCK_TOKENS] as usize;
                let slot = (block * BLOCK_TOKENS + position % BLOCK_TOKENS) as u32;
                assert_eq!(self.slots[&slot], self.known[id].tokens[..=position]);
            }
        }
    }

    fn end_step(&mut self, plan: &Plan, late: usize) {
        for (row, &id) in plan.sampled.iter().enumerate() {
            let Some(known) = self.known.get_mut(&id) else { continue };
            if row == late {
                self.scheduler.pause(id);
                (known.paused, known.prefill_end) = (true, 0);
                known.covered -= 1;
                continue;
            }
            let token = (id.choice % 2) as u32;
            known.tokens.push(token);
            if known.tokens.len() == known.prompt + known.output {
                self.remove(id);
            } else {
                self.scheduler.append(id, token);
            }
        }
        self.scheduler.end_step(plan, QUICK);
    }

    /// What the waiting sequences would compute, one after another, from the cache as it is
    /// and what the running prefills will add to it.
    fn waiting_prefill(&mut self) -> usize {
        let last_slot = |block| ((block + 1) * BLOCK_TOKENS - 1) as u32;
        let cache = self.scheduler.pool.cached_blocks();
        let cached: BTreeSet<&[u32]> = cache.map(|id| &*self.slots[&last_slot(id)]).collect();
        let mut available = cached.clone();
        for known in self.known.values() {
            if known.running && known.covered < known.prefill_end && !known.distrusted {
                available.extend(shareable(&known.tokens));
            }
        }
        let mut tokens = 0;
        for known in self.known.values().filter(|known| !known.running) {
            let found = |among: &BTreeSet<_>| {
                shareable(&known.tokens).take_while(|prefix| among.contains(prefix)).count()
            };
            let shared = if self.scheduler.budget.prefix_caching { found(&available) } else { 0 };
            self.seen.shared += usize::from(shared > found(&cached));
            tokens += known.tokens.len() - shared * BLOCK_TOKENS;
            available.extend(shareable(&known.tokens));
        }
        tokens
    }

    fn recount(&mut self) -> Gauges {
        let waiting_prefill = self.waiting_prefill();
        let running = || self.known.values().filter(|known| known.running);
        let waiting = || self.known.values().filter(|known| !known.running);
        let started: usize = running().map(|it| it.prefill_end.saturating_sub(it.covered)).sum();
        let held: BTreeSet<_> = self.scheduler.running.values().flat_map(|s| &s.blocks).collect();
        Gauges {
            running: running().count(),
            waiting: waiting().count(),
            prefill_in_queue: started + waiting_prefill,
            decode_in_queue: waiting()
                .map(|known| known.expected.saturating_sub(known.tokens.len() - known.prompt))
                .sum(),
            tokens_in_batch: self.last_batch,
            kv_usage: held.len() as f64 / self.scheduler.budget.blocks as f64,
        }
    }
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let arrive = (0..4u32, 1..66usize, 1..4usize, 1..30usize, 1..30usize).prop_map(
        |(family, length, choices, output, expected)| Action::Arrive {
            family,
            length,
            choices,
            output,
            expected,
        },
    );
    let cancel = (any::<usize>(), prop::bool::weighted(0.2))
        .prop_map(|(pick, corrupted)| Action::Cancel { pick, corrupted });
    let advance = (0..20usize).prop_map(|late| Action::Advance { late });
    let action = prop_oneof![3 => arrive, 1 => cancel, 12 => advance, 1 => Just(Action::Resume)];
    prop::collection::vec(action, 0..70)
}

#[test]
fn gauges_and_evicted_tokens_equal_a_recount_and_nothing_leaks_whatever_happens() {
    let budgets = (6..70usize, 1..7usize, 6..14usize, prop::bool::weighted(0.8)).prop_map(
        |(step_tokens, sequences, blocks, prefix_caching)| Budget {
            idle_blocks: step_tokens % blocks,
            prefix_caching,
            attention_share: 0.1,
            ..budget(step_tokens, sequences, blocks)
        },
    );
    let config = ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let seen = std::cell::RefCell::new(Seen::default());
    let outcome = TestRunner::new(config).run(&(budgets, actions()), |(budget, actions)| {
        let mut world = World {
            scheduler: Scheduler::new(budget),
            known: BTreeMap::new(),
            slots: HashMap::new(),
            step: None,
            last_batch: 0,
            requests: 0,
            seen: &mut seen.borrow_mut(),
        };
        actions.iter().chain([&Action::Resume]).for_each(|action| world.apply(action));
        while !world.known.is_empty() || world.step.is_some() {
            world.apply(&Action::Advance { late: usize::MAX });
        }
        assert_eq!(world.scheduler.gauges(), Gauges::default());
        let free: Vec<_> = std::iter::from_fn(|| world.scheduler.pool.allocate()).collect();
        assert_eq!(free.len(), budget.blocks);
        assert_eq!(BTreeSet::from_iter(free).len(), budget.blocks);
        assert!(world.scheduler.pool.prefixes.is_empty());
        Ok(())
    });
    outcome.unwrap();
    let Seen { preemptions, recomputed, found_again, shared, overtakes } = *seen.borrow();
    let counts = [preemptions, recomputed, found_again, shared, overtakes];
    assert!(counts.iter().all(|&count| count > 50), "{:?}", seen.borrow());
}
