//! The time for one request to join, be dispatched and leave, as the tenants that wait grow in
//! number. The backlog is the same in every row.
//!
//! `cargo bench -p weir-gateway --bench tenants`

use std::time::{Duration, Instant};

use weir_queue::{Demand, Ending, Endpoint, Pool, Tenant};

const BACKLOG: u64 = 20_000;
const REQUESTS: u32 = 500_000;
const ROUNDS: usize = 5;

fn main() {
    println!("{:>8}{:>14}{:>8}{:>20}", "tenants", "a request", "ratio", "ratio of logarithms");
    let counts = [10, 100, 1000, 10_000];
    let times = counts.map(|tenants| (0..ROUNDS).map(|_| time(tenants)).min().unwrap());
    for (tenants, time) in counts.into_iter().zip(times) {
        let (ratio, logarithms) =
            (time.div_duration_f64(times[0]), (tenants as f64).log(counts[0] as f64));
        println!("{tenants:>8}{:>11} ns{ratio:>8.2}{logarithms:>20.2}", time.as_nanos());
    }
}

fn time(tenants: u64) -> Duration {
    let (mut pool, now) = (Pool::default(), Instant::now());
    let address = ([127, 0, 0, 1], 0).into();
    pool.set_replicas(&[Endpoint { engine: address, sidecar: address, admits: true }]);
    let mut arrivals = (0..).map(|number: u64| Demand {
        prefill_tokens: 100 + number * 37 % 900,
        decode_tokens: 100,
        sequences: 1,
        bytes: 20_000,
        tenant: Tenant::new(number * 7919 % tenants),
        ..Demand::default()
    });
    arrivals.by_ref().take(BACKLOG as usize).for_each(|demand| _ = pool.join(demand, now));
    let start = Instant::now();
    for demand in arrivals.take(REQUESTS as usize) {
        pool.join(demand, now);
        let (ticket, _) = pool.dispatch(now).unwrap();
        pool.began(ticket, now);
        pool.leave(ticket, Ending::Served { output_tokens: Some(90) }, now);
    }
    start.elapsed() / REQUESTS
}
