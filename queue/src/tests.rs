//! The pool against a clock that the test moves.

mod health;
mod order;
mod shares;
mod verdicts;

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const LATER: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(5);
const MAX_WAIT: Duration = Duration::from_mins(10);
const MOMENT: Duration = Duration::from_millis(1);

fn address(replica: u8) -> SocketAddr {
    ([10, 0, 0, replica], 8000).into()
}

fn endpoints(replicas: impl IntoIterator<Item = u8>, admits: bool) -> Vec<Endpoint> {
    let endpoint = |id| Endpoint { engine: address(id), sidecar: address(id), admits };
    replicas.into_iter().map(endpoint).collect()
}

fn tokens(tokens: u64) -> Demand {
    Demand { prefill_tokens: tokens - 1, decode_tokens: 1, sequences: 1, ..Demand::default() }
}

fn turn(key: u64, continued: bool) -> Demand {
    Demand { conversation: Some(Conversation { key, continued }), ..tokens(1000) }
}

fn counts(running: u32, waiting: u32) -> Reading {
    let (requests_running, requests_waiting) = (running.into(), waiting.into());
    Reading { requests_running, requests_waiting, ..Reading::default() }
}

struct Bench {
    pool: Pool,
    now: Instant,
}

impl Bench {
    fn with(replicas: u8, admits: bool) -> Self {
        let mut pool = Pool::default();
        pool.set_replicas(&endpoints(1..=replicas, admits));
        Self { pool, now: Instant::now() }
    }

    fn with_objective(replicas: u8, objective: Objective) -> Self {
        let mut bench = Self::with(replicas, true);
        bench.pool.set_objective(Some(objective));
        bench
    }

    fn hold(&mut self, requests: usize) -> Vec<Ticket> {
        (0..requests).map(|_| self.pool.join(tokens(100), self.now)).collect()
    }

    fn offers(&mut self) -> Vec<(Ticket, Offer)> {
        std::iter::from_fn(|| self.pool.dispatch(self.now)).collect()
    }

    /// Offers round after round, until time makes no more room.
    fn fill(&mut self) -> usize {
        let mut placed = self.offers().len();
        while let Some(chance) = self.pool.next_chance(self.now) {
            self.now = chance;
            placed += self.offers().len();
        }
        placed
    }

    fn start(&mut self, demand: Demand) -> (Ticket, SocketAddr) {
        self.pool.join(demand, self.now);
        let (ticket, offer) = self.pool.dispatch(self.now).unwrap();
        self.pool.began(ticket, self.now);
        (ticket, offer.engine)
    }

    fn serve(&mut self, demand: Demand) -> SocketAddr {
        let (ticket, engine) = self.start(demand);
        self.pool.leave(ticket, Ending::Cancelled, self.now);
        engine
    }
}

#[test]
fn requests_go_by_tokens_in_flight_and_not_by_their_number() {
    let mut bench = Bench::with(2, true);
    let (_, busy) = bench.start(tokens(5000));
    assert!((0..20).all(|_| bench.start(tokens(100)).1 != busy));
}

#[test]
fn a_refused_request_keeps_its_place_in_line() {
    let mut bench = Bench::with(1, true);
    let first = bench.hold(1)[0];
    bench.offers();
    bench.pool.put_back(first, Setback::Full, bench.now);
    bench.hold(5);
    assert_eq!(bench.offers(), []);
    bench.now = bench.pool.next_chance(bench.now).unwrap();
    assert_eq!(bench.offers().iter().map(|(ticket, _)| *ticket).collect::<Vec<_>>(), [first]);
}

#[test]
fn a_full_replica_is_asked_ever_less_often_but_at_once_when_a_request_ends() {
    let mut bench = Bench::with(1, true);
    let (running, _) = bench.start(tokens(100));
    let held = bench.hold(1)[0];
    let mut pauses = Vec::new();
    for _ in 0..6 {
        bench.now += LATER;
        bench.offers();
        bench.pool.put_back(held, Setback::Full, bench.now);
        pauses.push((bench.pool.next_chance(bench.now).unwrap() - bench.now).as_millis());
    }
    assert_eq!(pauses, [20, 40, 80, 160, 320, 320]);
    bench.pool.leave(running, Ending::Cancelled, bench.now);
    assert_eq!(bench.offers().len(), 1);
}

#[test]
fn an_engine_that_is_slow_to_refuse_is_given_the_time_to() {
    let mut bench = Bench::with(1, true);
    bench.hold(100);
    let offers = bench.offers();
    bench.now += Duration::from_millis(200);
    offers
        .into_iter()
        .for_each(|(ticket, _)| bench.pool.put_back(ticket, Setback::Full, bench.now));
    bench.now += LATER;
    assert_eq!(bench.offers().len(), 1);
    assert_eq!(bench.pool.next_chance(bench.now), Some(bench.now + Duration::from_millis(400)));
}

/// https://github.com/volcano-sh/kthena/issues/1019
#[test]
fn kthena_1019_a_held_backlog_does_not_swamp_the_first_replica() {
    let mut bench = Bench::with(0, true);
    bench.hold(5000);
    assert_eq!(bench.offers(), []);
    bench.pool.set_replicas(&endpoints([1], true));
    assert_eq!(bench.offers().len(), 8);
    bench.now = bench.pool.next_chance(bench.now).unwrap();
    assert_eq!(bench.offers().len(), 16);
}

#[test]
fn an_engine_is_allowed_two_steps_of_waiting_work_or_an_eighth_of_its_batch() {
    for (max_sequences, allowed) in [(1024.0, 1024), (64.0, 800), (4.0, 50)] {
        let mut bench = Bench::with(1, true);
        let (max_sequences, batch_token_budget) = (Some(max_sequences), Some(512.0));
        let reading = Reading { max_sequences, batch_token_budget, ..Reading::default() };
        bench.pool.observe(address(1), Some(&reading));
        bench.hold(1);
        assert_eq!(bench.offers()[0].1.max_queue_tokens, allowed);
    }
}

#[test]
fn a_conversation_stays_home_until_its_replica_is_overloaded_and_then_settles_anew() {
    let mut bench = Bench::with(4, true);
    let home = bench.serve(turn(7, false));
    assert!((0..3).all(|_| bench.start(turn(7, true)).1 == home));
    let (ticket, refuge) = bench.start(turn(7, true));
    assert_ne!(refuge, home);

    let placed: Vec<_> = bench.pool.placed.keys().copied().collect();
    assert!(placed.contains(&ticket));
    placed.into_iter().for_each(|ticket| bench.pool.leave(ticket, Ending::Cancelled, bench.now));
    assert_eq!(bench.serve(turn(7, true)), refuge);
}

#[test]
fn a_conversation_stays_home_when_the_fleet_grows() {
    let mut bench = Bench::with(1, true);
    (0..50).for_each(|key| assert_eq!(bench.serve(turn(key, false)), address(1)));
    bench.pool.set_replicas(&endpoints(1..=8, true));
    (0..50).for_each(|key| assert_eq!(bench.serve(turn(key, true)), address(1)));
}

#[test]
fn two_gateways_agree_on_a_home_and_spread_conversations_over_the_fleet() {
    let (mut one, mut other) = (Bench::with(4, true), Bench::with(4, true));
    let mut affinity = BTreeSet::new();
    for key in 0..50 {
        let home = one.serve(turn(key, false));
        assert_eq!(other.serve(turn(key, true)), home);
        affinity.insert(home);
    }
    assert_eq!(affinity.len(), 4);
}

#[test]
fn a_request_that_a_replica_failed_goes_to_another_however_busy() {
    let mut bench = Bench::with(2, true);
    let (_, busy) = bench.start(tokens(50_000));
    let (ticket, _) = bench.start(tokens(100));
    bench.pool.put_back(ticket, Setback::Errored, bench.now);
    assert_eq!(bench.offers()[0].1.engine, busy);
}

#[test]
fn another_engine_gets_double_while_it_keeps_up_and_then_just_above_its_running_count() {
    let mut bench = Bench::with(1, false);
    let tickets = bench.hold(100);
    assert_eq!(bench.fill(), 8);
    bench.pool.observe(address(1), Some(&counts(8, 0)));
    assert_eq!(bench.fill(), 8);
    bench.pool.observe(address(1), Some(&counts(10, 6)));
    tickets[..6].iter().for_each(|ticket| bench.pool.leave(*ticket, Ending::Cancelled, bench.now));
    assert_eq!(bench.fill(), 1);
}

#[test]
fn what_other_gateways_sent_to_another_engine_counts_against_its_cap() {
    let mut bench = Bench::with(1, false);
    bench.hold(100);
    assert_eq!(bench.fill(), 8);
    bench.pool.observe(address(1), Some(&counts(32, 2)));
    assert_eq!(bench.fill(), 2);
}

#[test]
fn each_answer_that_begins_opens_the_cap_of_an_idle_engine_before_any_reading() {
    let mut bench = Bench::with(1, false);
    let tickets = bench.hold(100);
    assert_eq!(bench.fill(), 8);
    tickets[..8].iter().for_each(|ticket| bench.pool.began(*ticket, bench.now));
    assert_eq!(bench.fill(), 8);
    tickets[8..16].iter().for_each(|ticket| bench.pool.began(*ticket, bench.now));
    assert_eq!(bench.fill(), 16);
}

#[test]
fn an_idle_engine_is_sent_as_many_as_one_has_run_if_they_fit_its_cache() {
    for (capacity, sent) in [(1e6, 90), (4000.0, 40)] {
        let mut bench = Bench::with(1, false);
        for running in [90, 0] {
            let reading = Reading { token_capacity: Some(capacity), ..counts(running, 0) };
            bench.pool.observe(address(1), Some(&reading));
        }
        bench.hold(200);
        assert_eq!(bench.fill(), sent);
    }
}

#[test]
fn embeddings_are_capped_at_two_steps_of_tokens_whatever_the_request_gauges_say() {
    for (running, waiting) in [(0, 0), (1, 500)] {
        let mut bench = Bench::with(1, false);
        let reading = Reading { batch_token_budget: Some(2000.0), ..counts(running, waiting) };
        bench.pool.observe(address(1), Some(&reading));
        let batch = Demand { prefill_tokens: 100, sequences: 10, ..Demand::default() };
        (0..100).for_each(|_| _ = bench.pool.join(batch, bench.now));
        assert_eq!(bench.fill(), 40);
    }
}

#[test]
fn the_choices_of_our_own_requests_are_not_taken_for_the_requests_of_others() {
    let mut bench = Bench::with(1, false);
    (0..50).for_each(|_| _ = bench.pool.join(Demand { sequences: 4, ..tokens(100) }, bench.now));
    assert_eq!(bench.fill(), 2);
    bench.pool.observe(address(1), Some(&counts(8, 0)));
    assert_eq!(bench.fill(), 2);
}

#[test]
fn a_request_counts_as_abandoned_if_it_leaves_before_its_answer_begins() {
    let mut bench = Bench::with(1, true);
    bench.serve(tokens(100));
    let held = bench.hold(3);
    bench.pool.leave(held[1], Ending::Cancelled, bench.now);
    bench.offers();
    bench.pool.leave(held[0], Ending::Cancelled, bench.now);
    let counters = bench.pool.load(MAX_WAIT, bench.now).unwrap().counters.unwrap();
    assert_eq!((counters.arrived.requests, counters.arrived.prefill_tokens), (4.0, 396.0));
    assert_eq!(counters.abandoned, Backlog::of(&tokens(100)).totals() * 2.0);
}

#[test]
fn a_silent_sidecar_does_not_throttle_its_engine_for_long() {
    let mut bench = Bench::with(1, false);
    bench.hold(1000);
    for _ in 0..11 {
        assert!(bench.fill() <= 8);
        assert_eq!(bench.pool.readings_wanted().len(), 1);
        assert_eq!(bench.pool.readings_wanted(), []);
        bench.pool.observe(address(1), None);
    }
    assert_eq!(bench.fill(), 248);
}

#[test]
fn sidecars_are_asked_only_under_traffic_and_those_of_our_engine_only_once() {
    let mut bench = Bench::with(1, true);
    assert_eq!(bench.pool.readings_wanted(), []);
    bench.hold(1);
    assert_eq!(bench.pool.readings_wanted().len(), 1);
    bench.pool.observe(address(1), Some(&counts(0, 0)));
    assert_eq!(bench.pool.readings_wanted(), []);
}

#[derive(Clone, Debug)]
enum Happening {
    Join(Demand),
    Begin(prop::sample::Index),
    PutBack(prop::sample::Index, Setback),
    Leave(prop::sample::Index),
    Fleet(BTreeSet<u8>),
    Observe(u8, u32, u32),
    Wait(u64),
}

fn happening() -> impl Strategy<Value = Happening> {
    let conversation = prop::option::of((0..4u64, any::<bool>()));
    let demand = (1..5000u64, 0..500u64, conversation, 0..3u64, prop::bool::weighted(0.2))
        .prop_map(|(prefill_tokens, decode_tokens, conversation, tenant, is_flex)| Demand {
            prefill_tokens,
            decode_tokens,
            sequences: 1,
            bytes: 4 * prefill_tokens,
            streamed: true,
            conversation: conversation.map(|(key, continued)| Conversation { key, continued }),
            tenant: Tenant::new(tenant),
            tier: if is_flex { Tier::Flex } else { Tier::Default },
            only_tokenizes: false,
        });
    let setback = prop::sample::select(vec![
        Setback::Full,
        Setback::Down,
        Setback::Errored,
        Setback::Declined,
    ]);
    prop_oneof![
        6 => demand.prop_map(Happening::Join),
        2 => any::<prop::sample::Index>().prop_map(Happening::Begin),
        3 => (any::<prop::sample::Index>(), setback).prop_map(|(i, s)| Happening::PutBack(i, s)),
        3 => any::<prop::sample::Index>().prop_map(Happening::Leave),
        1 => prop::collection::btree_set(1..5u8, 0..4).prop_map(Happening::Fleet),
        1 => (1..5u8, 0..20u32, 0..3u32).prop_map(|(id, r, w)| Happening::Observe(id, r, w)),
        2 => (0..200u64).prop_map(Happening::Wait),
    ]
}

fn assert_totals_match_a_recount(pool: &Pool) {
    let tokens: u64 = pool
        .waiting
        .iter()
        .flat_map(FairQueue::iter)
        .map(|(_, request)| request.demand.tokens())
        .sum();
    let in_line = pool.waiting[0].backlog() + pool.waiting[1].backlog();
    assert_eq!(
        (in_line.tokens(), in_line.requests),
        (tokens, pool.waiting.iter().flat_map(FairQueue::iter).count() as u64)
    );
    let engines: Vec<_> = pool.replicas.0.iter().map(Replica::address).collect();
    assert!(pool.placed.values().all(|(_, engine)| engines.contains(engine)));
    for (engine, replica) in engines.iter().zip(&pool.replicas.0) {
        let mut in_flight = replica::InFlight::default();
        for (entry, _) in pool.placed.values().filter(|(_, placed_on)| placed_on == engine) {
            in_flight.add(&entry.demand);
            if entry.began.is_some() {
                in_flight.begin(&entry.demand);
            }
        }
        assert_eq!(replica.in_flight, in_flight);
        assert!(!replica.is_drained());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..ProptestConfig::with_cases(128) })]

    #[test]
    fn whatever_happens_order_holds_totals_add_up_and_every_request_is_placed_in_the_end(
        happenings in prop::collection::vec(happening(), 0..200),
        admits: bool,
    ) {
        let mut bench = Bench::with(0, admits);
        let (mut alive, mut fleet) = (Vec::new(), Vec::new());
        for happening in happenings {
            let Bench { pool, now } = &mut bench;
            match happening {
                Happening::Join(demand) => alive.push(pool.join(demand, *now)),
                Happening::Fleet(ids) => {
                    fleet = endpoints(ids, admits);
                    pool.set_replicas(&fleet);
                }
                Happening::Observe(id, r, w) => pool.observe(address(id), Some(&counts(r, w))),
                Happening::Wait(milliseconds) => *now += Duration::from_millis(milliseconds),
                _ if alive.is_empty() => {}
                Happening::Begin(i) => pool.began(*i.get(&alive), *now),
                Happening::PutBack(i, setback) => pool.put_back(*i.get(&alive), setback, *now),
                Happening::Leave(i) => pool.leave(alive.remove(i.index(alive.len())), Ending::Cancelled, *now),
            }
            for (ticket, offer) in bench.offers() {
                prop_assert!(fleet.iter().any(|endpoint| endpoint.engine == offer.engine));
                let mut ahead = bench.pool.waiting.iter().flat_map(FairQueue::iter).map(|(other, _)| other);
                let should_go_first = |other: &Ticket| other.tier < ticket.tier
                    || (other.tier, other.tenant) == (ticket.tier, ticket.tenant) && *other < ticket;
                prop_assert!(!ahead.any(should_go_first));
            }
            let Bench { pool, now } = &bench;
            let room = pool.replicas.0.iter().any(|replica| replica.has_room(&pool.shape, &tokens(100), false, *now));
            prop_assert!(pool.waiting[0].backlog().requests == 0 || !room, "a request waits beside a free replica");
            prop_assert_eq!(pool.backlog().requests as usize + pool.placed.len(), alive.len());
            assert_totals_match_a_recount(pool);
        }

        bench.pool.set_replicas(&endpoints([1], admits));
        while !alive.is_empty() {
            bench.fill();
            bench.pool.observe(address(1), Some(&counts(0, 0)));
            bench.fill();
            prop_assert!(!bench.pool.placed.is_empty(), "the queue is stuck");
            let Bench { pool, now } = &mut bench;
            let ended: Vec<_> = alive.extract_if(.., |ticket| !pool.is_waiting(*ticket)).collect();
            ended.into_iter().for_each(|ticket| pool.leave(ticket, Ending::Cancelled, *now));
        }
        assert_totals_match_a_recount(&bench.pool);
        prop_assert!(bench.pool.waiting.iter().all(|tier| tier.tenants() == 0));
        let load = bench.pool.load(MAX_WAIT, bench.now).unwrap_or_default();
        prop_assert_eq!(HeldLoad { counters: None, flex: None, ..load }, HeldLoad::default());
    }
}
