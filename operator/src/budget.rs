//! Shares a pool's GPUs among its Models.

use std::cmp::Reverse;
use std::time::Duration;

/// One Model's standing in a pool. Sizes are in replicas.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Claim {
    pub(crate) gpus_per_replica: u32,
    pub(crate) priority: i32,
    pub(crate) longest_wait: Duration,
    pub(crate) minimum: u32,
    /// The size that it was last granted.
    pub(crate) granted: u32,
    pub(crate) wanted: u32,
    /// Pods that it wants on top of that, to replace those on cordoned nodes.
    pub(crate) replacements: u32,
    /// GPUs in its pods that are not draining, whether or not they have started.
    pub(crate) active_gpus: u32,
    pub(crate) draining_gpus: u32,
}

impl Claim {
    /// What it occupies at `size`, counting the pods that are still to come or to go.
    fn occupies(&self, size: u32) -> u32 {
        self.draining_gpus + self.active_gpus.max(size * self.gpus_per_replica)
    }
}

/// The size that each claim may have now. A Model is cut to its share at once, but grows only
/// into GPUs that no pod holds any more.
pub(crate) fn grant(budget: u32, claims: &[Claim]) -> Vec<u32> {
    let order = ranking(claims);
    let shares = shares(budget, claims, &order);
    let mut sizes: Vec<_> = claims.iter().zip(&shares).map(|(c, s)| c.granted.min(*s)).collect();
    let occupied: u32 = claims.iter().zip(&sizes).map(|(claim, size)| claim.occupies(*size)).sum();
    let mut free = budget.saturating_sub(occupied);
    for minimums_only in [true, false] {
        for &index in &order {
            let (claim, size) = (&claims[index], &mut sizes[index]);
            let goal = shares[index].min(if minimums_only { claim.minimum } else { u32::MAX });
            while *size < goal {
                let more = claim.occupies(*size + 1) - claim.occupies(*size);
                let Some(left) = free.checked_sub(more) else { break };
                (free, *size) = (left, *size + 1);
            }
        }
    }
    sizes
}

/// How many of its replacements each claim may have, at these sizes. They get only GPUs that no
/// pod holds and no Model's share includes.
pub(crate) fn grant_replacements(budget: u32, claims: &[Claim], sizes: &[u32]) -> Vec<u32> {
    let order = ranking(claims);
    let shared = claims.iter().zip(shares(budget, claims, &order));
    let mut unclaimed = budget - shared.map(|(it, share)| share * it.gpus_per_replica).sum::<u32>();
    let occupied: u32 = claims.iter().zip(sizes).map(|(claim, size)| claim.occupies(*size)).sum();
    let mut free = budget.saturating_sub(occupied);
    let mut granted = vec![0; claims.len()];
    for index in order {
        let claim = &claims[index];
        for count in (sizes[index]..).take(claim.replacements.min(sizes[index]) as usize) {
            let more = claim.occupies(count + 1) - claim.occupies(count);
            let left = free.checked_sub(more).zip(unclaimed.checked_sub(claim.gpus_per_replica));
            let Some(left) = left else { break };
            (free, unclaimed) = left;
            granted[index] += 1;
        }
    }
    granted
}

fn ranking(claims: &[Claim]) -> Vec<usize> {
    let mut order: Vec<_> = (0..claims.len()).collect();
    order.sort_by_key(|&index| Reverse((claims[index].priority, claims[index].longest_wait)));
    order
}

/// Where the pool is heading: minimums first, then by priority, then by the longest wait.
///
/// Among equals a Model keeps what it has, or two busy ones would trade a GPU back and forth
/// and spend it on cold starts. Only a first replica comes before that, so that none starves.
fn shares(budget: u32, claims: &[Claim], order: &[usize]) -> Vec<u32> {
    let mut shares = vec![0; claims.len()];
    let mut left = budget;
    let ceilings: [fn(&Claim) -> u32; 3] = [|claim| claim.minimum, |_| 1, |_| u32::MAX];
    for stage in [&ceilings[..1], &ceilings[1..]] {
        for equals in order.chunk_by(|&a, &b| claims[a].priority == claims[b].priority) {
            let steps = stage.iter().flat_map(|ceiling| [(ceiling, true), (ceiling, false)]);
            for (ceiling, holders_only) in steps {
                for &index in equals {
                    let claim = &claims[index];
                    let held = if holders_only { claim.granted } else { u32::MAX };
                    let asked = ceiling(claim).min(claim.wanted).min(held);
                    let affordable = left.checked_div(claim.gpus_per_replica).unwrap_or(0);
                    let added = asked.saturating_sub(shares[index]).min(affordable);
                    shares[index] += added;
                    left -= added * claim.gpus_per_replica;
                }
            }
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(granted: u32, wanted: u32) -> Claim {
        Claim { gpus_per_replica: 1, granted, wanted, active_gpus: granted, ..Claim::default() }
    }

    fn waiting(seconds: u64, claim: Claim) -> Claim {
        Claim { longest_wait: Duration::from_secs(seconds), ..claim }
    }

    #[test]
    fn minimums_come_before_priority_and_priority_before_the_longest_wait() {
        let claims = [
            Claim { minimum: 2, priority: -1, ..claim(0, 9) },
            waiting(60, claim(0, 9)),
            Claim { priority: 1, ..claim(0, 3) },
        ];
        assert_eq!(grant(6, &claims), [2, 1, 3]);
    }

    #[test]
    fn among_equals_a_free_gpu_goes_to_the_longest_wait() {
        assert_eq!(grant(3, &[waiting(1, claim(1, 4)), waiting(9, claim(1, 4))]), [1, 2]);
    }

    #[test]
    fn equals_do_not_take_each_others_gpus() {
        assert_eq!(grant(4, &[claim(3, 4), waiting(60, claim(1, 4))]), [3, 1]);
        assert_eq!(grant(1, &[claim(1, 1), waiting(60, claim(0, 1))]), [1, 0]);
    }

    #[test]
    fn a_busy_model_makes_room_for_an_equals_first_replica() {
        assert_eq!(grant(4, &[claim(4, 8), claim(0, 2)]), [3, 0]);
    }

    /// <https://github.com/ai-dynamo/dynamo/issues/12428>
    #[test]
    fn dynamo_12428_a_gpu_is_released_before_it_is_granted() {
        let urgent = Claim { priority: 1, ..claim(1, 3) };
        assert_eq!(grant(4, &[claim(3, 3), urgent]), [1, 1]);
        let draining = |draining_gpus| Claim { draining_gpus, ..claim(1, 3) };
        assert_eq!(grant(4, &[draining(2), urgent]), [1, 1]);
        assert_eq!(grant(4, &[draining(1), urgent]), [1, 2]);
        assert_eq!(grant(4, &[draining(0), urgent]), [1, 3]);
    }

    #[test]
    fn a_replica_of_several_gpus_is_granted_whole_or_not_at_all() {
        let wide = Claim { gpus_per_replica: 4, priority: 1, ..claim(0, 2) };
        assert_eq!(grant(7, &[wide, claim(0, 9)]), [1, 3]);
    }

    #[test]
    fn the_extra_pod_of_a_rollout_keeps_its_gpu_from_others() {
        assert_eq!(grant(3, &[Claim { active_gpus: 2, ..claim(1, 1) }, claim(1, 2)]), [1, 1]);
    }

    #[test]
    fn no_small_pool_is_ever_overdrawn() {
        let sizes = || (0..4).flat_map(|granted| (0..4).map(move |wanted| claim(granted, wanted)));
        for (a, b) in sizes().flat_map(|a| sizes().map(move |b| (a, b))) {
            for (budget, priority) in (0..9).flat_map(|budget| [(budget, 0), (budget, 1)]) {
                let a = Claim { gpus_per_replica: 2, active_gpus: 2 * a.granted, priority, ..a };
                let b = Claim { minimum: 1, draining_gpus: 1, ..b };
                let granted = grant(budget, &[a, b]);
                let before = a.occupies(a.granted) + b.occupies(b.granted);
                assert!(a.occupies(granted[0]) + b.occupies(granted[1]) <= budget.max(before));
                assert!(2 * granted[0] + granted[1] <= budget);
                assert!(granted[0] <= a.wanted && granted[1] <= b.wanted);
            }
        }
    }
}
