//! Which hops an upgrade takes, and when it can take none.

use serde_json::json;

use super::refusals::check_refusals;
use super::{Given, check, failed};
use crate::facts::Known;
use crate::plan::Need;

/// From v1.33.4 to v1.36.3, with a channel that has every version on the way.
fn far(given: &mut Given) {
    given.spec["k0s"]["version"] = "v1.36.3+k0s.0".into();
    let releases =
        ["1.34.2", "1.34.10", "1.35.7", "1.36.3"].map(|version| version.parse().unwrap());
    given.observed.local.releases = Known::Is(releases.into());
    (0..5).for_each(|host| _ = given.preflight(host));
}

#[test]
fn the_route() {
    check(
        &[
            ("the channel's newest", far, "v1.34.10 3+0, v1.35.7 3+0"),
            (
                "the list first",
                |given| {
                    far(given);
                    given.spec["options"]["upgrade"]["via"] = json!(["v1.30.1", "v1.35.2"]);
                },
                "v1.34.10 3+0, v1.35.2 3+0",
            ),
            (
                "a hop that has begun",
                |given| {
                    far(given);
                    given.runs(1, "v1.34.2+k0s.0");
                },
                "v1.34.2 2+0, v1.35.7 3+0",
            ),
            (
                "one worker further behind",
                |given| {
                    far(given);
                    given.runs(4, "v1.31.1+k0s.0");
                },
                "v1.34.10 3+1, v1.35.7 3+0",
            ),
            (
                "a worker that has to catch up first",
                |given| {
                    far(given);
                    given.spec["k0s"]["version"] = "v1.34.3".into();
                    given.runs(4, "v1.30.1+k0s.0");
                },
                "v1.33.4 0+1",
            ),
            (
                "a controller that has not come up",
                |given| {
                    far(given);
                    given.stop(0);
                },
                "v1.33.4 1+0, v1.34.10 3+0, v1.35.7 3+0",
            ),
            (
                "one minor",
                |given| {
                    far(given);
                    given.spec["k0s"]["version"] = "v1.34.3".into();
                },
                "",
            ),
        ],
        |plan, expected| {
            let hops = plan.hops.iter().map(|hop| {
                format!(
                    "{} {}+{}",
                    hop.version.kubernetes(),
                    hop.controllers.len(),
                    hop.workers.len()
                )
            });
            match hops.collect::<Vec<_>>().join(", ") {
                hops if hops == *expected && !plan.is_refused() => Ok(()),
                hops => Err(format!(
                    "{hops} {:?} {:?}",
                    plan.notes.refusals.lines(),
                    plan.needs
                )),
            }
        },
    );
}

#[test]
fn the_channel_is_asked_only_for_what_the_list_lacks() {
    let mut given = Given::healthy();
    given.spec["k0s"]["version"] = "v1.35.4+k0s.0".into();
    assert!(given.plan().needs.contains(&Need::Releases));
    given.spec["options"]["upgrade"]["via"] = json!(["v1.34.1"]);
    assert!(!given.plan().needs.contains(&Need::Releases));
}

#[test]
fn refusals() {
    check_refusals(&[
        (
            "no channel",
            |given| {
                far(given);
                given.observed.local.releases = Known::Unknown(failed());
            },
            "a v1.34, and it broke. Pick one",
        ),
        (
            "no release",
            |given| {
                far(given);
                given.observed.local.releases = Known::Is(Vec::new());
            },
            "the release channel has none",
        ),
        (
            "a URL of one version",
            |given| {
                far(given);
                given.entry(1)["k0sDownloadURL"] = "http://mirror/k0s".into();
            },
            "10.0.0.2 would not download it",
        ),
        (
            "a canary",
            |given| {
                far(given);
                given.apply().intent.canary = true;
            },
            "--canary does not go with",
        ),
        (
            "a dead member",
            |given| {
                far(given);
                given.wipe(2);
            },
            "its etcd member is down",
        ),
        (
            "a controller left out",
            |given| {
                far(given);
                given.select(&[0, 1, 3, 4]);
            },
            "more than one minor version apart",
        ),
        (
            "bundles for the last version only",
            |given| {
                far(given);
                given.entry(3)["files"] =
                    json!([{"src": "http://mirror/b", "dstDir": "/var/lib/k0s/images"}]);
            },
            "none for the system pods of v1.34.10+k0s.0",
        ),
        (
            "a profile that a hop would need",
            |given| {
                far(given);
                given.runs(4, "v1.32.1+k0s.0");
                given.preflight(4).has_cgroup_v1 = true;
                given.entry(4)["installFlags"] = json!(["--ignore-pre-flight-checks"]);
                given.config()["workerProfiles"] =
                    json!([{"name": "default", "values": {"failCgroupV1": false}}]);
            },
            "on the way through v1.35.7+k0s.0: k0s v1.35.7+k0s.0 runs no worker on cgroup v1",
        ),
    ]);
}
