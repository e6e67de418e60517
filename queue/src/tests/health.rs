//! Replicas that fail while their peers serve, and requests that fail anywhere.

use super::*;

const SERVED: Ending = Ending::Served { output_tokens: None };

impl Bench {
    /// Takes one request to its end, with a second attempt if the first fails. Gives the replicas
    /// that it was sent to.
    fn send(&mut self, fails: impl Fn(SocketAddr) -> bool) -> Vec<SocketAddr> {
        self.now += Duration::from_millis(100);
        let ticket = self.pool.join(tokens(100), self.now);
        let mut tried = Vec::new();
        while tried.len() < 2 {
            let (_, Offer { engine, .. }) = self.pool.dispatch(self.now).unwrap();
            tried.push(engine);
            if !fails(engine) {
                self.pool.began(ticket, self.now);
                self.pool.leave(ticket, SERVED, self.now);
                return tried;
            }
            match tried.len() {
                1 => self.pool.put_back(ticket, Setback::Errored, self.now),
                _ => self.pool.errored(ticket, self.now),
            }
        }
        self.pool.leave(ticket, Ending::Failed, self.now);
        tried
    }

    fn ejected(&self) -> Vec<SocketAddr> {
        self.pool.ejected(self.now).collect()
    }

    fn with_first_ejected(replicas: u8) -> Self {
        let mut bench = Self::with(replicas, true);
        // Three failures, and a fourth at the first probe.
        (0..13).for_each(|_| _ = bench.send(|engine| engine == address(1)));
        assert_eq!(bench.ejected(), [address(1)]);
        bench
    }
}

#[test]
fn an_ejected_replica_gets_only_probes_until_it_serves_one() {
    let mut bench = Bench::with_first_ejected(3);
    let attempts = (0..600).flat_map(|_| bench.send(|engine| engine == address(1)));
    // After 2, 6, 14, 30 and 46 s.
    assert_eq!(attempts.filter(|engine| *engine == address(1)).count(), 5);

    bench.now += Duration::from_secs(16);
    assert_eq!(bench.send(|_| false), [address(1)]);
    assert_eq!(bench.ejected(), []);
    assert_eq!(bench.send(|_| false), [address(1)]);
}

#[test]
fn two_broken_replicas_do_not_keep_passing_requests_to_each_other() {
    let (mut bench, is_broken) = (Bench::with(6, true), |engine| engine <= address(2));
    let last_attempts = (0..300).filter_map(|_| bench.send(is_broken).pop());
    assert_eq!(last_attempts.filter(|engine| is_broken(*engine)).count(), 1);
    assert_eq!(bench.ejected(), [address(1), address(2)]);
}

#[test]
fn requests_that_fail_everywhere_are_held_against_no_replica() {
    let mut bench = Bench::with(3, true);
    for _ in 0..20 {
        (0..10).for_each(|_| _ = bench.send(|_| true));
        assert_eq!(bench.ejected(), []);
        assert_eq!(bench.send(|_| false).len(), 1);
    }
}

#[test]
fn the_last_replica_is_put_back_in_rotation() {
    let mut bench = Bench::with_first_ejected(2);
    bench.pool.set_replicas(&endpoints([1], true));
    assert_eq!((bench.ejected(), bench.send(|_| false)), (vec![], vec![address(1)]));
}

#[test]
fn replicas_that_all_cut_their_streams_are_not_ejected() {
    let mut bench = Bench::with(3, true);
    for _ in 0..50 {
        let (ticket, _) = bench.start(tokens(100));
        bench.pool.broke(ticket, bench.now);
        bench.pool.leave(ticket, Ending::Failed, bench.now);
        bench.now += MOMENT;
        assert_eq!(bench.ejected(), []);
    }
}

#[test]
fn requests_that_often_break_in_mid_answer_anywhere_eject_no_replica() {
    let mut bench = Bench::with(3, true);
    for round in 0..300u32 {
        bench.now += LATER;
        let running = [(); 3].map(|()| bench.start(tokens(100)).0);
        for (replica, ticket) in (0..).zip(running) {
            // Runs of up to six, at different times.
            let is_broken =
                [1, 0, 1, 1, 0, 0, 1, 1, 1, 1, 1, 1, 0, 0][(round + replica) as usize % 14] == 1;
            if is_broken {
                bench.pool.broke(ticket, bench.now);
            }
            bench.pool.leave(ticket, if is_broken { Ending::Failed } else { SERVED }, bench.now);
        }
        assert_eq!(bench.ejected(), [], "{round}");
    }
}

#[test]
fn a_request_for_the_tokenizer_is_no_probe() {
    let mut bench = Bench::with_first_ejected(2);
    bench.now += Duration::from_secs(16);
    let (ticket, engine) = bench.start(Demand { only_tokenizes: true, ..tokens(1) });
    bench.pool.leave(ticket, SERVED, bench.now);
    assert_eq!((engine, bench.ejected()), (address(2), vec![address(1)]));
}

#[test]
fn without_traffic_an_ejection_lapses() {
    let mut bench = Bench::with_first_ejected(2);
    bench.now += Duration::from_mins(3);
    assert_eq!(bench.ejected(), []);
}

#[test]
fn a_request_that_engines_keep_declining_waits_out_of_line() {
    for (admits, setback) in [(true, Setback::Declined), (false, Setback::Full)] {
        let mut bench = Bench::with(1, admits);
        let declined = bench.hold(1)[0];
        for _ in 0..2 {
            assert_eq!(bench.fill(), 1);
            bench.pool.put_back(declined, setback, bench.now);
        }
        let next = bench.hold(1)[0];
        assert!(matches!(bench.offers()[..], [(ticket, _)] if ticket == next));
        assert_eq!(bench.fill(), 1, "it is tried again in time");
    }
}
