//! What the unit tests share.

use crate::config::Cluster;
use crate::facts::Observed;
use crate::plan::{Inputs, Plan, diagnosis};
use crate::report::status::Status;

use proptest::test_runner::{Config, RngSeed};

/// Text made of everything that systemd or a shell might take for syntax.
pub const AWKWARD: &str = r#"([ \t\n\r"'\\%$`;#={}é漢🦀a0\x01\x7f\u{85}\u{2028}]|%H|\$\{HOME\}|\\x20|\$\(id\)|\nExecStartPre=/bin/false\n){0,12}"#;

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Compares with a file under `tests/golden`, or rewrites it when `UPDATE_GOLDEN` is set.
pub fn golden(name: &str, actual: &str) {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/golden")
        .join(name);
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(&path, actual).unwrap();
    }
    let expected = std::fs::read_to_string(&path).unwrap_or_default();
    let diff = similar::TextDiff::from_lines(expected.as_str(), actual)
        .unified_diff()
        .to_string();
    assert!(
        expected == actual,
        "{name} differs; if that is meant, run again with UPDATE_GOLDEN=1\n{diff}"
    );
}

/// What `muster status` would print for these facts.
pub fn status(cluster: &Cluster, observed: &Observed, plan: &Plan) -> Status {
    let (done, consents) = Default::default();
    let inputs = Inputs::new(cluster, observed, &done, &consents);
    Status::new(inputs, plan, &diagnosis::of(inputs))
}
