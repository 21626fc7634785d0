//! muster against k0sctl, on real k0s.

use crate::harness::{Lab, NEW, OLD, Ran, eventually};
use crate::{measure, ratio, setting, summarise, timed, traffic};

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

/// Both tools on one cluster, which neither may restart. k0sctl has all its runs first, as it restarts a
/// controller whose k0s.yaml muster has written.
pub fn unchanged() {
    let (workers, pods) = (setting("WORKERS", 20), setting("PODS", 60) as u32);
    let lab = Lab::cluster("bench-unchanged", 1, workers);
    k0sctl(&lab, &["apply"]).ok();
    lab.fetch_kubeconfig();
    lab.deploy(pods, pods / 2);
    let pids = lab.pids();
    let title = format!("Nothing to change, one controller and {workers} workers, {pods} pods");
    let [theirs] = measure(&title, 5, ["k0sctl, s"], |_| {
        [timed(|| k0sctl(&lab, &["apply"]))]
    });
    lab.apply();
    let [ours] = measure("The same", 5, ["muster, s"], |_| {
        [timed(|| lab.muster(&["apply"]))]
    });
    assert_eq!(lab.pids(), pids);
    ratio("times as fast", theirs / ours);
}

/// The lab's workload as servers behind a Service. They take 1 to 8 s to stop, by node, as in `scale::roll`.
fn slow_servers() -> String {
    let slow = r#"imagePullPolicy: Never
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          command:
            - /bin/sh
            - -c
            - |
              trap 'sleep $((1 + ${NODE#h} * 5 % 8)); exit 0' TERM
              echo ok >/index.html
              busybox httpd -f -p 8080 -h / & wait"#;
    let service = "{apiVersion: v1, kind: Service, metadata: {name: idle}, spec: {clusterIP: 10.96.1.3, selector: {app: idle}, ports: [{port: 8080}]}}";
    let workload = include_str!("../workload.yaml").replace("imagePullPolicy: Never", slow);
    format!("{workload}---\n{service}\n")
}

/// The seconds of one tool's upgrade, and the requests that fail to the many servers and to a lone one.
fn upgrade_with(lab: &Lab, pods: u32, tool: fn(&Lab, &[&str]) -> Ran) -> [f64; 3] {
    wipe(lab);
    lab.use_version(OLD);
    tool(lab, &["apply"]).ok();
    lab.fetch_kubeconfig();
    traffic::deploy(lab, include_str!("../services.yaml"));
    lab.kubectl("delete deployment/two statefulset/three");
    lab.deploy_from(&slow_servers(), pods, pods / 2);
    lab.use_version(NEW);
    let mut seconds = 0.0;
    let counts = traffic::to_each(lab, &["many=10.96.1.3:8080", "one=10.96.1.1:8080"], || {
        seconds = timed(|| tool(lab, &["apply"]));
        eventually("the lone server is Ready", || {
            traffic::ready(lab, "one") > Some(0)
        });
    });
    println!("  {seconds:.1} s: {counts:?}");
    [seconds, counts[0].failed as f64, counts[1].failed as f64]
}

pub fn upgrade() {
    let (workers, pods) = (setting("WORKERS", 20), setting("PODS", 60) as u32);
    let lab = Lab::cluster("bench-upgrade", 1, workers);
    lab.edit(|spec| spec["options"]["concurrency"]["workerDisruptionPercent"] = 25.into());
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..setting("RUNS", 1) {
        ours.push(upgrade_with(&lab, pods, Lab::muster));
        theirs.push(upgrade_with(&lab, pods, k0sctl));
    }
    let title = format!("Upgrading one controller and {workers} workers, 25% budget, {pods} pods");
    let names = ["s", "failed, many replicas", "failed, one replica"];
    let [ours, ..] = summarise(&format!("{title}: muster"), names, &ours);
    let [theirs, ..] = summarise("The same: k0sctl", names, &theirs);
    ratio("times as fast", theirs / ours);
}
