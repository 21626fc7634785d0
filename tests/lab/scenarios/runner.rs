//! Runs scenarios that share a lab, and reports each by its own name.
//!
//! A suite's scenarios run in the order listed, on one lab, and each also passes alone on a fresh
//! one. After a failure the next scenario gets a fresh lab.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;

use crate::harness::Lab;

pub type Scenario = (&'static str, fn(&Lab));

pub struct Suite {
    pub name: &'static str,
    pub set_up: fn() -> Lab,
    pub scenarios: Vec<Scenario>,
}

/// A suite of the current module, from its set-up and its scenarios' functions.
#[macro_export]
macro_rules! suite {
    ($set_up:ident: $($scenario:ident),+ $(,)?) => {
        $crate::runner::Suite {
            name: module_path!().trim_start_matches("lab::"),
            set_up: $set_up,
            scenarios: vec![$((stringify!($scenario), $scenario as fn(&$crate::harness::Lab))),+],
        }
    };
}

/// Whether each scenario passed.
fn run_suite(suite: &Suite) -> Vec<bool> {
    let mut shared: Option<Lab> = None;
    let mut results = Vec::new();
    for (name, scenario) in &suite.scenarios {
        let began = Instant::now();
        let lab = shared.take();
        // The lab is dropped during the panic, which is how it knows to stay up with KEEP_LAB.
        let attempt = AssertUnwindSafe(|| {
            let lab = lab.unwrap_or_else(suite.set_up);
            scenario(&lab);
            lab
        });
        shared = catch_unwind(attempt).ok();
        let verdict = if shared.is_some() { "ok" } else { "FAILED" };
        println!(
            "test {}::{name} ... {verdict} ({}s)",
            suite.name,
            began.elapsed().as_secs()
        );
        results.push(shared.is_some());
        if shared.is_none() && std::env::var_os("KEEP_LAB").is_some() {
            break;
        }
    }
    results
}

/// `filters` pick the scenarios whose full names hold any of them.
pub fn run(mut suites: Vec<Suite>, filters: &[String], labs_at_once: usize) -> ExitCode {
    for suite in &mut suites {
        let prefix = suite.name;
        let is_picked = |name: &str| {
            filters
                .iter()
                .any(|filter| format!("{prefix}::{name}").contains(filter))
        };
        suite
            .scenarios
            .retain(|(name, _)| filters.is_empty() || is_picked(name));
    }
    let queue = Mutex::new(suites.iter());
    let results = Mutex::new(Vec::new());
    let next = || queue.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..labs_at_once {
            scope.spawn(|| {
                while let Some(suite) = next() {
                    let passed = run_suite(suite);
                    results.lock().unwrap().extend(passed);
                }
            });
        }
    });
    let results = results.into_inner().unwrap();
    let failed = results.iter().filter(|passed| !**passed).count();
    println!("lab: {} passed, {failed} failed", results.len() - failed);
    if failed == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
