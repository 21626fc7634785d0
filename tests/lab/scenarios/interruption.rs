//! Operators who are cut off, killed or impatient.

use std::io::{BufRead, BufReader};
use std::process::Child;
use std::time::Duration;

use serde_json::json;

use crate::harness::{Lab, Ran, eventually};

#[test]
fn a_run_can_be_stopped_anywhere() {
    let lab = Lab::cluster("interrupt", 1, 2);
    // The API has to be reached without port forwarding throughout.
    lab.on(
        1,
        "echo 'AllowTcpForwarding no' >/etc/ssh/sshd_config.d/lab.conf; systemctl restart ssh",
    );
    kill_at(&lab, "10.77.0.11: health");
    kill_at(&lab, "10.77.0.13: health");
    lab.create();
    assert_eq!(lab.starts(), [1, 1, 1]);
    lab.assert_tidy();
    lab.deploy(2, 1);
    kills_are_followed_by_one_apply(&lab);
    ctrl_c_finishes_the_host_in_flight(&lab);
    a_closed_pipe_abandons_nothing(&lab);
    a_reboot_is_a_turn(&lab);
    a_host_undoes_a_change_unaided(&lab);
}

/// Starts an apply, and returns once it has logged `moment`.
fn run_until(lab: &Lab, moment: &str) -> (Child, impl Iterator<Item = String> + use<>) {
    let mut run = lab.start(&["apply", "--debug"]);
    let mut lines = BufReader::new(run.stderr.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let mut seen = Vec::new();
    assert!(
        lines
            .by_ref()
            .inspect(|line| seen.push(line.clone()))
            .any(|line| line.contains(moment)),
        "no `{moment}` in {seen:#?}"
    );
    (run, lines)
}

fn kill_at(lab: &Lab, moment: &str) {
    let (mut run, _rest) = run_until(lab, moment);
    run.kill().unwrap();
    run.wait().unwrap();
    eventually("the lock is free", || {
        lab.try_on(1, "test ! -e /run/muster/lock").code == 0
    });
}

fn change(lab: &Lab, hosts: std::ops::RangeInclusive<usize>, value: &str) {
    lab.edit_hosts(hosts, |host| host["environment"] = json!({"ROUND": value}));
}

fn kills_are_followed_by_one_apply(lab: &Lab) {
    let moments = [
        ("==> stage", 2..=2),
        ("10.77.0.12: staging files", 2..=2),
        ("10.77.0.12: cordon", 2..=3),
        ("10.77.0.12: drain", 2..=2),
        ("10.77.0.12: swap", 2..=2),
        ("10.77.0.12: swapping files", 2..=2),
        ("10.77.0.12: restart", 2..=2),
        ("10.77.0.12: health", 2..=2),
        ("10.77.0.12: confirming", 2..=3),
        ("10.77.0.11: health", 1..=1),
    ];
    for (round, (moment, hosts)) in moments.into_iter().enumerate() {
        change(lab, hosts.clone(), &round.to_string());
        let restarts = lab.restarts(|| {
            kill_at(lab, moment);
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
}

fn ctrl_c_finishes_the_host_in_flight(lab: &Lab) {
    change(lab, 2..=3, "interrupted");
    let (run, rest) = run_until(lab, "10.77.0.12: health");
    lab.run(&["kill", "-INT", &run.id().to_string()]).ok();
    assert!(rest.collect::<String>().contains("the run was stopped"));
    assert_eq!(Ran::of(run).code, 1);
    assert!(lab.has_env(2, "ROUND=interrupted") && !lab.has_env(3, "ROUND=interrupted"));
    lab.assert_tidy();
}

fn a_closed_pipe_abandons_nothing(lab: &Lab) {
    let (mut run, rest) = run_until(lab, "10.77.0.13: cordon");
    drop((rest, run.stdout.take()));
    assert!(run.wait().unwrap().success() && lab.has_env(3, "ROUND=interrupted"));
    lab.assert_tidy();
}

fn a_reboot_is_a_turn(lab: &Lab) {
    let boots = || [2, 3].map(|host| lab.on(host, "cat /proc/sys/kernel/random/boot_id"));
    let before = boots();
    lab.muster(&["restart", "--reboot", "--hosts", "h3"]).ok();
    assert!(boots()[0] == before[0] && boots()[1] != before[1] && lab.is_ready(3));
    lab.assert_converged();
    lab.assert_tidy();
}

fn a_host_undoes_a_change_unaided(lab: &Lab) {
    let revision = || {
        lab.proc(2, "environ")
            .into_iter()
            .find(|entry| entry.starts_with("MUSTER_REVISION="))
    };
    let old = revision();
    change(lab, 2..=2, "cut-off");
    lab.edit(|spec| spec["options"]["rollout"]["healthTimeout"] = "25s".into());
    let (mut run, _rest) = run_until(lab, "10.77.0.12: health");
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
    eventually("the dead holder's lock is free", || {
        lab.try_on(1, "test ! -e /run/muster/lock").code == 0
    });
    lab.run(&["nft", "delete table inet cut"]).ok();
    std::thread::sleep(Duration::from_secs(1));
    lab.edit(|spec| spec["options"] = json!({}));
    lab.apply();
    lab.assert_tidy();
}
