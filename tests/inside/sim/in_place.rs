//! Restarts in place, the forecast and the window. The world judges each restart as it happens.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::pods::App;
use super::services::strike;
use super::world::{Fault, Rng, faults_at_each_of, sample};
use super::{Sim, block_on, run_case};
use crate::event::Event;

const OLD: &str = "v1.34.3+k0s.0";
const NEW: &str = "v1.35.4+k0s.0";

async fn with_servers(seed: u64, version: &str, workers: usize) -> Sim {
    let mut sim = Sim::new(
        seed,
        &[vec!["controller"], vec!["worker"; workers]].concat(),
    );
    sim.spec["k0s"]["version"] = version.into();
    sim.converge().await;
    sim.take_starts();
    super::services::run_servers(&sim);
    sim
}

async fn seconds(sim: &Sim) -> f64 {
    let began = Instant::now();
    sim.converge().await;
    began.elapsed().as_secs_f64()
}

fn warnings(sim: &Sim) -> Vec<String> {
    let events = sim.json_events().into_iter();
    let warnings = events.filter(|event| event["event"] == "warning");
    warnings
        .map(|event| event["code"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn only_a_last_endpoint_moves_and_only_up_to_v1_34() {
    for (version, evictions) in [(OLD, 1), (NEW, 0)] {
        block_on(async {
            let mut sim = with_servers(0, version, 3).await;
            sim.set_env(1..=3, "A", "1");
            sim.converge().await;
            assert_eq!(sim.world().evictions, evictions, "{version}");
            assert_eq!(sim.take_starts(), [3, 2, 1], "{version}");
        });
    }
}

#[test]
fn it_waits_no_longer_than_with_no_drain() {
    let time = |drains: bool| {
        block_on(async {
            let mut sim = with_servers(0, NEW, 3).await;
            sim.spec["options"]["drain"]["enabled"] = drains.into();
            sim.set_env(1..=3, "A", "1");
            seconds(&sim).await
        })
    };
    let (in_place, undrained) = (time(true), time(false));
    assert!(
        in_place <= 1.1 * undrained,
        "{in_place} against {undrained}"
    );
}

async fn struck(version: &str, fault: Option<(usize, Fault)>) -> usize {
    let mut sim = with_servers(0, version, 3).await;
    sim.set_env(1..=3, "A", "1");
    let steps = strike(&sim, fault).await;
    sim.converge().await;
    let world = sim.world();
    let is_whole = |app: &str| {
        world.pods_of(app).filter(|(_, pod)| pod.is_ready()).count() == world.apps[app].replicas
    };
    assert!(world.has_crashed || ["one", "two", "three"].into_iter().all(is_whole));
    steps
}

#[test]
fn every_step_of_a_restart_in_place() {
    for version in [OLD, NEW] {
        let run = |fault| run_case((version, fault), struck(version, fault));
        let steps = run(None);
        assert!(steps > 30, "{steps}");
        sample(faults_at_each_of(steps)).for_each(|fault| _ = run(Some(fault)));
    }
}

#[test]
fn hosts_side_by_side_leave_each_service_and_budget_its_pods() {
    for seed in 0..12 {
        run_case(seed, async {
            let mut rng = Rng(seed);
            let workers = 4 + rng.below(4);
            let mut sim = with_servers(seed, [OLD, NEW][seed as usize % 2], workers).await;
            sim.spec["options"]["concurrency"]["workerDisruptionCount"] = (2 + rng.below(3)).into();
            let set = App {
                min_available: Some(8),
                ..App::new("StatefulSet", 9)
            };
            sim.world().run_app("set", set);
            sim.set_env(1..=workers, "A", "1");
            sim.converge().await;
        });
    }
}

#[test]
fn the_two_pods_of_a_daemon_set_are_not_away_together() {
    block_on(async {
        let mut sim = Sim::new(0, &["controller", "worker", "worker"]);
        sim.converge().await;
        sim.world().run_app("ingress", App::new("DaemonSet", 2));
        sim.spec["options"]["concurrency"]["workerDisruptionCount"] = 2.into();
        // Each is the canary of a change of its own, so neither waits for the other's.
        sim.set_env([1], "A", "1");
        sim.set_env([2], "C", "1");
        let both_away = async {
            while sim
                .world()
                .pods_of("ingress")
                .any(|(_, pod)| pod.is_ready())
            {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            () = sim.converge() => {}
            () = both_away => panic!("the Service has no endpoint"),
        }
    });
}

#[test]
fn lost_containers_are_named_and_the_other_hosts_drained() {
    block_on(async {
        let mut sim = with_servers(0, NEW, 3).await;
        sim.set_env(1..=3, "KILLS", "1");
        let first = ["one", "two"].map(|app| sim.world().pods_of(app).count());
        sim.converge().await;
        assert_eq!(warnings(&sim), ["containers-lost"]);
        let world = sim.world();
        let killed = Vec::from_iter(world.pods.values().filter(|pod| pod.restarts > 0));
        assert!(killed.iter().all(|pod| pod.node == "h3") && world.evictions >= first.iter().sum());
    });
}

#[test]
fn a_slow_host_is_rolled_back_in_time_and_then_drained() {
    block_on(async {
        let mut sim = with_servers(0, NEW, 3).await;
        sim.set_env([1], "SLOW", "1");
        sim.converge().await;
        assert_eq!(warnings(&sim), ["slow-restart"]);
        assert_eq!(sim.take_starts(), [1, 1, 1]);
        let world = sim.world();
        assert!(world.evictions > 0 && world.hosts[1].has("SLOW"));
    });
}

#[test]
fn a_bad_change_is_not_tried_again() {
    block_on(async {
        let mut sim = with_servers(0, NEW, 3).await;
        sim.set_env(1..=3, "BAD", "1");
        assert!(sim.failure().await.contains("rolled back"));
        assert_eq!(sim.take_starts(), [3, 3]);
        assert_eq!(sim.world().evictions, 0);
        assert_eq!(sim.world().leftovers(), [""; 0]);
    });
}

#[test]
fn a_job_that_runs_on_is_waited_for_only_while_it_is_young() {
    block_on(async {
        let mut sim = with_servers(0, NEW, 2).await;
        sim.spec["options"]["drain"]["timeout"] = "30s".into();
        sim.world().run_job("h1", Duration::from_secs(3600));
        sim.set_env([1], "A", "1");
        assert!((60.0..135.0).contains(&seconds(&sim).await));
        assert!(sim.world().pods.contains_key("job"));
    });
}

#[test]
fn a_window_ends_between_hosts_and_the_next_run_resumes() {
    for restarts in [false, true] {
        block_on(async {
            let mut sim = with_servers(0, NEW, 8).await;
            sim.selector = crate::config::select::Selector::new(&["worker".to_owned()]);
            sim.intent.restart = restarts;
            if !restarts {
                sim.set_env(1..=8, "A", "1");
            }
            sim.window = Some(Duration::from_secs(16));
            let began = Instant::now();
            let error = sim.failure().await;
            assert!(
                error.contains("`--until` leaves") && error.contains("nothing was changed there"),
                "{error}"
            );
            assert!(began.elapsed() <= Duration::from_secs(16));
            let mut starts = sim.take_starts();
            assert!((1..8).contains(&starts.len()), "{starts:?}");
            assert_eq!(sim.world().leftovers(), [""; 0]);

            sim.window = Some(Duration::from_secs(3600));
            sim.apply().await.unwrap();
            starts.extend(sim.take_starts());
            starts.sort();
            assert_eq!(starts, Vec::from_iter(1..=8));
        });
    }
}

#[test]
fn a_host_that_overruns_its_forecast_counts_against_the_next() {
    block_on(async {
        let mut sim = with_servers(0, NEW, 3).await;
        (1..=3).for_each(|host| {
            sim.spec["hosts"][host]["hooks"]["restart"]["after"] = json!(["sleep 100"])
        });
        sim.set_env(1..=3, "A", "1");
        sim.window = Some(Duration::from_secs(180));
        sim.failure().await;
        assert_eq!(sim.take_starts().len(), 1);
    });
}

#[test]
fn each_host_says_its_place_and_the_time_left() {
    block_on(async {
        let mut sim = with_servers(0, NEW, 3).await;
        sim.set_env(1..=3, "A", "1");
        sim.converge().await;
        let runs = sim.runs.lock().unwrap();
        let turns = runs
            .last()
            .unwrap()
            .0
            .iter()
            .filter_map(|event| match event {
                Event::Turn {
                    number,
                    hosts,
                    left,
                    ..
                } => Some((*number, *hosts, *left)),
                _ => None,
            });
        let turns = Vec::from_iter(turns);
        assert_eq!(
            Vec::from_iter(turns.iter().map(|turn| (turn.0, turn.1))),
            [(1, 3), (2, 3), (3, 3)]
        );
        assert!(
            turns.is_sorted_by(|earlier, later| earlier.2 > later.2),
            "{turns:?}"
        );
    });
}

#[test]
fn a_sibling_that_has_just_turned_ready_again_keeps_a_pod_from_moving() {
    for lag in (0..1000).step_by(125) {
        run_case(lag, async {
            let mut sim = Sim::new(0, &["controller", "worker", "worker"]);
            sim.converge().await;
            sim.world().run_app("two", App::new("Deployment", 2));
            // This shifts the pod's return against the watches.
            sim.world().hosts[1].lag = Duration::from_millis(lag / 10);
            sim.set_env(1..=2, "A", "1");
            sim.converge().await;
            assert_eq!(sim.world().evictions, 0);
        });
    }
}

#[test]
fn a_host_that_has_waited_for_one_that_lost_containers_is_drained() {
    block_on(async {
        let mut sim = Sim::new(0, &["controller", "worker", "worker", "worker", "worker"]);
        sim.spec["k0s"]["version"] = NEW.into();
        sim.converge().await;
        // The canary has no pod, and proves nothing.
        sim.world().run_app("three", App::new("StatefulSet", 3));
        sim.spec["options"]["concurrency"]["workerDisruptionCount"] = 3.into();
        sim.set_env(1..=4, "KILLS", "1");
        sim.converge().await;
        assert_eq!(warnings(&sim), ["containers-lost"]);
    });
}

#[test]
fn a_removal_that_does_not_fit_into_the_window_is_not_begun() {
    block_on(async {
        let mut sim = with_servers(0, NEW, 3).await;
        sim.spec["hosts"][1]["reset"] = true.into();
        sim.window = Some(Duration::from_secs(10));
        assert!(sim.failure().await.contains("`--until` leaves"));
        assert_eq!(sim.world().evictions, 0);
    });
}

#[test]
fn a_host_whose_drain_does_not_fit_into_the_window_says_so() {
    for seconds in (20..400).step_by(10) {
        run_case(seconds, async {
            let mut sim = Sim::new(0, &["controller", "worker", "worker", "worker", "worker"]);
            sim.spec["k0s"]["version"] = NEW.into();
            sim.converge().await;
            sim.world().run_app("three", App::new("StatefulSet", 3));
            sim.spec["options"]["concurrency"]["workerDisruptionCount"] = 3.into();
            sim.set_env(1..=4, "KILLS", "1");
            sim.window = Some(Duration::from_secs(seconds));
            if let Err(error) = sim.apply().await {
                let error = crate::report::failure::text(&error);
                assert!(!error.contains("another host has lost"), "{error}");
            }
        });
    }
}
