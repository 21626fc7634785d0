//! The promises, judged from outside on real hosts: by PIDs, `/proc`, the journal and the API.
//! They run on the stand-in, or on real k0s when `K0S` is set.

mod access;
mod adoption;
mod backups;
mod bare;
mod binaries;
mod canary;
mod converge;
#[path = "../../corpus.rs"]
mod corpus;
mod credentials;
mod edits;
mod faults;
mod fleet;
mod harness;
mod health;
mod hooks;
mod in_place;
mod install;
mod interruption;
mod kept;
mod kube_proxy;
mod lifecycle;
mod losses;
mod manual;
mod moves;
mod objects;
mod production;
mod reach;
mod rebuild;
mod recover;
mod rehearsal;
mod release_page;
mod restore;
mod runner;
mod secrets;
mod services;
mod single;
mod site;
mod skew;
mod ssh;
mod sudo;
mod traffic;
mod watch;

/// The suites of `make test`.
const CORE: [&str; 5] = ["faults", "lifecycle", "converge", "single", "bare"];

/// The longest come first, so that the labs that run side by side end together.
fn main() -> std::process::ExitCode {
    let mut filters: Vec<String> = std::env::args().skip(1).collect();
    let is_part = filters.first().is_some_and(|first| first.starts_with("--"));
    let part = if is_part {
        filters.remove(0)
    } else {
        String::new()
    };
    if part == "--production" {
        // Three of these labs at once overload two cores, and requests then time out.
        return runner::run(production::suites(), &filters, 2);
    }
    let mut suites = vec![
        manual::guides::suite(),
        manual::keys::suite(),
        restore::suite(),
        recover::suite(),
        health::suite(),
        moves::suite(),
        services::suite(),
        in_place::suite(),
        canary::suite(),
        faults::suite(),
        interruption::suite(),
        lifecycle::suite(),
        converge::suite(),
        fleet::suite(),
        objects::suite(),
        sudo::suite(),
        backups::suite(),
        rebuild::suite(),
        site::suite(),
        reach::suite(),
        skew::suite(),
        rehearsal::suite(),
        kept::suite(),
        losses::suite(),
        hooks::suite(),
        ssh::suite(),
        adoption::suite(),
        binaries::suite(),
        install::suite(),
        single::suite(),
        bare::suite(),
    ];
    match part.as_str() {
        "--core" => suites.retain(|suite| CORE.contains(&suite.name)),
        "" => {}
        other => panic!("{other} is no part of the lab"),
    }
    // Two cores carry three labs, as each spends much of its time waiting.
    runner::run(suites, &filters, 3)
}
