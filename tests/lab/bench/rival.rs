//! muster against k0sctl, on real k0s.

use crate::harness::{Lab, NEW, OLD, Ran};
use crate::{measure, ratio, setting, timed};

pub fn k0sctl(lab: &Lab, arguments: &[&str]) -> Ran {
    Ran::of(
        lab.lab(&["run", &std::env::var("K0SCTL").unwrap()])
            .args(arguments)
            .env("DISABLE_TELEMETRY", "true")
            .env("DISABLE_UPGRADE_CHECK", "true")
            .spawn()
            .unwrap(),
    )
}

pub fn wipe(lab: &Lab) {
    (1..=lab.size).for_each(|host| drop(lab.control(&["wipe", &host.to_string()])));
}

/// `medians` alternates between muster's and k0sctl's.
fn compare(medians: &[f64], works: &[&str]) {
    medians
        .chunks(2)
        .zip(works)
        .for_each(|(pair, work)| ratio(&format!("times as fast {work}"), pair[1] / pair[0]));
}

pub fn create() {
    let lab = Lab::cluster("bench-create", 3, 3);
    let round = |_| {
        wipe(&lab);
        let ours = [&["apply"][..], &["apply"], &["rebuild", "--force"]]
            .map(|arguments| timed(|| lab.muster(arguments)));
        wipe(&lab);
        let theirs = [
            &["apply"][..],
            &["apply"],
            &["reset", "--force"],
            &["apply"],
        ]
        .map(|arguments| timed(|| k0sctl(&lab, arguments)));
        println!("muster {ours:.2?}, k0sctl {theirs:.2?}");
        [
            ours[0],
            theirs[0],
            ours[1],
            theirs[1],
            ours[2],
            theirs[2] + theirs[3],
        ]
    };
    let names = [
        "muster creates, s",
        "k0sctl creates, s",
        "muster, no change, s",
        "k0sctl, no change, s",
        "muster rebuild, s",
        "k0sctl reset and apply, s",
    ];
    let medians = measure("Three controllers and three workers", names, round);
    compare(
        &medians,
        &["to create", "with nothing to change", "to rebuild"],
    );
}

/// The lab's workload, with pods that take 1 to 8 s to stop, by node, as in `scale::roll`.
fn slow_workload() -> String {
    let slow = r#"imagePullPolicy: Never
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          command: [/bin/sh, -c, "trap 'sleep $((1 + ${NODE#h} * 5 % 8)); exit 0' TERM; sleep 999999 & wait"]"#;
    include_str!("../workload.yaml").replace("imagePullPolicy: Never", slow)
}

pub fn upgrade() {
    let (workers, pods) = (setting("WORKERS", 20), setting("PODS", 60) as u32);
    let lab = Lab::cluster("bench-upgrade", 1, workers);
    lab.edit(|spec| spec["options"]["concurrency"]["workerDisruptionPercent"] = 25.into());
    let upgrade = |tool: &dyn Fn(&Lab, &[&str]) -> Ran| {
        wipe(&lab);
        lab.use_version(OLD);
        tool(&lab, &["apply"]).ok();
        if pods > 0 {
            lab.fetch_kubeconfig();
            lab.deploy_from(&slow_workload(), pods, pods / 2);
        }
        lab.use_version(NEW);
        [(); 2].map(|()| timed(|| tool(&lab, &["apply"])))
    };
    let round = |_| {
        let (ours, theirs) = (upgrade(&Lab::muster), upgrade(&k0sctl));
        println!("muster {ours:.2?}, k0sctl {theirs:.2?}");
        [ours[0], theirs[0], ours[1], theirs[1]]
    };
    let names = [
        "muster upgrades, s",
        "k0sctl upgrades, s",
        "muster, no change, s",
        "k0sctl, no change, s",
    ];
    let medians = measure(
        &format!("One controller and {workers} workers, 25% budget, {pods} pods"),
        names,
        round,
    );
    compare(&medians, &["to upgrade", "with nothing to change"]);
}
