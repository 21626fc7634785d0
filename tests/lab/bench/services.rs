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
struct Contender {
    name: &'static str,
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

/// The contenders take turns on one cluster. A run counts only if every worker's process has the edit.
fn race(lab: &Lab, title: &str, contenders: &[&Contender], serial: &mut usize) {
    let mut rounds = vec![Vec::new(); contenders.len()];
    for _ in 0..setting("RUNS", 5) {
        for (contender, rounds) in contenders.iter().zip(&mut rounds) {
            *serial += 1;
            let value = (contender.edit)(lab, *serial);
            rounds.push(roll(lab, &|| (contender.apply)(lab)));
            for host in WORKERS {
                let process = [lab.proc(host, "cmdline"), lab.proc(host, "environ")].concat();
                assert!(
                    process.concat().contains(&value),
                    "{}: h{host} lacks {value}",
                    contender.name
                );
            }
            // k0sctl leaves the Node's labels as they were, and the files with modes of its own.
            assert_eq!(lab.apply_restarts(), [0; 4]);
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

pub fn flag() {
    let contender = |name, edit, apply| Contender { name, edit, apply };
    let muster = contender(
        "a label",
        label as fn(&Lab, usize) -> String,
        (|lab| lab.muster(&["apply"])) as fn(&Lab) -> Ran,
    );
    let undrained = contender("a label, with --no-drain", label, |lab| {
        lab.muster(&["apply", "--no-drain"])
    });
    let rival = contender("a label, with k0sctl", label, |lab| k0sctl(lab, &["apply"]));
    let others = [
        contender("a variable", variable, muster.apply),
        contender("a log level", log_level, muster.apply),
    ];
    let drained = contender("a label, with --full-drain", label, |lab| {
        lab.muster(&["apply", "--full-drain"])
    });
    let mut main = vec![&muster, &undrained];
    main.extend(has_k0sctl().then_some(&rival));

    let lab = Lab::cluster("bench-services", 1, 3);
    lab.use_version_under_test();
    lab.create();
    let quick = include_str!("../services.yaml");
    let deploy = |servers: &str| {
        lab.kubectl("delete deployments,statefulsets --all --cascade=foreground");
        traffic::deploy(&lab, servers);
    };
    let mut serial = 0;
    deploy(quick);
    race(
        &lab,
        "One replica",
        &[&main[..], &Vec::from_iter(&others)].concat(),
        &mut serial,
    );
    deploy(&quick.replace(
        "periodSeconds: 1",
        "periodSeconds: 2\n                successThreshold: 3",
    ));
    race(&lab, "One replica, successThreshold 3", &main, &mut serial);
    if lab.resets_readiness() {
        deploy(&quick.replace("replicas: 1", "replicas: 2"));
        race(&lab, "Two replicas", &main, &mut serial);
    } else {
        deploy(quick);
        race(&lab, "One replica", &[&drained], &mut serial);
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
    measure("A safe change", columns, |_| against_result(&[]));
    measure("A drained change", columns, |_| {
        against_result(&["--full-drain"])
    });
}
