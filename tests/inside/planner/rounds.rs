//! The rounds that come before the rest of an apply can be planned.

use serde_json::json;

use super::{Given, check_outlines};
use crate::facts::{LocalFile, OpenTransaction};

fn open(given: &mut Given, restarted: bool, timer: bool) {
    given.facts(3).open_transaction = Some(OpenTransaction {
        id: "t".to_owned(),
        restarted,
        disarmed: false,
    });
    given.facts(3).timer_armed = timer;
}

fn local_binary(given: &mut Given) {
    let path = std::env::current_exe().unwrap();
    given.spec["k0s"]["version"] = json!(null);
    given.entry(3)["k0sBinaryPath"] = json!(path);
    given.observed.local.files.insert(
        path,
        LocalFile {
            digest: crate::digest::Digest::of("new"),
            size: 3,
        },
    );
}

#[test]
fn rounds() {
    check_outlines(&[
        (
            "an open transaction before its restart",
            |given| open(given, false, true),
            &[
                "recover open restarts h3: roll-back",
                "then TransactionsEnded",
            ],
        ),
        (
            "after it, on a host that is left out",
            |given| {
                open(given, true, true);
                given.select(&[4]);
            },
            &[
                "recover open restarts h3: keep-if-healthy",
                "then TransactionsEnded",
            ],
        ),
        (
            "one that cannot be rolled back, and a refusal that may not last",
            |given| {
                open(given, true, false);
                given.facts(3).half_reset = true;
            },
            &["recover open restarts h3: keep", "then TransactionsEnded"],
        ),
        (
            "a lost quorum is recovered with no gate, before the workers",
            |given| {
                (0..3).for_each(|host| given.stop(host));
                given.lose_api();
                given.change([3]);
            },
            &[
                "stage h0 h1 h2: validate",
                "recover controllers h0 h1 h2: gate arm+commit restart health confirm | roll back",
                "then QuorumRecovered",
            ],
        ),
        (
            "and before an upgrade, also where this run has restarted the controllers",
            |given| {
                let mut earlier = given.clone();
                earlier.change(0..3);
                given.history.record(&earlier.plan());
                given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
                given.lose_api();
            },
            &[
                "stage h0 h1 h2: validate",
                "recover controllers h0 h1 h2: gate arm+commit restart health confirm | roll back",
                "then QuorumRecovered",
            ],
        ),
        (
            "a local binary of unknown version",
            local_binary,
            &["stage h3: stage read-version", "then VersionsRead"],
        ),
        (
            "and once that is known",
            |given| {
                local_binary(given);
                let first = given.plan();
                given.history.record(&first);
                given.observed.local.versions.insert(
                    crate::digest::Digest::of("new"),
                    "v1.33.10+k0s.0".parse().unwrap(),
                );
            },
            &[
                "stage h3: stage-rest validate sysinfo",
                "roll workers h3: cordon drain try baseline arm+commit restart order health pods confirm node workloads | roll back",
                "wait for status",
            ],
        ),
    ]);
}
