//! muster against k0sctl, on real k0s.

use crate::harness::{Lab, NEW, OLD, Ran};
use crate::{measure, ratio, setting, summarise, timed};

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

/// muster's slow runs are rare, so it runs ten times, and k0sctl after every fourth.
pub fn create() {
    let lab = Lab::cluster("bench-create", 3, 3);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for run in 0..setting("RUNS", 10) {
        wipe(&lab);
        let works = [&["apply"][..], &["apply"], &["rebuild", "--force"]];
        let times = works.map(|arguments| timed(|| lab.muster(arguments)));
        println!("muster {times:.2?}");
        ours.push(times);
        if run % 4 != 1 {
            continue;
        }
        wipe(&lab);
        let works = [
            &["apply"][..],
            &["apply"],
            &["reset", "--force"],
            &["apply"],
        ];
        let times = works.map(|arguments| timed(|| k0sctl(&lab, arguments)));
        println!("k0sctl {times:.2?}");
        theirs.push([times[0], times[1], times[2] + times[3]]);
    }
    let names = ["create, s", "no change, s", "rebuild, s"];
    let ours = summarise("Three controllers and three workers: muster", names, &ours);
    let theirs = summarise("The same: k0sctl", names, &theirs);
    let works = ["to create", "with nothing to change", "to rebuild"];
    for (column, work) in works.iter().enumerate() {
        ratio(
            &format!("times as fast {work}"),
            theirs[column] / ours[column],
        );
    }
}

/// Both tools on one cluster, which neither may restart.
pub fn unchanged() {
    let (workers, pods) = (setting("WORKERS", 20), setting("PODS", 60) as u32);
    let lab = Lab::cluster("bench-unchanged", 1, workers);
    k0sctl(&lab, &["apply"]).ok();
    lab.create();
    lab.deploy(pods, pods / 2);
    let pids = lab.pids();
    let round = |_| {
        let theirs = timed(|| k0sctl(&lab, &["apply"]));
        // k0sctl uploads files again, with modes of its own.
        lab.apply();
        [timed(|| lab.muster(&["apply"])), theirs]
    };
    let title = format!("Nothing to change, one controller and {workers} workers, {pods} pods");
    let [ours, theirs] = measure(&title, ["muster, s", "k0sctl, s"], round);
    ratio("times as fast", theirs / ours);
    assert_eq!(lab.pids(), pids);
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
        timed(|| tool(&lab, &["apply"]))
    };
    let title = format!("Upgrading one controller and {workers} workers, 25% budget, {pods} pods");
    let round = |_| [upgrade(&Lab::muster), upgrade(&k0sctl)];
    let [ours, theirs] = measure(&title, ["muster, s", "k0sctl, s"], round);
    ratio("times as fast", theirs / ours);
}
