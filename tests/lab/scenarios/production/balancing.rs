//! Control plane load balancing: three controllers behind a virtual IP.

use std::ops::RangeInclusive;

use serde_json::json;

use crate::harness::{Lab, NEW, NEXT, OLD, address, eventually};
use crate::runner::Suite;

/// Lower than the hosts' own, and so first in any sorted list.
const VIP: &str = "10.77.0.2";
const CURL: &str = "curl -fsSm 2 --noproxy '*' --cacert ca.pem --cert admin.pem https://10.77.0.2:6443/api/v1/namespaces/default";

pub fn suite() -> Suite {
    crate::suite!(
        set_up: the_virtual_ip_answers_while_the_controllers_restart,
        the_virtual_ip_comes_back_with_a_restore_and_a_recovery,
        the_virtual_ip_answers_across_two_minors,
        no_host_takes_the_virtual_ip_for_its_own,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("balancing", 3, 0);
    lab.use_version(OLD);
    lab.control(&["images"]);
    use_virtual_ip(&lab);
    lab.create();
    await_one_holder(&lab, 1..=3);
    lab
}

pub fn use_virtual_ip(lab: &Lab) {
    lab.edit(|spec| {
        let instance = json!({"virtualIPs": [format!("{VIP}/16")], "authPass": "lab"});
        spec["k0s"]["config"]["spec"]["network"]["controlPlaneLoadBalancing"] =
            json!({"enabled": true, "type": "Keepalived", "keepalived": {"vrrpInstances": [instance]}});
    });
    (1..=3).for_each(|host| lab.prepare_for_keepalived(host));
}

fn await_one_holder(lab: &Lab, hosts: RangeInclusive<usize>) {
    let holds = |host: &usize| lab.on(*host, "ip -o address").contains(&format!("{VIP}/"));
    eventually("one host answers at the virtual IP", || {
        hosts.clone().filter(holds).count() == 1 && lab.run(&["sh", "-c", CURL]).code == 0
    });
}

/// A client that makes one request after another, each on a new connection, and never tries one again.
/// A connection that is open when the address moves is lost, but the next one is answered. The
/// controllers restart in so many `rounds`.
pub fn assert_always_answered(lab: &Lab, rounds: usize, action: impl FnOnce()) {
    let calls = format!(
        "while sleep 0.05; do {CURL} 2>&1 >/dev/null | sed \"s/^/$(date +%T.%1N) /\" | grep . || echo ok; done & read -r _; kill $!"
    );
    let calls = lab.run_during(&["sh", "-c", &calls], action).out;
    let failed: Vec<&str> = calls.lines().filter(|line| *line != "ok").collect();
    println!(
        "{} of {} requests failed: {failed:?}",
        failed.len(),
        calls.lines().count()
    );
    let outcomes: Vec<bool> = calls.lines().map(|line| line == "ok").collect();
    let has_gap = outcomes.windows(2).any(|pair| pair == [false, false]);
    assert!(
        !has_gap && failed.len() <= 3 * rounds && outcomes.len() > 50,
        "{failed:#?}"
    );
}

fn the_virtual_ip_answers_while_the_controllers_restart(lab: &Lab) {
    lab.edit_hosts(1..=3, |host| host["environment"] = json!({"ROUND": "1"}));
    assert_always_answered(lab, 1, || assert_eq!(lab.apply_restarts(), [1; 3]));
}

fn the_virtual_ip_comes_back_with_a_restore_and_a_recovery(lab: &Lab) {
    lab.muster(&["backup", "-o", "backup.tar.gz"]).ok();
    lab.muster(&["backup", "--verify", "backup.tar.gz"]).ok();
    lab.muster(&["restore", "--force", "backup.tar.gz"]).ok();
    await_one_holder(lab, 1..=3);

    let switch = |how| ["1", "2"].map(|host| lab.control(&[how, host]));
    switch("off");
    lab.muster(&["recover", "--force", "--lost", "10.77.0.11,10.77.0.12"])
        .ok();
    await_one_holder(lab, 3..=3);
    switch("boot");
    lab.apply();
    await_one_holder(lab, 1..=3);
    assert_eq!(lab.members(3), ["h1", "h2", "h3"]);
    lab.assert_converged();
}

fn the_virtual_ip_answers_across_two_minors(lab: &Lab) {
    lab.ask_for_two_minors(NEW, NEXT);
    lab.allow_cgroup_v1();
    assert_always_answered(lab, 1, || assert_eq!(lab.apply_restarts(), [2; 3]));
}

/// A rebuild plans the new cluster while one host still holds it.
fn no_host_takes_the_virtual_ip_for_its_own(lab: &Lab) {
    await_one_holder(lab, 1..=3);
    lab.muster(&["rebuild", "--force", "--keep", "/var/lib/k0s/bin"])
        .ok();
    lab.assert_converged();
    for host in 1..=3 {
        let arguments = lab.on(host, "pgrep -af '[k]ube-apiserver|[e]tcd '");
        for flag in ["--advertise-address=", "--listen-peer-urls=https://"] {
            assert!(
                arguments.contains(&format!("{flag}{}", address(host))),
                "{arguments}"
            );
        }
    }
}
