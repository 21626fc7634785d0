//! Each refusal, from the facts that call for it.

use serde_json::json;

use super::commands::rebuild;
use super::manifests::manifest;
use super::{Given, Row, check, failed, id};
use crate::facts::objects::Comparison;
use crate::facts::{Cause, Known, Space};
use crate::plan::{Command, ConfigEdit};

#[track_caller]
pub fn check_refusals(rows: &[Row<&str>]) {
    check(rows, |plan, expected| {
        let refusals = plan.notes.refusals.lines();
        let fits = plan.is_refused() && refusals.iter().any(|line| line.contains(expected));
        if fits {
            Ok(())
        } else {
            Err(format!("{refusals:#?}"))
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
fn of_one_host() {
    check_refusals(&[
        (
            "unreachable",
            |given| given.cut_off(3),
            "10.0.0.4: no route",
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
            "10.0.0.4: bad key",
        ),
        (
            "no systemd",
            |given| given.facts(3).systemd = false,
            "does not run systemd",
        ),
        (
            "the role",
            |given| given.entry(1)["role"] = "controller+worker".into(),
            "the role cannot change",
        ),
        (
            "the data directory",
            |given| {
                given.entry(3)["dataDir"] = "/srv/k0s".into();
                given.facts(3).paths.data_dir = "/srv/k0s".into();
            },
            "the data directory cannot change",
        ),
        (
            "the kubelet's directory",
            |given| given.entry(3)["kubeletRootDir"] = "/srv/k".into(),
            "the kubelet's directory cannot change",
        ),
        (
            "the node name",
            |given| given.entry(3)["hostname"] = "other".into(),
            "the node name cannot change",
        ),
        (
            "the node's address",
            |given| given.entry(3)["privateAddress"] = "10.0.9.9".into(),
            "the node's address cannot change",
        ),
        (
            "the storage",
            |given| {
                given.config()["storage"] =
                    json!({"type": "kine", "kine": {"dataSource": "mysql://db"}})
            },
            "the storage cannot change",
        ),
        (
            "the peer address",
            |given| {
                set_text(
                    given,
                    1,
                    "/etc/k0s/k0s.yaml",
                    "spec: {storage: {etcd: {peerAddress: 10.0.0.2}}}",
                );
                given.entry(1)["privateAddress"] = "10.0.9.9".into();
            },
            "etcd's peer address cannot change",
        ),
        (
            "disk space",
            |given| {
                given.change([3]);
                given.facts(3).space = vec![Space {
                    file_system: "a".into(),
                    directory: "/".into(),
                    free: 0,
                }];
            },
            "the disk under / has 0 MiB free",
        ),
        (
            "half a reset",
            |given| given.facts(3).half_reset = true,
            "was interrupted",
        ),
        (
            "an interface",
            |given| given.entry(3)["privateInterface"] = "eth9".into(),
            "`privateInterface: eth9` has no address",
        ),
        (
            "a drop-in",
            |given| {
                given.facts(3).drop_ins.push((
                    "x.conf".into(),
                    "[Service]\nExecStart=/k0s worker --debug\n".into(),
                ))
            },
            "x.conf overrides ExecStart",
        ),
        (
            "a pinned file",
            |given| {
                given.entry(3)["files"] =
                    json!([{"data": "x", "dst": "/x", "sha256": "0".repeat(64)}])
            },
            "does not match its `sha256`",
        ),
        (
            "a file of muster's",
            |given| {
                given.entry(3)["files"] = json!([{"data": "x", "dst": "/etc/k0s/k0sworker.env"}])
            },
            "would overwrite",
        ),
        (
            "a damaged state.json",
            |given| set_text(given, 3, "/var/lib/muster/state.json", "{"),
            "state.json is damaged. Delete it",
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
            "a newer muster wrote",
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
            "are the same machine",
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
            "it has the address of 10.0.0.4",
        ),
        (
            "a controller that would count twice",
            |given| {
                *given.facts(2) = given.facts(1).clone();
                given.change([0]);
                given.select(&[0]);
            },
            "are the same machine",
        ),
        (
            "a clone",
            |given| {
                given.facts(4).machine_id = given.facts(3).machine_id.clone();
                given.change([4]);
            },
            "shares its machine ID",
        ),
        (
            "a node name",
            |given| {
                given.wipe(4);
                given.facts(4).hostname = "h3".into();
            },
            "shares the node name h3",
        ),
        (
            "the node name of a host that is removed after the join",
            |given| {
                given.wipe(4);
                given.facts(4).hostname = "h3".into();
                given.entry(3)["reset"] = true.into();
            },
            "10.0.0.5: it would join as h3 while 10.0.0.4 still has that name",
        ),
        (
            "or by a later run",
            |given| {
                given.wipe(4);
                given.facts(4).hostname = "h3".into();
                given.entry(3)["reset"] = true.into();
                given.select(&[4]);
            },
            "it would join as h3 while",
        ),
        (
            "the name of a controller that is removed after the join",
            |given| {
                given.wipe(2);
                given.facts(2).hostname = "h1".into();
                given.entry(1)["reset"] = true.into();
            },
            "it would join as h1 while",
        ),
        (
            "a controller's name",
            |given| {
                given.wipe(2);
                given.facts(2).hostname = "h1".into();
            },
            "shares the host name h1",
        ),
        (
            "a clock",
            |given| {
                given.facts(3).clock_offset += 90;
                given.change([3]);
            },
            "its clock is",
        ),
        (
            "another cluster",
            |given| set_text(given, 2, "/var/lib/k0s/pki/ca.crt", "other"),
            "10.0.0.3: it belongs to another cluster",
        ),
        (
            "workers without their controllers",
            |given| (0..3).for_each(|host| given.wipe(host)),
            "no controller in the file has",
        ),
        (
            "a controller that may have a cluster",
            |given| {
                given.start_bare();
                given.cut_off(2);
                given.select(&[0]);
            },
            "no cluster is created",
        ),
        (
            "nothing to join",
            |given| {
                given.start_bare();
                given.select(&[3]);
            },
            "no cluster for the selected hosts to join",
        ),
    ]);
}

#[test]
fn of_versions() {
    check_refusals(&[
        (
            "a downgrade",
            |given| given.spec["k0s"]["version"] = "v1.33.1+k0s.0".into(),
            "cannot be downgraded",
        ),
        (
            "a skipped minor",
            |given| given.spec["k0s"]["version"] = "v1.35.1+k0s.0".into(),
            "skips a minor version",
        ),
        (
            "controllers too far apart",
            |given| {
                given.runs(2, "v1.32.8+k0s.0");
                given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
                given.select(&[1]);
            },
            "more than one minor version apart",
        ),
        (
            "a kubelet ahead",
            |given| {
                given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
                given.select(&[3]);
            },
            "would be newer than a controller",
        ),
        (
            "a kubelet behind",
            |given| {
                given.runs(3, "v1.30.1+k0s.0");
                given.select(&[0, 1, 2]);
                given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
            },
            "more than 3 minor versions behind",
        ),
        (
            "no k0s to use",
            |given| {
                given.wipe(4);
                *given.entry(4) = json!({"role": "worker", "ssh": {"address": "10.0.0.5"}, "useExistingK0s": true});
            },
            "has no k0s that runs",
        ),
        (
            "the wrong k0s to use",
            |given| {
                *given.entry(4) = json!({"role": "worker", "ssh": {"address": "10.0.0.5"}, "useExistingK0s": true});
                given.spec["k0s"]["version"] = "v1.33.5+k0s.0".into();
            },
            "its k0s binary is v1.33.4+k0s.0",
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
            "a quorum needs 2",
        ),
        (
            "a removal without one",
            |given| {
                given.cut_off(2);
                given.entry(1)["reset"] = true.into();
                given.select(&[1, 3, 4]);
            },
            "a quorum needs 2",
        ),
        (
            "a join while a member is down",
            |given| {
                given.cut_off(2);
                given.wipe(1);
                given.select(&[1]);
            },
            "accepts no new member",
        ),
        (
            "a worker without the API",
            |given| {
                given.lose_api();
                given.change([3]);
            },
            "Hosts are not added, drained or removed without it",
        ),
        (
            "a budget that is used up",
            |given| {
                given.node(4).status.conditions.clear();
                given.change([3]);
            },
            "unavailable already: 10.0.0.5",
        ),
        (
            "a profile that is not served",
            |given| {
                given.config()["workerProfiles"] =
                    json!([{"name": "default", "values": {"maxPods": 9}}]);
                given.select(&[3]);
            },
            "still serve its old worker profile",
        ),
        (
            "stranded workers",
            |given| {
                given.entry(0)["reset"] = true.into();
                given.select(&[0]);
            },
            "through it alone",
        ),
        (
            "SQLite",
            |given| {
                given.start_bare();
                given.config()["storage"] = json!({"type": "kine"});
            },
            "serves one controller",
        ),
        (
            "a restore onto a cluster",
            |given| given.apply().restore = Some("backup.tar.gz".into()),
            "this one exists",
        ),
        (
            "a manifest",
            |given| manifest(given, "a", Known::Is(Comparison::Rejected("no".into()))),
            "would refuse ConfigMap default/a: no",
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
            "A reset needs every host",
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
            "installed into /var",
        ),
        (
            "a reset with a damaged state.json",
            |given| {
                given.command = reset();
                set_text(given, 3, "/var/lib/muster/state.json", "");
            },
            "Delete it",
        ),
        (
            "a rebuild whose new cluster is refused",
            |given| {
                given.command = rebuild();
                given.config()["storage"] = json!({"type": "kine"});
            },
            "serves one controller",
        ),
        (
            "a rebuild that cannot save what is kept",
            |given| {
                given.command = rebuild();
                given.lose_api();
            },
            "cannot be saved",
        ),
        (
            "a backup without the API",
            |given| {
                given.command = Command::Backup {
                    path: "backup.tar.gz".into(),
                };
                given.lose_api();
            },
            "no controller is ready",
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
            "cannot be checked: it broke",
        ),
    ]);
}
