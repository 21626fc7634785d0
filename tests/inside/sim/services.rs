//! Workloads with no budget keep serving through a full drain. The world judges each eviction and restart as it happens.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::pods::{App, NewPods};
use super::world::{Fault, Rng, faults_at_each_of, sample};
use super::{Sim, block_on, run_case};
use crate::config::select::Selector;
use crate::plan::saved::{Invocation, Saved};
use crate::plan::{Apply, Approval, Command};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Work {
    Env,
    Upgrade,
    Reboot,
    Removal,
}

const ALL_WORK: [Work; 4] = [Work::Env, Work::Upgrade, Work::Reboot, Work::Removal];

pub async fn cluster(seed: u64, workers: usize) -> Sim {
    let mut sim = Sim::new(
        seed,
        &[vec!["controller"], vec!["worker"; workers]].concat(),
    );
    sim.drain_in_full();
    sim.converge().await;
    sim.take_starts();
    sim
}

pub fn run_servers(sim: &Sim) {
    for (name, kind, replicas) in [
        ("one", "Deployment", 1),
        ("two", "Deployment", 2),
        ("three", "StatefulSet", 3),
    ] {
        sim.world().run_app(name, App::new(kind, replicas));
    }
}

pub async fn with_servers(seed: u64, workers: usize) -> Sim {
    let sim = cluster(seed, workers).await;
    run_servers(&sim);
    sim
}

fn ask_for(sim: &mut Sim, work: Work) {
    let size = sim.world().hosts.len();
    match work {
        Work::Env => sim.set_env(1..size, "A", "1"),
        Work::Upgrade => sim.spec["k0s"]["version"] = "v1.34.3+k0s.0".into(),
        Work::Reboot => {
            (sim.intent.restart, sim.intent.reboot) = (true, true);
            sim.selector = Selector::new(&["worker".to_owned()]);
        }
        Work::Removal => sim.spec["hosts"][1]["reset"] = true.into(),
    }
}

pub fn pod_names(sim: &Sim, app: &str) -> Vec<String> {
    sim.world()
        .pods_of(app)
        .map(|(name, _)| name.clone())
        .collect()
}

pub fn ready(sim: &Sim, app: &str) -> usize {
    sim.world()
        .pods_of(app)
        .filter(|(_, pod)| pod.is_ready())
        .count()
}

/// Applies with a fault at one step, and waits for a partition to end. Returns how many steps it took.
pub async fn strike(sim: &Sim, fault: Option<(usize, Fault)>) -> usize {
    sim.world().fault = fault;
    let _ = sim.apply().await;
    let steps = sim.world().steps;
    sim.world().fault = None;
    let is_cut = matches!(fault, Some((_, Fault::Partition)));
    for _ in 0..if is_cut { 150 } else { 1 } {
        sleep(Duration::from_secs(4)).await;
        drop(sim.world());
    }
    steps
}

/// Runs with a fault at one step, and then without. Returns how many steps the first run took.
async fn scenario(work: Work, new_pods: NewPods, fault: Option<(usize, Fault)>) -> usize {
    let mut sim = with_servers(0, 3).await;
    let is_stuck = new_pods != NewPods::Start;
    if new_pods == NewPods::NeverGetReady {
        sim.spec["options"]["drain"]["timeout"] = "40s".into();
    }
    for app in ["one", "two"] {
        sim.world().app(app).new_pods = new_pods;
    }
    let originals = ["one", "two"].map(|app| pod_names(&sim, app));
    ask_for(&mut sim, work);
    let steps = strike(&sim, fault).await;
    let again = sim.apply().await;
    if !sim.world().has_crashed {
        assert_eq!(
            again.is_ok(),
            new_pods != NewPods::NeverGetReady,
            "{:?}",
            again
        );
        assert!(!is_stuck || ["one", "two"].map(|app| pod_names(&sim, app)) == originals);
        assert_eq!(
            ["one", "two", "three"].map(|app| ready(&sim, app)),
            [1, 2, 3]
        );
    }
    assert_eq!(sim.world().leftovers(), [""; 0]);
    steps
}

fn at_every_step(work: Work, new_pods: NewPods) {
    let run = |fault| run_case((work, new_pods, fault), scenario(work, new_pods, fault));
    let steps = run(None);
    assert!(steps > 30, "{steps}");
    for fault in sample(faults_at_each_of(steps)) {
        run(Some(fault));
    }
}

#[test]
fn every_step_of_an_env_change() {
    at_every_step(Work::Env, NewPods::Start);
}

#[test]
fn every_step_of_a_reboot() {
    at_every_step(Work::Reboot, NewPods::Start);
}

#[test]
fn every_step_of_a_removal() {
    at_every_step(Work::Removal, NewPods::Start);
}

#[test]
fn every_step_with_replacements_that_never_schedule() {
    at_every_step(Work::Env, NewPods::NeverSchedule);
}

#[test]
fn every_step_with_replacements_that_never_get_ready() {
    at_every_step(Work::Env, NewPods::NeverGetReady);
}

#[test]
fn drains_side_by_side_share_each_workloads_allowance() {
    for seed in 0..24 {
        block_on(async {
            let mut rng = Rng(seed);
            let mut sim = with_servers(seed, 4 + rng.below(4)).await;
            sim.spec["options"]["concurrency"]["workerDisruptionCount"] = (2 + rng.below(2)).into();
            sim.world().run_app(
                "wide",
                App {
                    max_surge: 2,
                    ..App::new("Deployment", 8)
                },
            );
            sim.world().run_app(
                "set",
                App {
                    min_available: Some(3),
                    ..App::new("StatefulSet", 6)
                },
            );
            sim.world().run_app(
                "quota",
                App {
                    new_pods: NewPods::HitQuota,
                    ..App::new("Deployment", 4)
                },
            );
            sim.world().run_app("storage", App::new("DaemonSet", 4));
            ask_for(&mut sim, ALL_WORK[seed as usize % 4]);
            sim.apply().await.unwrap();
            assert_eq!(
                ["wide", "set", "quota"].map(|app| ready(&sim, app)),
                [8, 6, 4],
                "seed {seed}"
            );
            assert_eq!(sim.world().leftovers(), [""; 0]);
        });
    }
}

/// The seconds that an apply takes, which has to succeed.
async fn seconds(sim: &Sim) -> u64 {
    let began = Instant::now();
    sim.apply().await.unwrap();
    began.elapsed().as_secs()
}

#[test]
fn a_replacement_that_cannot_start_is_noticed_in_seconds_and_the_original_stays() {
    for new_pods in [NewPods::NeverSchedule, NewPods::HitQuota, NewPods::Return] {
        block_on(async {
            let mut sim = cluster(0, 2).await;
            sim.world().run_app(
                "one",
                App {
                    new_pods,
                    ..App::new("Deployment", 1)
                },
            );
            let original = pod_names(&sim, "one");
            sim.spec["options"]["evictTaint"]["enabled"] = true.into();
            sim.set_env([1], "A", "1");
            let is_tainted = async {
                while !sim.world().nodes["h1"]["spec"]
                    .to_string()
                    .contains("NoExecute")
                {
                    sleep(Duration::from_millis(100)).await;
                }
            };
            tokio::select! {
                seconds = seconds(&sim) => assert!(seconds < 30, "{new_pods:?}: {seconds}"),
                () = is_tainted => panic!("the taint would evict the pod"),
            }
            assert_eq!(pod_names(&sim, "one"), original);
            assert_eq!(sim.world().leftovers(), [""; 0]);
        });
    }
}

#[test]
fn a_replacement_that_gets_no_requests_stops_the_rollout() {
    block_on(async {
        let mut sim = with_servers(0, 3).await;
        sim.world().has_stuck_endpoints = true;
        sim.world().apps.remove("three");
        sim.world().pods.retain(|_, pod| pod.app != "three");
        ask_for(&mut sim, Work::Env);
        let error = sim.failure().await;
        assert!(
            error.contains("Deployment default/one: waiting for Services to learn of pod one-"),
            "{error}"
        );
        assert_eq!(sim.world().evictions, 0);
        assert!(sim.take_starts().is_empty());
    });
}

#[test]
fn a_second_copy_gets_past_a_budget_of_one() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        sim.world().run_app(
            "one",
            App {
                min_available: Some(1),
                ..App::new("Deployment", 1)
            },
        );
        ask_for(&mut sim, Work::Env);
        sim.converge().await;
        assert_eq!(sim.world().evictions, 2);
    });
}

#[test]
fn a_budget_that_allows_more_is_followed() {
    let time = |min_available| {
        block_on(async {
            let mut sim = cluster(0, 2).await;
            sim.world().run_app(
                "set",
                App {
                    min_available,
                    ..App::new("StatefulSet", 6)
                },
            );
            sim.set_env([1], "A", "1");
            seconds(&sim).await
        })
    };
    assert!(time(None) > 60 && time(Some(3)) < 30);
}

#[test]
fn a_workload_that_was_broken_holds_nothing_up() {
    for work in ALL_WORK {
        block_on(async {
            let mut sim = cluster(0, 2).await;
            let broken = App {
                new_pods: NewPods::NeverGetReady,
                min_available: Some(1),
                ..App::new("Deployment", 2)
            };
            let lone = App {
                new_pods: NewPods::NeverGetReady,
                ..App::new("StatefulSet", 1)
            };
            sim.world()
                .apps
                .extend([("broken".to_owned(), broken), ("lone".to_owned(), lone)]);
            ask_for(&mut sim, work);
            assert!(seconds(&sim).await < 60, "{work:?}");
        });
    }
}

#[test]
fn a_workload_that_is_scaled_down_meanwhile_holds_nothing_up() {
    block_on(async {
        let mut sim = with_servers(0, 3).await;
        ask_for(&mut sim, Work::Env);
        let scale_down = async {
            sleep(Duration::from_secs(10)).await;
            sim.world().app("three").replicas = 2;
        };
        tokio::join!(sim.converge(), scale_down);
    });
}

#[test]
fn a_pod_that_returns_to_its_node_is_evicted_once() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        sim.world().run_app(
            "one",
            App {
                new_pods: NewPods::Return,
                may_have_gap: true,
                ..App::new("Deployment", 1)
            },
        );
        sim.spec["options"]["drain"]["strategy"] = "evict".into();
        sim.set_env([1], "A", "1");
        sim.converge().await;
        assert_eq!(sim.world().evictions, 1);
    });
}

#[test]
fn a_pinned_pod_is_interrupted_only_for_a_reboot() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        sim.world().run_app(
            "pinned",
            App {
                pin: Some("h1"),
                ..App::new("Deployment", 1)
            },
        );
        ask_for(&mut sim, Work::Env);
        sim.converge().await;
        assert_eq!(sim.world().evictions, 0);
        sim.world().app("pinned").may_have_gap = true;
        ask_for(&mut sim, Work::Reboot);
        sim.apply().await.unwrap();
        assert_eq!((ready(&sim, "pinned"), sim.take_starts().len()), (1, 4));
        assert_eq!(sim.world().evictions, 1);
    });
}

#[test]
fn a_workload_that_the_plan_did_not_show_is_not_interrupted() {
    block_on(async {
        let mut sim = with_servers(0, 3).await;
        ask_for(&mut sim, Work::Reboot);
        let deploy = async {
            sleep(Duration::from_secs(10)).await;
            sim.world().run_app(
                "late",
                App {
                    pin: Some("h3"),
                    ..App::new("StatefulSet", 1)
                },
            );
        };
        let (error, ()) = tokio::join!(sim.failure(), deploy);
        assert!(
            error.contains(
                "StatefulSet default/late would be interrupted, which the plan did not show"
            ),
            "{error}"
        );
    });
}

async fn save(sim: &Sim) -> serde_json::Value {
    let planned = sim.look().await;
    json!(Saved::new(
        Invocation::default(),
        "salt".to_owned(),
        &sim.cluster(),
        &planned.observed,
        &planned.plan
    ))
}

async fn apply_saved(sim: &Sim, saved: &serde_json::Value) -> Result<(), String> {
    let saved = Saved::parse(&saved.to_string()).unwrap();
    let apply = Apply {
        approved_interruptions: saved.interruptions(),
        ..Apply::default()
    };
    sim.run(Command::Apply(apply), Approval::Saved(&saved))
        .await
        .map_err(|error| error.to_string())
}

#[test]
fn a_saved_plan_binds_workloads_and_not_pods() {
    block_on(async {
        let mut sim = with_servers(0, 3).await;
        ask_for(&mut sim, Work::Upgrade);
        let mut saved = save(&sim).await;
        sim.world().run_app(
            "pinned",
            App {
                pin: Some("h1"),
                may_have_gap: true,
                ..App::new("Deployment", 1)
            },
        );
        assert_eq!(
            apply_saved(&sim, &saved).await.unwrap_err(),
            "the saved plan did not show that Deployment default/pinned is interrupted"
        );

        // A saved plan need not have the key `workloads`.
        saved["plan"].as_object_mut().unwrap().remove("workloads");
        apply_saved(&sim, &saved).await.unwrap();

        ask_for(&mut sim, Work::Env);
        let saved = save(&sim).await;
        sim.world().pods.retain(|_, pod| pod.app != "two");
        sim.world().run_app("two", App::new("Deployment", 2));
        apply_saved(&sim, &saved).await.unwrap();
    });
}

#[test]
fn api_calls_do_not_grow_with_pods_times_nodes() {
    let calls = |workers: usize, bystanders: usize| {
        block_on(async {
            let mut sim = with_servers(0, workers).await;
            let bystander = App {
                pin: Some("h1"),
                ..App::new("StatefulSet", 1)
            };
            (0..bystanders)
                .for_each(|i| sim.world().run_app(&format!("other{i}"), bystander.clone()));
            sim.set_env(2..=workers, "A", "1");
            sim.world().api_calls = 0;
            sim.apply().await.unwrap();
            let world = sim.world();
            assert_eq!(world.full_pod_lists, 3, "two plans and one mirror");
            world.api_calls
        })
    };
    assert!(calls(6, 100) < calls(6, 0) * 11 / 10);
    assert!(calls(12, 0) < calls(6, 0) * 22 / 10);
}

#[test]
fn a_pod_that_was_starting_when_the_plan_was_made_is_protected_once_it_serves() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        sim.world()
            .apps
            .insert("late".to_owned(), App::new("Deployment", 1));
        sim.spec["hosts"][1]["hooks"]["apply"]["before"] = json!(["sleep 30"]);
        ask_for(&mut sim, Work::Reboot);
        sim.apply().await.unwrap();
        assert_eq!(ready(&sim, "late"), 1);
    });
}

#[test]
fn the_drain_timeout_is_for_each_pod_in_turn() {
    block_on(async {
        let mut sim = cluster(0, 2).await;
        sim.world().run_app(
            "slow",
            App {
                startup: Duration::from_secs(200),
                ..App::new("StatefulSet", 6)
            },
        );
        sim.set_env([1], "A", "1");
        assert!(seconds(&sim).await > 600);
    });
}
