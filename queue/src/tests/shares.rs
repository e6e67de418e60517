//! Fair shares among tenants, and flex last.

use super::*;

fn of(tenant: u64, demand: Demand) -> Demand {
    Demand { tenant: Tenant::new(tenant), ..demand }
}

fn flex(demand: Demand) -> Demand {
    Demand { tier: Tier::Flex, ..demand }
}

impl Bench {
    fn join_many(&mut self, requests: usize, demand: Demand) -> Vec<Ticket> {
        (0..requests).map(|_| self.pool.join(demand, self.now)).collect()
    }

    /// Serves requests one at a time, and gives the tenant of each.
    fn serve_next(&mut self, requests: usize, output_tokens: fn(Ticket) -> u64) -> Vec<u64> {
        let serve = |_| {
            let (ticket, _) = self.pool.dispatch(self.now).unwrap();
            self.pool.began(ticket, self.now);
            let output_tokens = Some(output_tokens(ticket));
            self.pool.leave(ticket, Ending::Served { output_tokens }, self.now);
            ticket.tenant
        };
        (0..requests).map(serve).collect()
    }
}

fn count(tenants: &[u64], tenant: u64) -> f64 {
    tenants.iter().filter(|served| **served == tenant).count() as f64
}

#[test]
fn a_light_tenant_goes_within_two_turns_of_a_heavy_ones_backlog() {
    let mut bench = Bench::with(1, true);
    bench.join_many(600, of(1, tokens(100)));
    bench.serve_next(50, |_| 1);
    bench.join_many(1, of(2, tokens(100)));
    assert!(bench.serve_next(3, |_| 1).contains(&2));
}

#[test]
fn a_newcomer_does_not_start_behind_offers_that_are_then_refused() {
    let mut bench = Bench::with(1, true);
    let heavy = bench.join_many(600, of(1, tokens(100)));
    assert_eq!(bench.fill(), 600);
    bench.pool.began(heavy[599], bench.now);
    bench.join_many(1, of(2, tokens(100)));
    heavy[..599].iter().for_each(|ticket| bench.pool.put_back(*ticket, Setback::Full, bench.now));
    bench.now += LATER;
    assert!(bench.serve_next(3, |_| 1).contains(&2));
}

#[test]
fn tenants_get_tokens_and_not_requests_in_the_ratio_of_their_weights() {
    let mut bench = Bench::with(1, true);
    bench.join_many(1000, Demand { tenant: Tenant { id: 1, weight: 3.0 }, ..tokens(500) });
    bench.join_many(1000, of(2, tokens(100)));
    let served = bench.serve_next(800, |_| 1);
    let ratio = 500.0 * count(&served, 1) / (100.0 * count(&served, 2));
    assert!((ratio - 3.0).abs() < 0.03, "{ratio}");
}

#[test]
fn a_tenant_pays_for_the_answers_that_it_got_and_not_for_those_expected() {
    let mut bench = Bench::with(1, true);
    bench.join_many(500, of(1, tokens(100)));
    bench.join_many(500, of(2, tokens(100)));
    let served = bench.serve_next(500, |ticket| if ticket.tenant == 1 { 301 } else { 1 });
    assert!((count(&served, 1) - 100.0).abs() <= 1.0, "{}", count(&served, 1));
}

#[test]
fn idleness_earns_no_credit() {
    let mut bench = Bench::with(1, true);
    // A request that still runs keeps the idle tenant known.
    bench.start(of(2, tokens(100)));
    bench.join_many(600, of(1, tokens(100)));
    bench.serve_next(300, |_| 1);
    bench.join_many(300, of(2, tokens(100)));
    assert!((count(&bench.serve_next(100, |_| 1), 1) - 50.0).abs() <= 1.0);
}

#[test]
fn a_stream_of_newcomers_does_not_starve_a_tenant_that_waits() {
    let mut bench = Bench::with(1, true);
    bench.join_many(100, of(1, tokens(100)));
    let mut served = Vec::new();
    for newcomer in 2..102 {
        bench.join_many(1, of(newcomer, tokens(100)));
        served.extend(bench.serve_next(1, |_| 1));
    }
    assert!(count(&served, 1) >= 10.0, "{served:?}");
}

#[test]
fn the_request_to_refuse_is_the_newest_of_the_tenant_that_holds_most() {
    let mut bench = Bench::with(0, true);
    let wordy = bench.join_many(3, of(1, tokens(1000)));
    let bulky = bench.join_many(9, of(2, Demand { bytes: 1 << 20, ..tokens(10) }));
    (3..50).for_each(|light| _ = bench.join_many(1, of(light, tokens(100))));
    assert_eq!(bench.pool.first_to_refuse(Resource::Tokens), wordy.last().copied());
    assert_eq!(bench.pool.first_to_refuse(Resource::Bytes), bulky.last().copied());
    let patient = bench.join_many(4, flex(tokens(1000)));
    assert_eq!(bench.pool.first_to_refuse(Resource::Tokens), patient.last().copied());
}

#[test]
fn flex_goes_last_and_only_for_room_that_is_free_at_once() {
    let mut bench = Bench::with(1, true);
    let patient = bench.join_many(1, flex(tokens(100)));
    let others = bench.hold(2);
    bench.pool.observe(address(1), Some(&counts(0, 0)));
    let offers = bench.offers().into_iter().map(|(ticket, it)| (ticket, it.max_queue_tokens > 0));
    assert_eq!(Vec::from_iter(offers), [(others[0], true), (others[1], true), (patient[0], false)]);
}

#[test]
fn flex_leaves_a_reserve_of_sequences_and_of_kv_cache() {
    let by_sequences = Reading { max_sequences: Some(16.0), ..Reading::default() };
    let by_cache =
        Reading { token_capacity: Some(10_400.0), kv_cache_usage: Some(0.0), ..Reading::default() };
    for (reading, most) in [(by_sequences, 12), (by_cache, 10)] {
        for admits in [true, false] {
            let mut bench = Bench::with(1, admits);
            bench.join_many(100, flex(tokens(1000)));
            let mut running = 0;
            for _ in 0..50 {
                let reading = Reading { requests_running: running.into(), ..reading };
                bench.pool.observe(address(1), Some(&reading));
                for (ticket, _) in bench.offers() {
                    bench.pool.began(ticket, bench.now);
                    running += 1;
                }
                bench.now += LATER;
            }
            assert_eq!(running, most);
            assert_eq!(bench.start(tokens(100)).0.tier, Tier::Default);
        }
    }
}

#[test]
fn a_flex_batch_waits_until_it_fits_or_is_the_only_flex_work() {
    let mut bench = Bench::with(1, true);
    let (first, _) = bench.start(flex(tokens(100)));
    bench.pool.observe(address(1), Some(&Reading { max_sequences: Some(16.0), ..counts(1, 0) }));
    bench.join_many(1, flex(Demand { sequences: 14, ..tokens(100) }));
    assert_eq!(bench.fill(), 0);
    bench.pool.leave(first, Ending::Cancelled, bench.now);
    assert_eq!(bench.fill(), 1);
}

#[test]
fn a_refusal_of_flex_does_not_delay_the_others() {
    let mut bench = Bench::with(1, true);
    let patient = bench.join_many(1, flex(tokens(100)))[0];
    assert_eq!(bench.offers().len(), 1);
    bench.pool.put_back(patient, Setback::Full, bench.now);
    bench.hold(4);
    assert_eq!(bench.offers().len(), 4);
}

#[test]
fn flex_is_reported_apart_and_never_misses_the_objective() {
    let mut bench = Bench::with_objective(0, Objective::new(DEADLINE));
    let patient = bench.join_many(2, flex(tokens(100)));
    bench.now += 10 * DEADLINE;
    bench.pool.leave(patient[0], Ending::Refused, bench.now);
    let load = bench.pool.load(MAX_WAIT, bench.now).unwrap();
    let flex = load.flex.unwrap();
    assert_eq!((load.requests_waiting, load.longest_wait_seconds), (1.0, 0.0));
    assert_eq!((flex.waiting.requests, flex.longest_wait_seconds), (1.0, 50.0));
    assert_eq!(load.counters.unwrap().outcomes, Default::default());
}

#[test]
fn a_gateway_whose_request_was_refused_for_anothers_backlog_may_have_one_waiting() {
    let mut bench = Bench::with(1, true);
    let tickets = bench.hold(2);
    let first_offers = bench.offers();
    tickets.iter().for_each(|ticket| bench.pool.put_back(*ticket, Setback::Full, bench.now));
    let mut allowances = Vec::new();
    while let Some(chance) = bench.pool.next_chance(bench.now) {
        bench.now = chance;
        allowances.extend(bench.offers().iter().map(|(_, offer)| offer.max_queue_tokens));
    }
    assert_eq!(allowances, [ANY_QUEUE_TOKENS, first_offers[1].1.max_queue_tokens]);
}
