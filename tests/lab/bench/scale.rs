//! muster against the SSH floor and against itself, on the stand-in with light workers.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::delay::Delayed;
use crate::harness::{Lab, NEW, Ran, address, muster_path};
use crate::{events, measure, ratio, ssh, start_of, timed};

/// One controller and light workers. `stop_time` gives the seconds that pods take to stop on each.
pub fn light(name: &str, size: usize, stop_time: impl Fn(usize) -> String) -> Lab {
    let lab = Lab::cluster(name, 1, size - 1);
    std::fs::copy(lab.k0s(NEW), lab.payload(name)).unwrap();
    (2..=size).for_each(|host| {
        std::fs::write(
            lab.path(&format!("h{host}/root/etc/light-worker")),
            stop_time(host),
        )
        .unwrap()
    });
    lab.edit_hosts(1..=size, |host| {
        (host["k0sBinaryPath"], host["files"], host["useExistingK0s"]) =
            (Value::Null, json!([]), true.into());
        host["k0sInstallPath"] = format!("/opt/lab/{name}").into();
    });
    if !lab
        .run(&["ssh", "-Q", "kex"])
        .out
        .contains("mlkem768x25519")
    {
        lab.edit_hosts(1..=size, |host| {
            host["ssh"]["options"] = json!({"KexAlgorithms": "curve25519-sha256"})
        });
    }
    lab.create();
    lab
}

fn against_floor(lab: &Lab, title: &str, command: &str) -> f64 {
    // A short run is noisy.
    let runs = if lab.size <= 50 { 11 } else { 5 };
    let floor = format!(
        "printf '%s\\n' {} | xargs -P 30 -IHOST {} HOST true",
        (1..=lab.size).map(address).collect::<Vec<_>>().join(" "),
        ssh(lab)
    );
    let muster = format!("ulimit -n 1024; exec {} {command}", muster_path());
    let round = |_| [&floor, &muster].map(|script| timed(|| lab.run(&["sh", "-c", script])));
    let column = format!("muster {command}, s");
    let [floor, muster] = measure(title, runs, ["ssh true, s", &column], round);
    ratio("times the floor", muster / floor);
    muster
}

pub fn noop() {
    let lab = light("bench-noop", 50, |_| String::new());
    let both = |network: &str| {
        against_floor(
            &lab,
            &format!("Nothing to change, 50 hosts{network}"),
            "apply",
        );
        against_floor(
            &lab,
            &format!("The health of 50 hosts{network}"),
            "status --check",
        );
        against_floor(
            &lab,
            &format!("A command on 50 hosts{network}"),
            "exec -- true",
        );
    };
    both("");
    let _relay = Delayed::start(&lab);
    both(", 50 ms round trip");
}

/// Runs muster, and returns its peak memory and the bytes it read, both in MB.
fn watched(lab: &Lab, arguments: &[&str]) -> (Ran, f64, f64) {
    let child = lab.start(arguments);
    let pid = child.id();
    let sampler = std::thread::spawn(move || {
        let field = |file: &str, key: &str| {
            let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
            text.lines()
                .find_map(|line| line.strip_prefix(key))?
                .split_whitespace()
                .next()?
                .parse::<f64>()
                .ok()
        };
        let mut last = (0.0, 0.0);
        while let Some((memory, read)) = field("status", "VmHWM:").zip(field("io", "rchar:")) {
            last = (memory / 1e3, read / 1e6);
            std::thread::sleep(Duration::from_millis(10));
        }
        last
    });
    let ran = Ran::of(child).ok();
    let (memory, read) = sampler.join().unwrap();
    (ran, memory, read)
}

pub fn fleet() {
    let lab = light("bench-fleet", 200, |_| String::new());
    let whole = against_floor(
        &lab,
        "Nothing to change, 200 hosts, 1024 open files",
        "apply",
    );
    measure("Peak memory, 200 hosts", 5, ["MB"], |_| {
        [watched(&lab, &["apply"]).1]
    });
    lab.edit(|spec| spec["hosts"].as_array_mut().unwrap().truncate(50));
    let [quarter] = measure(
        "The first 50 of those hosts",
        5,
        ["muster apply, s"],
        |_| [timed(|| lab.muster(&["apply"]))],
    );
    ratio("times as long for four times the hosts", whole / quarter);
}

/// The seconds that each host spent in each step, in the order that the hosts began.
pub fn steps(events: &[(f64, Value)]) -> Vec<BTreeMap<String, f64>> {
    let mut hosts: Vec<(String, f64, String, BTreeMap<String, f64>)> = Vec::new();
    for (time, event) in events
        .iter()
        .filter(|(_, event)| event["event"] == "step" || event["event"] == "host")
    {
        let (name, step) = (
            event["host"].to_string(),
            event["step"].as_str().unwrap_or_default().to_owned(),
        );
        match hosts.iter_mut().find(|host| host.0 == name) {
            Some((_, since, current, spent)) => {
                *spent.entry(std::mem::replace(current, step)).or_default() +=
                    time - std::mem::replace(since, *time)
            }
            None => hosts.push((name, *time, step, BTreeMap::new())),
        }
    }
    hosts.into_iter().map(|host| host.3).collect()
}

pub fn roll() {
    let lab = light("bench-roll", 21, |host| (1 + host * 5 % 8).to_string());
    lab.edit(|spec| spec["options"]["concurrency"]["workerDisruptionPercent"] = 25.into());
    let evictions = || {
        let metrics = lab.request(1, "GET", "/metrics", None).unwrap();
        let line = metrics.lines().find(|line| {
            line.starts_with("apiserver_request_total{code=\"201\"")
                && line.contains("subresource=\"eviction\"")
        });
        line.map_or(0.0, |line| {
            line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
        })
    };
    let round = |round: usize| {
        // Each round starts with the pods spread evenly.
        lab.kubectl("delete deployment/idle --ignore-not-found --cascade=foreground");
        lab.deploy(60, 30);
        lab.edit_hosts(2..=21, |host| host["environment"] = json!({"ROUND": round}));
        let before = evictions();
        let events = events(lab.muster(&["apply", "--full-drain", "-o", "json"]));
        let hosts = steps(&events);
        let waits = |steps: &BTreeMap<String, f64>| {
            ["drain", "restart", "health", "pods", "workloads"]
                .iter()
                .filter_map(|step| steps.get(*step))
                .sum::<f64>()
        };
        let rest: Vec<f64> = hosts[1..].iter().map(waits).collect();
        let best = waits(&hosts[0])
            + rest
                .iter()
                .copied()
                .fold(rest.iter().sum::<f64>() / 5.0, f64::max);
        let own = hosts
            .iter()
            .map(|steps| steps.values().sum::<f64>() - waits(steps))
            .sum::<f64>()
            / hosts.len() as f64;
        let mean = |step: &String| {
            hosts
                .iter()
                .filter_map(|steps| steps.get(step))
                .sum::<f64>()
                / hosts.len() as f64
        };
        println!(
            "mean seconds: {:.2?}",
            hosts[0]
                .keys()
                .map(|step| (step, mean(step)))
                .collect::<BTreeMap<_, _>>()
        );
        let began = start_of(&events, "roll workers");
        [
            events[events.len() - 1].0 - began,
            best,
            own,
            (evictions() - before) / 60.0,
        ]
    };
    let [actual, best, ..] = measure(
        "Rolling 20 workers, 25% budget, 60 pods",
        3,
        [
            "rollout, s",
            "lower bound, s",
            "own time in a turn, s",
            "evictions a pod",
        ],
        round,
    );
    ratio("times the lower bound", actual / best);
}

pub fn upload() {
    let lab = light("bench-upload", 2, |_| String::new());
    lab.run(&[
        "sh",
        "-c",
        "head -c 250000000 /dev/urandom >blob; for i in 1 2 3 4 5 6 7 8 9 10; do cat blob; done >huge",
    ])
    .ok();
    let send = |name: &str| {
        lab.on(2, "rm -f /srv/*");
        lab.edit_hosts([2], |host| {
            host["files"] = json!([{"src": name, "dstDir": "/srv"}])
        });
        let (ran, memory, _) = watched(&lab, &["apply", "-o", "json"]);
        let events = events(ran);
        let transfer = events
            .iter()
            .position(|(_, event)| event["event"] == "transfer")
            .unwrap();
        [events[transfer + 1].0 - events[transfer].0, memory]
    };
    let race = |title: &str| {
        let cat = format!("{} {} 'cat >/srv/cat' <blob", ssh(&lab), address(2));
        let round = |_| {
            let [muster, memory] = send("blob");
            [timed(|| lab.run(&["sh", "-c", &cat])), muster, memory]
        };
        let [cat, muster, _] = measure(
            title,
            5,
            ["ssh cat, s", "muster, with its check, s", "muster, MB"],
            round,
        );
        ratio("times as long as ssh", muster / cat);
    };
    race("Sending 250 MB");
    let relay = Delayed::start(&lab);
    race("Sending 250 MB, 50 ms round trip");
    drop(relay);
    println!("\nSending 2.5 GB, once: {:.1?} (s, MB)", send("huge"));

    lab.on(2, "touch -a -d @1 /srv/huge");
    let received = || {
        lab.on(2, "awk '/eth0/ { print $2 }' /proc/net/dev")
            .parse::<f64>()
            .unwrap()
            / 1e6
    };
    measure(
        "Nothing to change, with that file",
        5,
        ["muster read, MB", "the host received, MB"],
        |_| {
            let before = received();
            [watched(&lab, &["apply"]).2, received() - before]
        },
    );
    assert_eq!(
        lab.on(2, "stat -c %X /srv/huge"),
        "1",
        "the host read the file"
    );
}

pub fn offline() {
    let directory = tempfile::tempdir().unwrap();
    let validate = |size: usize| {
        let host = |i: usize| {
            format!(
                "  - role: {}\n    ssh: {{address: host{i}}}\n    installFlags: [--labels=n={i}]\n",
                if i < 3 { "controller" } else { "worker" }
            )
        };
        let path = directory.path().join("k0sctl.yaml");
        std::fs::write(
            &path,
            format!(
                "apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\nspec:\n  hosts:\n{}",
                (0..size).map(host).collect::<String>()
            ),
        )
        .unwrap();
        timed(|| {
            Ran::of(
                std::process::Command::new(muster_path())
                    .arg("validate")
                    .arg("-c")
                    .arg(path)
                    .stdout(std::process::Stdio::null())
                    .spawn()
                    .unwrap(),
            )
        })
    };
    let [small, large] = measure("validate", 5, ["500 hosts, s", "5,000 hosts, s"], |_| {
        [500, 5000].map(validate)
    });
    ratio("times as long for ten times the hosts", large / small);

    let plan = |_| {
        let mut cargo = std::process::Command::new("cargo");
        let output = cargo
            .args([
                "test",
                "-q",
                "--lib",
                "api_calls_do_not_grow_with_the_fleet",
                "--",
                "--nocapture",
            ])
            .env("SIM_HOSTS", "500,5000")
            .output()
            .unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let rows: Vec<Vec<f64>> = text
            .lines()
            .filter(|line| line.starts_with("planned"))
            .map(|line| {
                line.split(' ')
                    .filter_map(|word| word.parse().ok())
                    .collect()
            })
            .collect();
        [rows[0][1], rows[1][1], rows[0][2], rows[1][2]]
    };
    let [small, large, ..] = measure(
        "Planning in the simulated fleet, unoptimised build",
        3,
        [
            "500 hosts, s",
            "5,000 hosts, s",
            "API calls at 500",
            "API calls at 5,000",
        ],
        plan,
    );
    ratio("times as long for ten times the hosts", large / small);
}
