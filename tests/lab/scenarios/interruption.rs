//! Operators who are cut off, killed or impatient.

use std::time::Duration;

use serde_json::json;

use crate::harness::{Lab, Ran, eventually};
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: a_kill_at_any_step_is_finished_with_one_restart,
        ctrl_c_finishes_the_host_in_flight,
        a_closed_pipe_abandons_nothing,
        a_reboot_waits_for_the_new_boot,
        a_suspended_run_says_that_it_lost_the_lock,
        a_host_rolls_a_change_back_unaided,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("interrupt", 1, 2);
    // The API has to be reached without port forwarding throughout.
    lab.on(
        1,
        "echo 'AllowTcpForwarding no' >/etc/ssh/sshd_config.d/lab.conf; systemctl restart ssh",
    );
    lab.edit(|spec| spec["options"]["drain"]["full"] = true.into());
    lab.create();
    lab.deploy(2, 1);
    lab
}

fn change(lab: &Lab, hosts: std::ops::RangeInclusive<usize>, value: &str) {
    lab.edit_hosts(hosts, |host| host["environment"] = json!({"ROUND": value}));
}

fn a_kill_at_any_step_is_finished_with_one_restart(lab: &Lab) {
    let moments = [
        ("==> stage", 2..=2),
        ("10.77.0.12: staging files", 2..=2),
        ("h2 (10.77.0.12): cordon", 2..=3),
        ("h2 (10.77.0.12): drain", 2..=2),
        ("h2 (10.77.0.12): commit", 2..=2),
        ("10.77.0.12: committing files", 2..=2),
        ("h2 (10.77.0.12): restart", 2..=2),
        ("h2 (10.77.0.12): health", 2..=2),
        ("10.77.0.12: confirming", 2..=3),
        ("h1 (10.77.0.11): health", 1..=1),
    ];
    for (round, (moment, hosts)) in moments.into_iter().enumerate() {
        change(lab, hosts.clone(), &round.to_string());
        let restarts = lab.restarts(|| {
            lab.kill_at(&["apply"], moment);
            lab.apply();
        });
        assert_eq!(
            restarts,
            Vec::from_iter((1..=3).map(|host| usize::from(hosts.contains(&host)))),
            "killed at {moment}"
        );
        assert!(
            hosts
                .into_iter()
                .all(|host| lab.has_env(host, &format!("ROUND={round}")))
        );
        lab.assert_tidy();
    }
    // A kubelet whose only API server has restarted backs off and misses new pods, which would hold
    // up the next scenario's drain.
    for host in 2..=3 {
        lab.on(host, "systemctl restart k0sworker");
        eventually("the kubelet runs", || {
            lab.try_on(host, "pgrep -x kubelet").code == 0
        });
    }
}

fn ctrl_c_finishes_the_host_in_flight(lab: &Lab) {
    change(lab, 2..=3, "interrupted");
    let (run, rest) = lab.run_until(&["apply"], "h2 (10.77.0.12): health");
    lab.run(&["kill", "-INT", &run.id().to_string()]).ok();
    assert!(rest.collect::<String>().contains("the run was stopped"));
    assert_eq!(Ran::of(run).code, 1);
    assert!(lab.has_env(2, "ROUND=interrupted") && !lab.has_env(3, "ROUND=interrupted"));
    lab.assert_tidy();
}

fn a_closed_pipe_abandons_nothing(lab: &Lab) {
    change(lab, 3..=3, "piped");
    let (mut run, rest) = lab.run_until(&["apply"], "h3 (10.77.0.13): cordon");
    drop((rest, run.stdout.take()));
    assert!(run.wait().unwrap().success() && lab.has_env(3, "ROUND=piped"));
    lab.assert_tidy();
}

fn a_reboot_waits_for_the_new_boot(lab: &Lab) {
    let boots = || [2, 3].map(|host| lab.on(host, "cat /proc/sys/kernel/random/boot_id"));
    let before = boots();
    lab.muster(&["restart", "--reboot", "--hosts", "h3"]).ok();
    assert!(boots()[0] == before[0] && boots()[1] != before[1] && lab.is_ready(3));
    lab.assert_converged();
    lab.assert_tidy();
}

fn a_suspended_run_says_that_it_lost_the_lock(lab: &Lab) {
    change(lab, 2..=2, "suspended");
    let restarts = lab.restarts(|| {
        let (run, rest) = lab.run_until(&["apply"], "h2 (10.77.0.12): health");
        let signal = |name: &str| drop(lab.run(&["kill", name, &run.id().to_string()]).ok());
        signal("-STOP");
        lab.await_free_lock();
        lab.apply();
        signal("-CONT");
        let said: String = rest.collect();
        assert!(
            said.contains("the cluster's lock was lost") && said.contains("this run restarted it"),
            "{said}"
        );
        assert_eq!(Ran::of(run).code, 1);
    });
    assert_eq!(restarts, [0, 1, 0]);
    lab.assert_converged();
    lab.assert_tidy();
}

fn a_host_rolls_a_change_back_unaided(lab: &Lab) {
    let revision = || {
        lab.proc(2, "environ")
            .into_iter()
            .find(|entry| entry.starts_with("MUSTER_REVISION="))
    };
    let old = revision();
    change(lab, 2..=2, "cut-off");
    lab.edit(|spec| spec["options"]["rollout"]["healthTimeout"] = "25s".into());
    let (mut run, _rest) = lab.run_until(&["apply"], "h2 (10.77.0.12): health");
    // The operator's packets vanish, as they do when a laptop is closed; no connection is ended.
    lab.run(&[
        "nft",
        "add table inet cut; add chain inet cut out { type filter hook output priority 0; policy drop; }",
    ])
    .ok();
    run.kill().unwrap();
    run.wait().unwrap();
    assert!(lab.has_env(2, "ROUND=cut-off"));
    eventually("the host is back on its old revision", || revision() == old);
    lab.await_free_lock();
    lab.run(&["nft", "delete table inet cut"]).ok();
    std::thread::sleep(Duration::from_secs(1));
    lab.edit(|spec| spec["options"] = json!({}));
    lab.apply();
    lab.assert_tidy();
}
