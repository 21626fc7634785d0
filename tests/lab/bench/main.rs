//! The benchmark: `make bench`, or `make bench ONLY='noop upload'`. Contenders take turns on one
//! lab, `RUNS` times if that is set, and each figure is a median with its range.

mod delay;
#[allow(dead_code, reason = "the scenarios use the rest of it")]
#[path = "../scenarios/harness/mod.rs"]
mod harness;
mod many;
mod restore;
mod rival;
mod scale;
mod services;
#[allow(dead_code, reason = "the scenarios use the rest of it")]
#[path = "../scenarios/traffic.rs"]
mod traffic;

use std::time::Instant;

use serde_json::Value;

use harness::{Lab, Ran};

pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

pub fn timed(work: impl FnOnce() -> Ran) -> f64 {
    let began = Instant::now();
    work().ok();
    began.elapsed().as_secs_f64()
}

/// Prints the median and the range of each column of `rounds`, and returns the medians.
pub fn summarise<const N: usize>(title: &str, names: [&str; N], rounds: &[[f64; N]]) -> [f64; N] {
    println!("\n{title} ({} runs)", rounds.len());
    std::array::from_fn(|column| {
        let mut values: Vec<f64> = rounds.iter().map(|round| round[column]).collect();
        values.sort_by(f64::total_cmp);
        let median = f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2]);
        println!(
            "  {:28} {median:9.3}  ({:.3} to {:.3})",
            names[column],
            values[0],
            values[values.len() - 1]
        );
        median
    })
}

/// Runs `round` `runs` times, unless `RUNS` says otherwise, and summarises it.
pub fn measure<const N: usize>(
    title: &str,
    runs: usize,
    names: [&str; N],
    round: impl FnMut(usize) -> [f64; N],
) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..setting("RUNS", runs)).map(round).collect();
    summarise(title, names, &rounds)
}

pub fn ratio(what: &str, value: f64) {
    println!("  => {value:.2} {what}");
}

/// An apply's events, each with its time in seconds.
pub fn events(ran: Ran) -> Vec<(f64, Value)> {
    let stamped = |event: Value| {
        (
            humantime::parse_rfc3339(event["time"].as_str().unwrap())
                .unwrap()
                .duration_since(std::time::UNIX_EPOCH)
                .unwrap()
                .as_secs_f64(),
            event,
        )
    };
    ran.ok()
        .out
        .lines()
        .map(|line| stamped(serde_json::from_str(line).unwrap()))
        .collect()
}

/// The time at which a phase began.
pub fn start_of(events: &[(f64, Value)], phase: &str) -> f64 {
    let found = events.iter().find(|(_, event)| event["name"] == phase);
    found.unwrap().0
}

/// `ssh` with muster's key exchange and cipher, where this OpenSSH has them.
pub fn ssh(lab: &Lab) -> String {
    let kex = if lab
        .run(&["ssh", "-Q", "kex"])
        .out
        .contains("mlkem768x25519")
    {
        "mlkem768x25519-sha256"
    } else {
        "curve25519-sha256"
    };
    format!(
        "ssh -i key -o KexAlgorithms={kex} -c aes128-gcm@openssh.com -o StrictHostKeyChecking=accept-new"
    )
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [command, hosts] = &arguments[..]
        && command == "delay"
    {
        return delay::serve(hosts.parse().unwrap());
    }
    let rows: [(&str, fn()); 13] = [
        ("services", services::flag),
        ("services-upgrade", services::upgrade),
        ("forecast", services::forecast),
        ("restore", restore::against_rebuild),
        ("noop", scale::noop),
        ("many", many::compare),
        ("fleet", scale::fleet),
        ("roll", scale::roll),
        ("upload", scale::upload),
        ("offline", scale::offline),
        ("create", rival::create),
        ("unchanged", rival::unchanged),
        ("upgrade", rival::upgrade),
    ];
    for (name, run) in rows
        .into_iter()
        .filter(|(name, _)| arguments.is_empty() || arguments.iter().any(|wanted| wanted == name))
    {
        match (
            matches!(name, "create" | "unchanged" | "upgrade"),
            std::env::var_os("K0S").is_some(),
            std::env::var_os("K0SCTL").is_some(),
        ) {
            _ if name.starts_with("services") || matches!(name, "forecast" | "restore") => run(),
            (true, true, true) | (false, false, _) => run(),
            (true, ..) => println!("\n{name}: needs K0S and K0SCTL"),
            (false, true, _) => assert!(
                std::process::Command::new(std::env::current_exe().unwrap())
                    .arg(name)
                    .env_remove("K0S")
                    .status()
                    .unwrap()
                    .success()
            ),
        }
    }
}
