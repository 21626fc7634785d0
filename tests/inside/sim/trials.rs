//! What a restarted host has to prove: that it runs pods, and that the operator's checks pass.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::pods::App;
use super::world::{Fault, sample};
use super::{Sim, block_on, run_case};

fn log(sim: &Sim, host: usize) -> String {
    sim.world().hosts[host]
        .text("/log")
        .unwrap_or_default()
        .replace('\n', " ")
}

async fn with_checks() -> Sim {
    let mut sim = Sim::running(1, 3).await;
    sim.spec["options"]["rollout"] = json!({"checks": ["healthy"], "healthTimeout": "15s"});
    for host in 1..4 {
        sim.spec["hosts"][host]["hooks"]["restart"] =
            json!({"before": ["echo before >> /log"], "after": ["echo after >> /log"]});
    }
    sim
}

#[test]
fn a_change_that_breaks_pods_stops_at_the_canary() {
    for (variable, cause) in [
        ("NO_PODS", "Failed to create pod sandbox"),
        ("FEW_PODS", "it has room for 1 of the 2 pods"),
    ] {
        block_on(async {
            let mut sim = Sim::running(1, 3).await;
            sim.set_env(1..4, variable, "1");
            let error = sim.failure().await;
            assert!(
                error.contains("h1 (10.0.0.2): pods:")
                    && error.contains(cause)
                    && error.contains("was rolled back"),
                "{error}"
            );
            assert_eq!(sim.take_starts(), [1, 1]);
            assert_eq!(sim.world().leftovers(), [""; 0]);
        });
    }
}

#[test]
fn the_pod_check_blocks_no_fix() {
    block_on(async {
        let mut sim = Sim::running(1, 3).await;
        sim.spec["options"]["rollout"]["podCheck"] = false.into();
        sim.set_env([1], "NO_PODS", "1");
        sim.apply_unjudged().await;

        // The first attempt at a fix does not help, and is not refused for that.
        sim.spec["options"] = json!({});
        sim.set_env([1], "A", "1");
        sim.apply_unjudged().await;
        sim.spec["hosts"][1]["environment"] = json!({});
        sim.converge().await;

        sim.world().refuses_probes = true;
        sim.set_env([2], "A", "1");
        sim.converge().await;
        assert_eq!(sim.take_starts(), [1, 1, 1, 2]);
    });
}

#[test]
fn a_daemon_set_pod_that_does_not_come_back_rolls_the_host_back() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.world().run_app("storage", App::new("DaemonSet", 2));
        sim.set_env(1..3, "A", "1");
        let crash = async {
            while !sim.world().hosts[1].has("A") {
                sleep(Duration::from_millis(100)).await;
            }
            for pod in sim
                .world()
                .pods
                .values_mut()
                .filter(|pod| pod.app == "storage" && pod.node == "h1")
            {
                pod.ready_at = Some(Instant::now() + Duration::from_secs(9999));
            }
        };
        let (error, ()) = tokio::join!(sim.failure(), crash);
        assert!(
            error.contains("pod default/storage-") && error.contains("was rolled back"),
            "{error}"
        );
        assert_eq!(sim.take_starts(), [1, 1]);
    });
}

#[test]
fn checks_and_hooks_run_around_each_restart() {
    block_on(async {
        let mut sim = with_checks().await;
        sim.spec["options"]["rollout"]["checks"] = json!(["echo $MUSTER_NODE >> /log"]);
        sim.set_env(1..3, "A", "1");
        sim.converge().await;
        assert_eq!(
            [0, 1, 2, 3].map(|host| log(&sim, host)),
            ["h1 h1 h2 h2 ", "before after ", "before after ", ""]
        );
    });
}

#[test]
fn a_check_that_fails_beforehand_disturbs_nothing() {
    block_on(async {
        let mut sim = with_checks().await;
        sim.spec["options"]["rollout"]["checks"] = json!(["true", "false"]);
        sim.set_env(1..4, "A", "1");
        let error = sim.failure().await;
        assert!(
            error.contains("check 2 failed") && error.contains("nothing was changed there"),
            "{error}"
        );
        assert_eq!((sim.take_starts(), log(&sim, 1)), (vec![], String::new()));
        assert_eq!(sim.world().evictions, 0);
    });
}

/// Returns how many steps the first run took.
async fn failing_check(fault: Option<(usize, Fault)>) -> usize {
    let mut sim = with_checks().await;
    let good = sim.spec.clone();
    sim.set_env(1..4, "SICK", "1");
    sim.world().fault = fault;
    let error = sim.failure().await;
    let steps = sim.world().steps;
    if fault.is_none() {
        assert!(
            error.contains("h1 is sick") && error.contains("was rolled back"),
            "{error}"
        );
        assert_eq!(log(&sim, 1), "before after before after ");
    }
    sim.world().fault = None;
    sleep(Duration::from_secs(
        if matches!(fault, Some((_, Fault::Partition))) {
            600
        } else {
            3
        },
    ))
    .await;
    drop(sim.world());
    sleep(Duration::from_secs(3)).await;
    // The next run is not told that the change was bad.
    sim.failure().await;
    assert!(sim.world().hosts.iter().all(|host| !host.has("SICK")));
    sim.spec = good;
    sim.converge().await;
    assert!(log(&sim, 1).ends_with("after "));
    steps
}

#[test]
fn a_check_that_fails_afterwards_rolls_the_host_back_whatever_else_goes_wrong() {
    let run = |fault| run_case(fault, failing_check(fault));
    for step in sample(1..=run(None)) {
        run(Some((step, Fault::ALL[step % 4])));
        run(Some((step, Fault::ALL[5 + step % 3])));
    }
}

#[test]
fn a_check_that_fails_during_the_soak_rolls_the_canary_back() {
    block_on(async {
        let mut sim = with_checks().await;
        sim.spec["options"]["rollout"] = json!({"checks": ["test -e /fine"], "soak": "10m"});
        sim.world().hosts[0].write("/fine", "", 0o644);
        sim.set_env(1..4, "A", "1");
        let alarm = async {
            sleep(Duration::from_secs(540)).await;
            sim.world().hosts[0].files.remove("/fine");
        };
        let (error, ()) = tokio::join!(sim.failure(), alarm);
        assert!(
            error.contains("soak: check 1 failed") && error.contains("was rolled back"),
            "{error}"
        );
        assert_eq!(sim.take_starts(), [1, 1]);

        sim.world().hosts[0].write("/fine", "", 0o644);
        let began = Instant::now();
        sim.converge().await;
        assert!(
            (600..900).contains(&began.elapsed().as_secs()),
            "only the canary is soaked"
        );
    });
}

#[test]
fn a_canary_run_leaves_the_rest_to_the_next() {
    block_on(async {
        let mut sim = Sim::running(3, 3).await;
        sim.set_env(0..6, "A", "1");
        sim.intent.canary = true;
        sim.apply().await.unwrap();
        assert_eq!(sim.take_starts(), [1, 3]);
        assert_eq!(sim.world().leftovers(), [""; 0]);
        sim.intent.canary = false;
        sim.converge().await;
        assert_eq!(sim.take_starts(), [2, 0, 4, 5]);
    });
}

#[test]
fn a_canary_that_dies_during_the_soak_is_rolled_back_with_no_drain() {
    block_on(async {
        let mut sim = Sim::running(1, 3).await;
        sim.spec["options"]["rollout"]["soak"] = "10m".into();
        sim.set_env(1..4, "A", "1");
        let crash = async {
            sleep(Duration::from_secs(100)).await;
            sim.world().run_app(
                "late",
                App {
                    pin: Some("h1"),
                    min_available: Some(2),
                    ..App::new("StatefulSet", 2)
                },
            );
            sim.world().stop(1);
        };
        let (error, ()) = tokio::join!(sim.failure(), crash);
        assert!(
            error.contains("soak:") && error.contains("was rolled back"),
            "{error}"
        );
        assert_eq!(sim.take_starts(), [1, 1]);
    });
}

#[test]
fn a_controller_that_is_down_but_votes_waits_for_the_quorum_though_not_for_ever() {
    for (other_is_away, starts) in [(50, [1, 2, 1]), (600, [1, 1, 2])] {
        block_on(async {
            let mut sim = Sim::running(3, 0).await;
            sim.spec["options"]["rollout"] = json!({"soak": "10m", "healthTimeout": "15s"});
            sim.set_env(0..3, "A", "1");
            let trouble = async {
                sleep(Duration::from_secs(100)).await;
                sim.world().hosts[1].has_lost_scheduler = true;
                sim.world().stop(2);
                sleep(Duration::from_secs(other_is_away)).await;
                sim.world().start(2);
            };
            let (error, ()) = tokio::join!(sim.failure(), trouble);
            assert!(error.contains("and is healthy"), "{error}");
            assert_eq!(sim.take_starts(), starts);
        });
    }
}
