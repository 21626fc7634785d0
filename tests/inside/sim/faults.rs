//! A fault at every step: no promise breaks, and the next apply finishes the job.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::world::{Fault, Rng, faults_at_each_of, sample};
use super::{Sim, block_on, run_case};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Work {
    Create,
    Roll,
    BadRoll,
    Upgrade,
}

fn fleet(seed: u64) -> Sim {
    let mut rng = Rng(seed);
    let controller = ["controller", "controller", "controller+worker"][rng.below(3)];
    let roles = [
        vec![controller; [1, 2, 3, 3, 5][rng.below(5)]],
        vec!["worker"; rng.below(5)],
    ]
    .concat();
    let mut sim = Sim::new(seed, &roles);
    sim.spec["options"] = json!({"concurrency": {"workerDisruptionCount": 1 + rng.below(2)}, "rollout": {"healthTimeout": "40s"}});
    sim
}

/// Runs `work` with a fault at one step, then once more without. Returns how many steps the first run took.
async fn scenario(seed: u64, work: Work, fault: Option<(usize, Fault)>) -> usize {
    let (mut sim, mut rng) = (fleet(seed), Rng(!seed));
    let size = sim.world().hosts.len();
    let mut changed: BTreeSet<usize> = (0..size).collect();
    if work != Work::Create {
        sim.apply().await.unwrap();
        let mut world = sim.world();
        let nodes = world.nodes.len();
        world.deploy(if nodes > 1 { nodes + 1 } else { 0 });
        if let Some(name) = world.nodes.keys().nth(2 + rng.below(4)).cloned() {
            world.cordon_by_hand(&name);
        }
    }
    let good = sim.spec.clone();
    match work {
        Work::Create => {}
        Work::Upgrade => sim.spec["k0s"]["version"] = "v1.34.3+k0s.0".into(),
        Work::Roll | Work::BadRoll => {
            changed.retain(|_| rng.below(4) > 0);
            sim.set_env(
                changed.clone(),
                if work == Work::Roll { "NEW" } else { "BAD" },
                "1",
            );
        }
    }

    sim.world().fault = fault;
    let _ = sim.apply().await;
    let steps = sim.world().steps;
    sim.world().fault = None;
    // The operator is back at once, or only after the hosts' timers have fired.
    let is_cut = sim
        .world()
        .hosts
        .iter()
        .any(|host| host.cut_until.is_some());
    tokio::time::sleep(Duration::from_secs(if is_cut || rng.below(2) == 0 {
        600
    } else {
        3
    }))
    .await;
    drop(sim.world());
    tokio::time::sleep(Duration::from_secs(3)).await;
    if work == Work::BadRoll {
        sim.spec = good;
    }
    sim.converge().await;

    let world = sim.world();
    for (i, host) in world.hosts.iter().enumerate() {
        let process = host
            .process
            .as_ref()
            .filter(|_| host.is_up())
            .expect("every host is up");
        assert_eq!(
            process.environment.contains_key("NEW"),
            work == Work::Roll && changed.contains(&i)
        );
        assert_eq!(process.version(), sim.spec["k0s"]["version"]);
        // A rollback costs two more starts, and a reboot one.
        let allowed = usize::from(changed.contains(&i))
            + 2 * world
                .rollbacks
                .iter()
                .filter(|undone| **undone == i)
                .count()
            + host.boots;
        assert!(
            world.starts.iter().filter(|started| **started == i).count() <= allowed,
            "h{i} started too often: {:?}",
            world.starts
        );
    }
    let touched: BTreeSet<&usize> = world
        .starts
        .iter()
        .filter(|i| world.hosts[**i].boots == 0)
        .collect();
    assert!(
        work != Work::BadRoll || touched.len() <= 1,
        "a bad change reached {touched:?}"
    );
    steps
}

fn run(seed: u64, work: Work, fault: Option<(usize, Fault)>) -> usize {
    run_case((seed, work, fault), scenario(seed, work, fault))
}

fn at_every_step(seed: u64, work: Work) {
    let steps = run(seed, work, None);
    assert!(steps > 50, "{steps}");
    for fault in faults_at_each_of(steps) {
        run(seed, work, Some(fault));
    }
}

/// A seed that gives three controllers and two workers.
fn three_and_two() -> u64 {
    let is_wanted = |seed: &u64| {
        block_on(async {
            fleet(*seed).spec["hosts"]
                .as_array()
                .unwrap()
                .iter()
                .map(|host| host["role"].as_str().unwrap().len())
                .eq([10, 10, 10, 6, 6])
        })
    };
    (0..).find(is_wanted).unwrap()
}

#[test]
fn every_step_of_a_create() {
    at_every_step(three_and_two(), Work::Create);
}

#[test]
fn every_step_of_a_roll() {
    at_every_step(three_and_two(), Work::Roll);
}

fn seeded(seeds: std::ops::Range<u64>) {
    for seed in sample(seeds) {
        let mut rng = Rng(seed << 32);
        let work = [Work::Create, Work::Roll, Work::BadRoll, Work::Upgrade][rng.below(4)];
        let hosts = block_on(async { fleet(seed).spec["hosts"].as_array().unwrap().len() });
        run(
            seed,
            work,
            Some((
                1 + rng.below(hosts * if work == Work::BadRoll { 16 } else { 30 }),
                Fault::ALL[rng.below(8)],
            )),
        );
    }
}

#[test]
fn five_hundred_seeded_fleets() {
    seeded(0..500);
}

#[test]
fn five_hundred_more_seeded_fleets() {
    seeded(500..1000);
}
