//! A dual-stack cluster with IPv4 first, on the way from v1.35 to v1.36.

use std::time::Instant;

use serde_json::json;

use crate::harness::{LATEST, Lab, NEXT};
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(set_up: a_rehearsal_finds_that_the_pod_ranges_are_swapped)
}

fn set_up() -> Lab {
    let lab = Lab::cluster("dual-stack", 1, 1);
    lab.use_version(NEXT);
    lab.allow_cgroup_v1();
    lab.add_flag(1..=2, "--ignore-pre-flight-checks");
    for host in 1..=2 {
        lab.on(
            host,
            &format!("ip address add fd77::{host}/64 dev eth0 nodad"),
        );
    }
    lab.edit(|spec| {
        spec["k0s"]["config"]["spec"]["network"]["dualStack"] =
            json!({"enabled": true, "IPv6podCIDR": "fd00::/108", "IPv6serviceCIDR": "fd01::/108"});
    });
    lab.create();
    lab
}

/// The rehearsal comes before the plan, so the planner's own refusal has no part in this.
fn a_rehearsal_finds_that_the_pod_ranges_are_swapped(lab: &Lab) {
    let processes = || lab.on(1, "pgrep -x 'k0s|etcd|kube-.*'");
    let before = processes();
    lab.use_version(LATEST);
    lab.prepare_for_containerd_2(2..=2);
    let failed = lab
        .muster(&["plan", "--rehearse"])
        .fails(&["kube-controller-manager exits", LATEST]);
    assert!(!failed.err.contains("pod-ranges-swapped"), "{}", failed.err);
    println!("{}", failed.err);

    lab.edit(|spec| {
        spec["k0s"]["config"]["spec"]["controllerManager"]["extraArgs"]["cluster-cidr"] =
            "fd00::/108,10.244.0.0/16".into()
    });
    let began = Instant::now();
    let plan = lab.muster(&["plan", "--rehearse"]).ok().out;
    println!("{plan}\nwith the fix, it took {:?}", began.elapsed());
    assert!(plan.contains("[rehearsed]"), "{plan}");
    assert_eq!(processes(), before);
}
