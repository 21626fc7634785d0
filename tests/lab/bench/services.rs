//! What a client sees of a flag change and of an upgrade, under each way of rolling them out.

use serde_json::json;

use crate::harness::{Lab, NEW, OLD, Ran};
use crate::rival::{k0sctl, wipe};
use crate::{events, measure, ratio, timed, traffic};

/// How long a server takes to start and to stop.
const START: f64 = 20.0;
const STOP: f64 = 2.0;
/// For how long muster lets proxies learn of a new pod.
const SETTLE: f64 = 2.0;

/// The three workers' mean seconds from the restart to running pods.
fn restart_time(events: &[(f64, serde_json::Value)]) -> f64 {
    let times = |step: &str| -> f64 {
        events
            .iter()
            .filter(|(_, event)| event["step"] == step)
            .map(|(time, _)| time)
            .sum()
    };
    (times("confirm") - times("restart")) / 3.0
}

/// How many pods of each workload are on each worker.
fn placement(lab: &Lab) -> [[usize; 3]; 3] {
    ["h2", "h3", "h4"].map(|node| {
        ["one", "two", "three"].map(|app| {
            traffic::pods(lab, app)
                .unwrap()
                .iter()
                .filter(|pod| pod["spec"]["nodeName"] == node)
                .count()
        })
    })
}

/// Each workload moves one pod at a time. A Deployment's replacement starts before the original
/// stops, and the StatefulSet's after, so its last may start during the restart.
fn turn([one, two, three]: [usize; 3], restart: f64) -> f64 {
    let doubled = one.max(two) as f64 * (START + SETTLE) + if one + two > 0 { STOP } else { 0.0 };
    let evicted = if three > 0 {
        three as f64 * (STOP + START + SETTLE) - START - SETTLE + restart.max(START)
    } else {
        0.0
    };
    (doubled + restart).max(evicted)
}

/// One worker at a time. The canary's pods have only nodes to go to that are still to restart, so
/// they move twice; this tries every way of sharing them out.
fn best_schedule([canary, second, third]: [[usize; 3]; 3], restart: f64) -> f64 {
    let mut best = f64::INFINITY;
    for way in 0..4usize.pow(3) {
        let share = |app: usize| (way / 4usize.pow(app as u32) % 4).min(canary[app]);
        let second = std::array::from_fn(|app| second[app] + share(app));
        let third = std::array::from_fn(|app| third[app] + canary[app] - share(app));
        best = best.min(
            [canary, second, third]
                .map(|pods| turn(pods, restart))
                .iter()
                .sum(),
        );
    }
    best
}

/// The failed requests to both Services, the seconds, and what `apply` printed.
fn roll(lab: &Lab, apply: &dyn Fn() -> Ran) -> (f64, f64, f64, String) {
    let (mut seconds, mut out) = (0.0, String::new());
    let [one, two] = traffic::during(lab, || {
        seconds = timed(|| {
            let ran = apply();
            out.clone_from(&ran.out);
            ran
        });
        // A tool that ends early leaves its gap behind.
        traffic::await_servers(lab);
    });
    println!("  {seconds:.0} s: {one:?}, {two:?}");
    (one.failed as f64, two.failed as f64, seconds, out)
}

fn contender(lab: &Lab, name: &str, is_safe: bool, apply: &dyn Fn() -> Ran) {
    let round = |_| {
        wipe(lab);
        lab.edit_hosts(2..=4, |host| host["installFlags"] = json!([]));
        lab.use_version(OLD);
        apply().ok();
        lab.fetch_kubeconfig();
        traffic::deploy(lab, include_str!("../services.yaml"));
        let pods = placement(lab);
        lab.add_flag(2..=4, "--labels=tier=web");
        let flag = roll(lab, apply);
        if is_safe {
            let printed = Ran {
                code: 0,
                out: flag.3,
                err: String::new(),
            };
            ratio(
                "times the best schedule, for the flag change",
                flag.2 / best_schedule(pods, restart_time(&events(printed))),
            );
        }
        lab.use_version(NEW);
        let upgrade = roll(lab, apply);
        [flag.0, flag.1, flag.2, upgrade.0, upgrade.1, upgrade.2]
    };
    let names = [
        "flag: failed, one replica",
        "flag: failed, two replicas",
        "flag: s",
        "upgrade: failed, one",
        "upgrade: failed, two",
        "upgrade: s",
    ];
    measure(
        &format!("Three workers under 20 requests a second: {name}"),
        names,
        round,
    );
}

pub fn compare() {
    let lab = Lab::cluster("bench-services", 1, 3);
    let muster = || lab.muster(&["apply", "-o", "json"]);
    contender(&lab, "muster", true, &muster);
    lab.restoring_the_file(|| {
        lab.edit(|spec| spec["options"]["drain"]["strategy"] = "evict".into());
        contender(&lab, "muster with `drain.strategy: evict`", false, &muster);
    });
    if std::env::var_os("K0S").is_some() && std::env::var_os("K0SCTL").is_some() {
        contender(&lab, "k0sctl", false, &|| k0sctl(&lab, &["apply"]));
    } else {
        println!("\nservices: k0sctl's figures need K0S and K0SCTL");
    }
}
