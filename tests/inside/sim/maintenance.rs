//! Maintenance runs, and hosts that the file puts aside.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::host::REBOOT_REQUIRED;
use super::services::{strike, with_servers};
use super::world::{Fault, faults_at_each_of, sample};
use super::{Sim, block_on, run_case};
use crate::config::select::Selector;
use crate::facts::MAINTAINED;

/// Three workers, of which the command makes only h2 ask for a reboot.
async fn patch_day() -> Sim {
    let mut sim = with_servers(0, 3).await;
    sim.world().hosts[2].write("/new-kernel", "", 0o644);
    (sim.intent.restart, sim.intent.reboot_if_needed) = (true, true);
    sim.command = Some(format!(
        "echo ran >> /log; cp /new-kernel {REBOOT_REQUIRED}"
    ));
    sim.selector = Selector::new(&["worker".to_owned()]);
    sim
}

fn runs(sim: &Sim) -> [usize; 4] {
    let log = |i: usize| sim.world().hosts[i].text("/log").unwrap_or_default();
    [0, 1, 2, 3].map(|i| log(i).lines().count())
}

fn boots(sim: &Sim) -> [usize; 4] {
    [0, 1, 2, 3].map(|i| sim.world().hosts[i].boots)
}

fn has_records(sim: &Sim) -> bool {
    let hosts = &sim.world().hosts;
    hosts.iter().any(|host| host.files.contains_key(MAINTAINED))
}

/// Runs with a fault at one step, and again if that left work. Returns the first run's steps.
async fn resumed(fault: Option<(usize, Fault)>) -> usize {
    let sim = patch_day().await;
    let steps = strike(&sim, fault).await;
    if has_records(&sim) || sim.take_starts().len() < 3 {
        sim.apply().await.unwrap();
    }
    assert_eq!(runs(&sim), [0, 1, 1, 1]);
    if !sim.world().has_crashed {
        assert_eq!(boots(&sim), [0, 0, 1, 0]);
    }
    assert!(!has_records(&sim));
    steps
}

#[test]
fn whatever_stops_a_run_each_host_gets_the_command_once_and_one_reboots() {
    let run = |fault| run_case(fault, resumed(fault));
    for fault in sample(faults_at_each_of(run(None))) {
        run(Some(fault));
    }
}

#[test]
fn next_months_run_starts_from_the_first_host() {
    block_on(async {
        let sim = patch_day().await;
        sim.apply().await.unwrap();
        sim.apply().await.unwrap();
        assert_eq!((runs(&sim), boots(&sim)), ([0, 2, 2, 2], [0, 0, 2, 0]));
        assert_eq!(sim.world().leftovers(), [""; 0]);
    });
}

#[test]
fn a_failing_command_stops_the_rollout_at_its_host() {
    block_on(async {
        let mut sim = patch_day().await;
        sim.command = Some("echo ran >> /log; test -e /fine".to_owned());
        sim.world().hosts[1].write("/fine", "", 0o644);
        let error = sim.failure().await;
        assert!(error.contains("h2 (10.0.0.3): run: "), "{error}");
        assert_eq!((runs(&sim), sim.take_starts()), ([0, 1, 1, 0], vec![1]));
        assert_eq!(sim.world().leftovers(), [""; 0]);

        (2..4).for_each(|i| sim.world().hosts[i].write("/fine", "", 0o644));
        sim.apply().await.unwrap();
        assert_eq!((runs(&sim), sim.take_starts()), ([0, 1, 2, 1], vec![2, 3]));
    });
}

#[test]
fn a_dead_host_in_maintenance_blocks_no_plan_and_still_uses_the_budget() {
    block_on(async {
        let mut sim = Sim::running(1, 3).await;
        sim.world().stop(3);
        sim.world().hosts[3].cut_until = Some(Instant::now() + Duration::from_secs(9999));
        sleep(Duration::from_secs(120)).await;
        assert!(sim.look().await.plan.is_refused());
        sim.spec["hosts"][3]["maintenance"] = true.into();
        sim.converge().await;

        sim.take_starts();
        sim.set_env(1..4, "A", "1");
        let error = sim.failure().await;
        assert!(error.contains("budget") && error.contains("h3"), "{error}");
        assert!(sim.take_starts().is_empty());
        sim.spec["options"]["concurrency"]["workerDisruptionCount"] = 2.into();
        sim.converge().await;
        assert_eq!(sim.take_starts(), [1, 2]);
    });
}

#[test]
fn a_host_that_the_command_broke_gets_no_pods_and_holds_the_run_until_it_is_mended() {
    block_on(async {
        let mut sim = patch_day().await;
        let (intent, command) = (sim.intent, "echo ran >> /log; touch /no-pods".to_owned());
        let is_cordoned = |sim: &Sim| sim.world().nodes["h1"]["spec"]["unschedulable"] == true;
        for _ in 0..2 {
            (sim.intent, sim.command) = (intent, Some(command.clone()));
            assert!(sim.failure().await.contains("a new pod does not start"));
            (sim.intent, sim.command) = Default::default();
            assert!(sim.failure().await.contains("[command-unfinished]"));
            assert!(is_cordoned(&sim));
            assert_eq!(runs(&sim), [0, 1, 0, 0]);
        }
        sim.world().hosts[1].files.remove("/no-pods");
        sim.intent.restart = true;
        sim.apply().await.unwrap();
        assert_eq!(sim.world().leftovers(), [""; 0]);
    });
}

#[test]
fn a_reboot_goes_on_where_it_stopped_only_for_the_same_hosts() {
    for (hosts, expected) in [("worker", [0, 1, 1, 1]), ("h1", [0, 2, 0, 0])] {
        block_on(async {
            let mut sim = Sim::running(1, 3).await;
            (sim.intent.restart, sim.intent.reboot) = (true, true);
            sim.selector = Selector::new(&["worker".to_owned()]);
            sim.spec["hosts"][2]["hooks"]["restart"]["before"] = json!(["test -e /fine"]);
            sim.failure().await;
            sim.world().hosts[2].write("/fine", "", 0o644);
            sim.selector = Selector::new(&[hosts.to_owned()]);
            sim.apply().await.unwrap();
            assert_eq!(boots(&sim), expected);
        });
    }
}

#[test]
fn the_private_address_of_a_controller_that_is_away_stays_in_the_others_files() {
    block_on(async {
        let mut sim = Sim::new(0, &["controller"; 3]);
        sim.spec["hosts"][1]["ssh"]["address"] = "second.example.com".into();
        sim.converge().await;
        assert!(
            sim.world().hosts[0]
                .text("/etc/k0s/k0s.yaml")
                .unwrap()
                .contains("10.0.0.2")
        );
        sim.world().hosts[1].cut_until = Some(Instant::now() + Duration::from_secs(9999));
        sim.spec["hosts"][1]["maintenance"] = true.into();
        assert!(!sim.look().await.plan.has_changes());
    });
}
