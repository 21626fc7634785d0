//! Each refusal, from the facts that call for it.

use serde_json::json;

use super::commands::rebuild;
use super::manifests::manifest;
use super::{Given, Row, check, codes, failed, id};
use crate::facts::objects::Comparison;
use crate::facts::{Cause, Known, Space};
use crate::plan::{Command, ConfigEdit};

/// Each row expects a code, with the hosts that it is about.
#[track_caller]
pub fn check_refusals(rows: &[Row<&str>]) {
    check(rows, |plan, expected| {
        let refusals = plan.findings.refusals();
        if plan.is_refused() && codes(&refusals).iter().any(|line| line == expected) {
            Ok(())
        } else {
            Err(format!("{:?} {:#?}", codes(&refusals), refusals.lines()))
        }
    });
}

pub fn set_text(given: &mut Given, host: usize, path: &str, text: &str) {
    given
        .facts(host)
        .texts
        .insert(path.to_owned(), text.to_owned());
}

fn reset() -> Command {
    Command::Reset { keep: Vec::new() }
}

#[test]
fn of_notes_that_a_newer_muster_wrote() {
    let mut given = Given::healthy();
    let text = given.facts(0).texts.get_mut("/etc/k0s/k0s.yaml").unwrap();
    *text = text.replace("Version\\\":1", "Version\\\":2");
    assert!(given.plan().findings.refusals().lines()[0].contains("a newer muster"));
}

#[test]
fn of_one_host() {
    check_refusals(&[
        (
            "unreachable",
            |given| given.cut_off(3),
            "host-unreachable h3",
        ),
        (
            "a login that fails is not a dead host",
            |given| {
                given.entry(3)["reset"] = true.into();
                given
                    .observed
                    .hosts
                    .insert(id(3), Known::Unknown(Cause::Failed("bad key".to_owned())));
            },
            "host-unreachable h3",
        ),
        (
            "no systemd",
            |given| given.facts(3).systemd = false,
            "no-systemd h3",
        ),
        (
            "the role",
            |given| given.entry(1)["role"] = "controller+worker".into(),
            "immutable-setting h1",
        ),
        (
            "the data directory",
            |given| {
                given.entry(3)["dataDir"] = "/srv/k0s".into();
                given.facts(3).paths.data_dir = "/srv/k0s".into();
            },
            "immutable-setting h3",
        ),
        (
            "the kubelet's directory",
            |given| given.entry(3)["kubeletRootDir"] = "/srv/k".into(),
            "immutable-setting h3",
        ),
        (
            "a Node's address that the host lacks",
            |given| given.entry(3)["privateAddress"] = "10.0.9.9".into(),
            "address-not-held h3",
        ),
        (
            "the storage",
            |given| {
                given.config()["storage"] =
                    json!({"type": "kine", "kine": {"dataSource": "mysql://db"}})
            },
            "immutable-setting h0 h1 h2",
        ),
        (
            "such a peer address",
            |given| {
                set_text(
                    given,
                    1,
                    "/etc/k0s/k0s.yaml",
                    "spec: {storage: {etcd: {peerAddress: 10.0.0.2}}}",
                );
                given.entry(1)["privateAddress"] = "10.0.9.9".into();
            },
            "address-not-held h1",
        ),
        (
            "disk space",
            |given| {
                given.change([3]);
                given.facts(3).space = vec![Space {
                    file_system: "a".into(),
                    directory: "/".into(),
                    free: 0,
                    ..Default::default()
                }];
            },
            "disk-full h3",
        ),
        (
            "half a reset",
            |given| given.facts(3).half_reset = true,
            "half-reset h3",
        ),
        (
            "an interface",
            |given| given.entry(3)["privateInterface"] = "eth9".into(),
            "missing-interface h3",
        ),
        (
            "a drop-in",
            |given| {
                given.facts(3).drop_ins.push((
                    "x.conf".into(),
                    "[Service]\nExecStart=/k0s worker --debug\n".into(),
                ))
            },
            "unit-overridden h3",
        ),
        (
            "a pinned file",
            |given| {
                given.entry(3)["files"] =
                    json!([{"data": "x", "dst": "/x", "sha256": "0".repeat(64)}])
            },
            "bad-upload h3",
        ),
        (
            "a file of muster's",
            |given| {
                given.entry(3)["files"] = json!([{"data": "x", "dst": "/etc/k0s/k0sworker.env"}])
            },
            "bad-upload h3",
        ),
        (
            "a damaged state.json",
            |given| set_text(given, 3, "/var/lib/muster/state.json", "{"),
            "damaged-state h3",
        ),
        (
            "a newer state.json",
            |given| {
                set_text(
                    given,
                    3,
                    "/var/lib/muster/state.json",
                    r#"{"formatVersion":2}"#,
                )
            },
            "damaged-state h3",
        ),
    ]);
}

#[test]
fn of_identity() {
    check_refusals(&[
        (
            "a machine that another entry keeps",
            |given| {
                *given.facts(4) = given.facts(3).clone();
                given.entry(4)["reset"] = true.into();
            },
            "same-machine",
        ),
        (
            "or may keep",
            |given| {
                let address = given.facts(3).addresses[0].clone();
                given.facts(4).addresses.push(address);
                given.entry(4)["reset"] = true.into();
                given.cut_off(3);
                given.select(&[4]);
            },
            "same-machine h4",
        ),
        (
            "a controller that would count twice",
            |given| {
                *given.facts(2) = given.facts(1).clone();
                given.change([0]);
                given.select(&[0]);
            },
            "same-machine",
        ),
        (
            "a clone",
            |given| {
                given.facts(4).machine_id = given.facts(3).machine_id.clone();
                given.change([4]);
            },
            "shared-name h4",
        ),
        (
            "a node name",
            |given| {
                given.wipe(4);
                given.facts(4).hostname = "h3".into();
            },
            "shared-name h4",
        ),
        (
            "the node name of a host that is removed after the join",
            |given| {
                given.wipe(4);
                given.facts(4).hostname = "h3".into();
                given.entry(3)["reset"] = true.into();
            },
            "shared-name h4",
        ),
        (
            "or by a later run",
            |given| {
                given.wipe(4);
                given.facts(4).hostname = "h3".into();
                given.entry(3)["reset"] = true.into();
                given.select(&[4]);
            },
            "shared-name h4",
        ),
        (
            "the name of a controller that is removed after the join",
            |given| {
                given.wipe(2);
                given.facts(2).hostname = "h1".into();
                given.entry(1)["reset"] = true.into();
            },
            "shared-name h2",
        ),
        (
            "a controller's name",
            |given| {
                given.wipe(2);
                given.facts(2).hostname = "h1".into();
            },
            "shared-name h2",
        ),
        (
            "a clock",
            |given| {
                given.facts(3).clock_offset += 90;
                given.change([3]);
            },
            "clock-skew h3",
        ),
        (
            "another cluster",
            |given| set_text(given, 2, "/var/lib/k0s/pki/ca.crt", "other"),
            "other-cluster h2",
        ),
        (
            "workers without their controllers",
            |given| (0..3).for_each(|host| given.wipe(host)),
            "cluster-not-listed h3 h4",
        ),
        (
            "a controller that may have a cluster",
            |given| {
                given.start_bare();
                given.cut_off(2);
                given.select(&[0]);
            },
            "cluster-not-listed h2",
        ),
        (
            "nothing to join",
            |given| {
                given.start_bare();
                given.select(&[3]);
            },
            "no-cluster",
        ),
    ]);
}

#[test]
fn of_versions() {
    check_refusals(&[
        (
            "a downgrade",
            |given| given.spec["k0s"]["version"] = "v1.33.1+k0s.0".into(),
            "version-skew h0 h1 h2 h3 h4",
        ),
        (
            "a skipped minor",
            |given| given.spec["k0s"]["version"] = "v1.35.1+k0s.0".into(),
            "version-skew h0 h1 h2",
        ),
        (
            "controllers too far apart",
            |given| {
                given.runs(2, "v1.32.8+k0s.0");
                given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
                given.select(&[1]);
            },
            "version-skew h1",
        ),
        (
            "a kubelet ahead",
            |given| {
                given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
                given.select(&[3]);
            },
            "version-skew h3",
        ),
        (
            "a kubelet behind",
            |given| {
                given.runs(3, "v1.30.1+k0s.0");
                given.select(&[0, 1, 2]);
                given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
            },
            "version-skew h3",
        ),
        (
            "no k0s to use",
            |given| {
                given.wipe(4);
                *given.entry(4) = json!({"role": "worker", "ssh": {"address": "10.0.0.5"}, "useExistingK0s": true});
            },
            "binary-version h4",
        ),
        (
            "the wrong k0s to use",
            |given| {
                *given.entry(4) = json!({"role": "worker", "ssh": {"address": "10.0.0.5"}, "useExistingK0s": true});
                given.spec["k0s"]["version"] = "v1.33.10+k0s.0".into();
            },
            "binary-version h4",
        ),
    ]);
}

#[test]
fn of_the_cluster() {
    check_refusals(&[
        (
            "a restart without a quorum to spare",
            |given| {
                given.cut_off(2);
                given.change([1]);
                given.select(&[1]);
            },
            "quorum-at-risk h1",
        ),
        (
            "a removal without one",
            |given| {
                given.cut_off(2);
                given.entry(1)["reset"] = true.into();
                given.select(&[1, 3, 4]);
            },
            "quorum-at-risk h1",
        ),
        (
            "a join while a member is down",
            |given| {
                given.cut_off(2);
                given.wipe(1);
                given.select(&[1]);
            },
            "quorum-at-risk h1",
        ),
        (
            "a worker without the API",
            |given| {
                given.lose_api();
                given.change([3]);
            },
            "api-down",
        ),
        (
            "a budget that is used up",
            |given| {
                given.node(4).status.conditions.clear();
                given.change([3]);
            },
            "worker-budget-spent",
        ),
        (
            "a profile that is not served",
            |given| {
                given.config()["workerProfiles"] =
                    json!([{"name": "default", "values": {"maxPods": 9}}]);
                given.select(&[3]);
            },
            "stale-profile h3",
        ),
        (
            "stranded workers",
            |given| {
                given.entry(0)["reset"] = true.into();
                given.select(&[0]);
            },
            "workers-left-out h0",
        ),
        (
            "SQLite",
            |given| {
                given.start_bare();
                given.config()["storage"] = json!({"type": "kine"});
            },
            "mistake",
        ),
        (
            "a mistake for the version that runs, with none in the file",
            |given| {
                given.spec["k0s"]["version"].take();
                given.config()["scheduler"]["rawArgs"] = json!(["--v=2"]);
            },
            "mistake",
        ),
        (
            "a host's own name",
            |given| {
                given.wipe(4);
                given.facts(4).hostname = "web_1".into();
            },
            "mistake h4",
        ),
        (
            "a restore onto a cluster",
            |given| given.apply().restore = Some("backup.tar.gz".into()),
            "cluster-exists",
        ),
        (
            "a manifest",
            |given| manifest(given, "a", Known::Is(Comparison::Rejected("no".into()))),
            "object-rejected",
        ),
    ]);
}

#[test]
fn of_other_commands() {
    check_refusals(&[
        (
            "a reset without a host",
            |given| {
                given.command = reset();
                given.cut_off(4);
            },
            "host-unreachable h4",
        ),
        (
            "a reset of a vital directory",
            |given| {
                given.command = reset();
                given
                    .facts(3)
                    .process
                    .as_mut()
                    .unwrap()
                    .argv
                    .push("--data-dir=/var".into());
            },
            "unsafe-wipe h3",
        ),
        (
            "a reset with a damaged state.json",
            |given| {
                given.command = reset();
                set_text(given, 3, "/var/lib/muster/state.json", "");
            },
            "unsafe-wipe h3",
        ),
        (
            "a rebuild whose new cluster is refused",
            |given| {
                given.command = rebuild();
                given.config()["storage"] = json!({"type": "kine"});
            },
            "mistake",
        ),
        (
            "a rebuild that cannot save what is kept",
            |given| {
                given.command = rebuild();
                given.lose_api();
            },
            "kept-objects-unknown",
        ),
        (
            "a backup without the API",
            |given| {
                given.command = Command::Backup {
                    path: "backup.tar.gz".into(),
                };
                given.lose_api();
            },
            "api-down",
        ),
        (
            "an edit that cannot be checked",
            |given| {
                given.command = Command::EditConfig(ConfigEdit {
                    current: json!({}),
                    edited: json!({}),
                    comparison: Known::Unknown(failed()),
                });
            },
            "object-rejected",
        ),
    ]);
}
