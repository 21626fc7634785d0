//! Runs cases side by side against one API server, and counts what came of them.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Instant;

use super::case::Case;
use super::client::Client;
use super::judge::{Fault, Verdict, judge};
use super::pool::Pool;
use super::rollout::{self, Ending};
use crate::facts::Endpoint;

/// A case mostly waits. This many keep two cores busy.
const SIDE_BY_SIDE: u64 = 30;
/// Fewer cases are someone's replay, which may end in any way.
const FEWEST_FOR_FLOOR: usize = 8;

/// Cases of two nodes and few pods, so that they are quick. Each has a trap for a drain that surges
/// without looking. A change to the generator gives these seeds other cases, and needs new ones.
const CHOSEN_SEEDS: [u64; 8] = [
    276,   // a spread by zone
    1507,  // a spread by hostname
    9009,  // a copy that would preempt, in a reboot
    14314, // a copy that would preempt, in a restart
    8897,  // `maxUnavailable: 0`
    16391, // `minAvailable: 100%`
    5869,  // a full quota
    3095,  // spreads with and without `matchLabelKeys`
];

/// A number from the environment.
fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().expect(name))
}

pub fn seeds() -> Vec<u64> {
    match (setting("DRAIN_SEED"), setting("DRAIN_CASES")) {
        (None, None) => CHOSEN_SEEDS.into(),
        (first, cases) => {
            let first = first.unwrap_or(0);
            Vec::from_iter(first..first + cases.unwrap_or(1))
        }
    }
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder
        .enable_all()
        .build()
        .unwrap()
        .block_on(Box::pin(work))
}

/// Runs one case, and prints all that is known of it if it has a fault.
async fn run_case(seed: u64, endpoint: &Endpoint, version: &str) -> (Ending, Verdict) {
    let (pool, began) = (
        Pool::new(Case::generate(seed), Client::new(endpoint)),
        Instant::now(),
    );
    let work = async {
        pool.create(version.split('+').next().unwrap()).await;
        let ran = rollout::run(&pool, version).await;
        pool.settle().await;
        ran
    };
    let ran = tokio::select! {
        ran = Box::pin(work) => ran,
        never = pool.follow() => never,
    };
    pool.remove().await;
    let (case, record) = (&pool.case, pool.record());
    let verdict = judge(case, &record, &ran.interrupted);
    let mut lines = format!("seed {seed}: {:?} in {:.0?}", ran.ending, began.elapsed());
    for (fault, sign) in &verdict.faults {
        lines += &format!("\nseed {seed}: {fault:?}: {sign}");
    }
    if !verdict.faults.is_empty() || std::env::var_os("TRANSCRIPT").is_some() {
        lines += &format!("\n{case}\n{}\n{record}", ran.output);
    }
    println!("{lines}");
    (ran.ending, verdict)
}

#[derive(Default)]
pub struct Tally {
    endings: Vec<Ending>,
    moved: usize,
    surges: usize,
    /// The seeds that have each fault.
    faults: BTreeMap<Fault, Vec<u64>>,
    panicked: Vec<u64>,
}

impl Tally {
    fn add(&mut self, seed: u64, ending: Ending, verdict: Verdict) {
        self.endings.push(ending);
        self.moved += verdict.evicted.len();
        self.surges += verdict.surged.len();
        for fault in verdict.faults.into_keys() {
            self.faults.entry(fault).or_default().push(seed);
        }
    }

    fn count(&self, ending: Ending) -> usize {
        self.endings
            .iter()
            .filter(|other| **other == ending)
            .count()
    }

    /// Prints the counts, and fails for a fault, or if too little happened for one to show.
    pub fn conclude(&self) {
        let (cases, finished) = (self.endings.len(), self.count(Ending::Finished));
        println!(
            "{cases} cases: {finished} finished, {} refused by the plan, {} stopped by the drain; \
             {} pods moved, {} surges",
            self.count(Ending::Refused),
            self.count(Ending::Stopped),
            self.moved,
            self.surges,
        );
        assert!(
            self.faults.is_empty() && self.panicked.is_empty(),
            "seeds with faults: {:?}; seeds that panicked: {:?}\n\
             DRAIN_SEED=<seed> repeats one",
            self.faults,
            self.panicked,
        );
        if cases >= FEWEST_FOR_FLOOR {
            assert!(2 * finished >= cases, "too few cases finished");
            assert!(self.moved >= cases, "too few pods moved");
            assert!(3 * self.surges >= cases, "too few pods were replaced first");
        }
    }
}

/// Runs the cases of these seeds. Each has a runtime of its own, which ends its tasks with it.
pub fn run(seeds: &[u64], endpoint: &Endpoint, version: &str) -> Tally {
    let (seeds, tally) = (Mutex::new(seeds.iter()), Mutex::new(Tally::default()));
    let next_seed = || seeds.lock().unwrap().next().copied();
    let work = || {
        while let Some(seed) = next_seed() {
            let case = AssertUnwindSafe(|| block_on(run_case(seed, endpoint, version)));
            match catch_unwind(case) {
                Ok((ending, verdict)) => tally.lock().unwrap().add(seed, ending, verdict),
                Err(_) => {
                    println!("seed {seed}: panicked\n{}", Case::generate(seed));
                    tally.lock().unwrap().panicked.push(seed);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..setting("DRAIN_SIDE_BY_SIDE").unwrap_or(SIDE_BY_SIDE) {
            scope.spawn(work);
        }
    });
    tally.into_inner().unwrap()
}
