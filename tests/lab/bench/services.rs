//! What a client sees of a flag change and of an upgrade, under each way of rolling them out.

use serde_json::json;

use crate::harness::{Lab, NEW, OLD, Ran};
use crate::rival::{k0sctl, wipe};
use crate::{measure, ratio, setting, summarise, timed, traffic};

const WORKERS: [usize; 3] = [2, 3, 4];
const COLUMNS: [&str; 4] = ["s", "pods replaced", "failed, `one`", "failed, `two`"];

/// The figures of `COLUMNS`, for one rollout.
fn roll(lab: &Lab, apply: &dyn Fn() -> Ran) -> [f64; 4] {
    let (mut seconds, mut replaced) = (0.0, 0);
    let [one, two] = traffic::during(lab, || {
        let disturbed = traffic::disturbed(lab, || {
            seconds = timed(apply);
            // A tool that ends before the kubelets have started leaves its gap behind.
            std::thread::sleep(std::time::Duration::from_secs(5));
            traffic::await_servers(lab);
        });
        replaced = disturbed.len();
    });
    println!("  {seconds:.1} s, {replaced} pods: {one:?}, {two:?}");
    [
        seconds,
        replaced as f64,
        one.failed as f64,
        two.failed as f64,
    ]
}

fn has_k0sctl() -> bool {
    std::env::var_os("K0S").is_some() && std::env::var_os("K0SCTL").is_some()
}

/// One edit of the workers, and one way of rolling it out.
#[derive(Clone, Copy)]
struct Contender<'a> {
    name: &'static str,
    lab: &'a Lab,
    /// Makes the edit with a value that is new, and returns what the process then has to show.
    edit: fn(&Lab, usize) -> String,
    apply: fn(&Lab) -> Ran,
}

fn set_flag(lab: &Lab, name: &str, value: String) -> String {
    lab.edit_hosts(WORKERS, |host| {
        let flags = host["installFlags"].as_array_mut().unwrap();
        flags.retain(|flag| !flag.as_str().unwrap().starts_with(name));
        flags.push(format!("{name}={value}").into());
    });
    value
}

fn label(lab: &Lab, serial: usize) -> String {
    set_flag(lab, "--labels", format!("round=r{serial}"))
}

fn log_level(lab: &Lab, _: usize) -> String {
    let is_raised = lab
        .proc(WORKERS[0], "cmdline")
        .concat()
        .contains("kubelet=2");
    set_flag(
        lab,
        "--logging",
        format!("kubelet={}", if is_raised { 0 } else { 2 }),
    )
}

fn variable(lab: &Lab, serial: usize) -> String {
    lab.edit_hosts(WORKERS, |host| {
        host["environment"] = json!({"ROUND": serial})
    });
    format!("ROUND={serial}")
}

/// One timed run. It counts only if the workers alone have restarted, and their processes have the edit.
fn turn(contender: &Contender, serial: usize) -> [f64; 4] {
    let Contender {
        name,
        lab,
        edit,
        apply,
    } = contender;
    let value = edit(lab, serial);
    let mut figures = [0.0; 4];
    let restarts = lab.restarts(|| figures = roll(lab, &|| apply(lab)));
    assert_eq!(restarts, [0, 1, 1, 1], "{name}");
    for host in WORKERS {
        let process = [lab.proc(host, "cmdline"), lab.proc(host, "environ")].concat();
        assert!(
            process.concat().contains(&value),
            "{name}: h{host} lacks {value}"
        );
    }
    figures
}

/// The contenders take turns under these servers.
fn race(title: &str, servers: &str, contenders: &[Contender], serial: &mut usize) {
    let mut labs = Vec::from_iter(contenders.iter().map(|contender| contender.lab));
    labs.sort_by_key(|lab| &lab.dir);
    labs.dedup_by_key(|lab| lab.dir.clone());
    for lab in labs {
        lab.kubectl("delete deployments,statefulsets --all --cascade=foreground");
        traffic::deploy(lab, servers);
    }
    let mut rounds = vec![Vec::new(); contenders.len()];
    for _ in 0..setting("RUNS", 3) {
        for (contender, rounds) in contenders.iter().zip(&mut rounds) {
            *serial += 1;
            rounds.push(turn(contender, *serial));
        }
    }
    let mut seconds = Vec::new();
    for (contender, rounds) in contenders.iter().zip(&rounds) {
        seconds.push(summarise(&format!("{title}: {}", contender.name), COLUMNS, rounds)[0]);
    }
    for (other, time) in contenders.iter().zip(&seconds).skip(1) {
        ratio(
            &format!("times as long as {}", other.name),
            seconds[0] / time,
        );
    }
}

/// Each tool has a cluster of its own, as k0sctl restarts a controller whose k0s.yaml muster has written.
fn cluster(name: &str, create: fn(&Lab) -> Ran) -> Lab {
    let lab = Lab::cluster(name, 1, 3);
    lab.use_version_under_test();
    create(&lab).ok();
    lab.fetch_kubeconfig();
    lab
}

pub fn flag() {
    let by_muster: fn(&Lab) -> Ran = |lab| lab.muster(&["apply"]);
    let by_k0sctl: fn(&Lab) -> Ran = |lab| k0sctl(lab, &["apply"]);
    let ours = cluster("bench-services", by_muster);
    let theirs = has_k0sctl().then(|| cluster("bench-rival", by_k0sctl));
    let muster = Contender {
        name: "a label",
        lab: &ours,
        edit: label,
        apply: by_muster,
    };
    let mut main = vec![
        muster,
        Contender {
            name: "a label, with --no-drain",
            apply: |lab| lab.muster(&["apply", "--no-drain"]),
            ..muster
        },
    ];
    main.extend(theirs.as_ref().map(|lab| Contender {
        name: "a label, with k0sctl",
        lab,
        edit: label,
        apply: by_k0sctl,
    }));
    let other_edits = [
        Contender {
            name: "a variable",
            edit: variable,
            ..muster
        },
        Contender {
            name: "a log level",
            edit: log_level,
            ..muster
        },
    ];
    let all_edits = [&main[..], &other_edits].concat();
    let drained = Contender {
        name: "a label, with --full-drain",
        apply: |lab| lab.muster(&["apply", "--full-drain"]),
        ..muster
    };

    let quick = include_str!("../services.yaml");
    let slow = quick.replace(
        "periodSeconds: 1",
        "periodSeconds: 2\n                successThreshold: 3",
    );
    let serial = &mut 0;
    if ours.resets_readiness() {
        race(
            "Two replicas",
            &quick.replace("replicas: 1", "replicas: 2"),
            &all_edits,
            serial,
        );
        race("One replica, successThreshold 3", &slow, &main, serial);
    } else {
        race("One replica, successThreshold 3", &slow, &all_edits, serial);
        race("One replica", quick, &[drained], serial);
    }
}

fn upgrade_with(lab: &Lab, name: &str, apply: &dyn Fn() -> Ran) {
    let round = |_| {
        wipe(lab);
        lab.use_version(OLD);
        apply().ok();
        lab.fetch_kubeconfig();
        traffic::deploy(lab, include_str!("../services.yaml"));
        lab.use_version(NEW);
        roll(lab, apply)
    };
    measure(
        &format!("An upgrade under 20 requests a second: {name}"),
        2,
        COLUMNS,
        round,
    );
}

pub fn upgrade() {
    let lab = Lab::cluster("bench-services", 1, 3);
    let muster = || lab.muster(&["apply"]);
    upgrade_with(&lab, "muster", &muster);
    lab.restoring_the_file(|| {
        lab.edit(|spec| spec["options"]["drain"]["strategy"] = "evict".into());
        upgrade_with(&lab, "muster with `drain.strategy: evict`", &muster);
    });
    if has_k0sctl() {
        upgrade_with(&lab, "k0sctl", &|| k0sctl(&lab, &["apply"]));
    }
}

/// The forecast against the result. The first run has no history to go by.
pub fn forecast() {
    let workers = setting("WORKERS", 20);
    let lab = Lab::cluster("bench-forecast", 1, workers);
    lab.use_version_under_test();
    lab.create();
    traffic::deploy(&lab, include_str!("../services.yaml"));
    lab.deploy(workers as u32, workers as u32 / 2);
    let mut serial = 0;
    let mut against_result = |arguments: &[&str]| {
        serial += 1;
        lab.edit_hosts(2..=lab.size, |host| {
            host["environment"] = json!({"ROUND": serial})
        });
        let plan = lab
            .muster(&[&["plan", "-o", "json"], arguments].concat())
            .ok();
        let plan: serde_json::Value = serde_json::from_str(&plan.out).unwrap();
        let expected = plan["forecast"]["seconds"].as_f64().unwrap();
        let taken = timed(|| lab.muster(&[&["apply"], arguments].concat()));
        println!("  {arguments:?}: forecast {expected} s, result {taken:.0} s");
        [expected, taken, expected / taken]
    };
    let columns = ["forecast, s", "result, s", "forecast / result"];
    summarise(
        "A safe change, with no history",
        columns,
        &[against_result(&[])],
    );
    measure("A safe change", 2, columns, |_| against_result(&[]));
    measure("A drained change", 2, columns, |_| {
        against_result(&["--full-drain"])
    });
}
