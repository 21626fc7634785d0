//! How the hosts of a new cluster overlap.

use std::time::Duration;

use serde_json::json;

use super::host::START_TIME;
use super::{Sim, block_on};

const ROLES: [&str; 5] = ["controller", "controller", "controller", "worker", "worker"];
const WATCHED_FOR: Duration = Duration::from_secs(2);

#[test]
fn each_host_starts_while_the_one_before_is_watched() {
    block_on(async {
        let mut sim = Sim::new(0, &ROLES);
        sim.set_env(0..5, "TRUE_AGES", "1");
        sim.apply().await.unwrap();
        let world = sim.world();
        let started = |i: usize| world.hosts[i].process.as_ref().unwrap().started;
        for (earlier, later) in [(0, 1), (1, 2), (2, 3), (2, 4)] {
            let gap = started(later) - started(earlier);
            assert!(
                (START_TIME..START_TIME + WATCHED_FOR).contains(&gap),
                "h{later} started {gap:?} after h{earlier}"
            );
        }
        // The last are still watched in full, and no worker's first Lease is waited for.
        assert!(started(3).elapsed() >= START_TIME + WATCHED_FOR);
        assert!(started(3).elapsed() < START_TIME + 2 * WATCHED_FOR);
    });
}

#[test]
fn no_controller_joins_after_one_that_did_not_start() {
    block_on(async {
        let mut sim = Sim::new(0, &ROLES);
        sim.set_env([1], "BAD", "1");
        assert!(sim.failure().await.contains("h1"));
        assert!(sim.world().hosts[2].process.is_none());
    });
}

#[test]
fn a_join_token_is_asked_for_again_while_k0s_finishes_starting() {
    block_on(async {
        let mut sim = Sim::new(0, &ROLES);
        sim.set_env([0], "LATE_STATUS", "1");
        sim.converge().await;
        assert_eq!(sim.take_starts().len(), ROLES.len());
    });
}

#[test]
fn the_first_controller_hands_over_early_unless_a_kubelet_would_suffer() {
    let all = "kube-apiserver, kube-scheduler, kube-controller-manager";
    for (roles, started) in [
        (["controller", "controller"], "kube-apiserver".to_owned()),
        (["controller", "worker"], all.to_owned()),
        (
            ["controller+worker", "controller"],
            format!("{all}, kubelet"),
        ),
    ] {
        let plan = block_on(Sim::new(0, &roles).look()).plan;
        let steps = &plan.phases[1].tasks()[0].steps;
        let expected = format!("let the next hosts begin once k0s has started {started}");
        assert!(
            steps.iter().any(|step| step.to_string() == expected),
            "{roles:?}"
        );
    }
}

#[test]
fn no_further_worker_begins_once_a_controller_has_failed() {
    block_on(async {
        let mut sim = Sim::new(0, &[&["controller"][..], &["worker"; 9]].concat());
        sim.spec["options"]["concurrency"]["limit"] = 1.into();
        sim.set_env([0], "TRUE_AGES", "1");
        let breaking = async {
            while sim.world().hosts[1].process.is_none() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            sim.world().hosts[0].broken = true;
        };
        assert!(tokio::join!(sim.failure(), breaking).0.contains("h0"));
        assert!(
            sim.world().hosts[2..]
                .iter()
                .all(|host| host.service().is_none())
        );
    });
}

#[test]
fn small_files_travel_together_in_scripts_of_a_bounded_size() {
    let writes = |files: usize, size: usize| {
        let directory = tempfile::tempdir().unwrap();
        for name in 0..files {
            std::fs::write(directory.path().join(name.to_string()), "x".repeat(size)).unwrap();
        }
        let mut sim = Sim::new(0, &["controller"]);
        sim.spec["hosts"][0]["files"] = json!([{"src": directory.path(), "dstDir": "/srv"}]);
        block_on(sim.apply()).unwrap();
        sim.world().writes
    };
    assert_eq!(writes(100, 10), writes(1, 10));
    // 3 MB.
    assert!((10..15).contains(&(writes(100, 30_000) - writes(1, 10))));
}
