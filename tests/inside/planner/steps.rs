//! The steps of each action.

use serde_json::json;

use super::manifests::manifest;
use super::{Given, check_outlines, id};
use crate::config::HookPoint;
use crate::facts::Known;
use crate::k0s::config::Database;
use crate::k8s::marks;

const STATUS: &str = "wait for status";

#[test]
fn restarts() {
    check_outlines(&[
        ("no change", |_| {}, &[]),
        (
            "a worker",
            |given| given.change([3]),
            &[
                "stage h3: stage validate",
                "roll workers h3: cordon drain try baseline arm+commit restart order health pods confirm node workloads | roll back",
                STATUS,
            ],
        ),
        (
            "every host: the leader last, and pods steered",
            |given| given.change(0..5),
            &[
                "stage h1 h2 h0 h3 h4: stage validate",
                "taint pending nodes",
                "roll controllers h1 h2 h0: gate arm+commit restart health confirm | roll back",
                "roll workers h3 h4: cordon drain try baseline arm+commit restart order health pods confirm node workloads | roll back",
                STATUS,
            ],
        ),
        (
            "drains turned off",
            |given| {
                given.change([3]);
                given.spec["options"]["drain"]["enabled"] = false.into();
            },
            &[
                "stage h3: stage validate",
                "roll workers h3: try baseline arm+commit restart order health pods confirm node workloads | roll back",
                STATUS,
            ],
        ),
        (
            "nowhere for pods to go",
            |given| {
                given.change([3]);
                given.node(4).spec.unschedulable = true;
            },
            &[
                "stage h3: stage validate",
                "roll workers h3: try baseline arm+commit restart order health pods confirm node workloads | roll back",
                STATUS,
            ],
        ),
        (
            "an evict taint, after the drain",
            |given| {
                given.change([3]);
                given.spec["options"]["evictTaint"]["enabled"] = true.into();
            },
            &[
                "stage h3: stage validate",
                "roll workers h3: cordon drain taint try baseline arm+commit restart order health pods confirm node workloads | roll back",
                STATUS,
            ],
        ),
        (
            "a stopped worker has no pods to stop",
            |given| given.stop(4),
            &[
                "stage h4: validate",
                "roll workers h4: arm+commit restart health confirm node | roll back",
                STATUS,
            ],
        ),
        (
            "a reboot",
            |given| {
                given.select(&[3]);
                (given.apply().intent.restart, given.apply().intent.reboot) = (true, true);
            },
            &[
                "stage h3: stage validate",
                "roll workers h3: cordon drain detach try baseline arm+commit reboot health pods confirm node workloads | roll back",
                STATUS,
                "close the run",
            ],
        ),
        (
            "a stopped controller, while the others have a quorum",
            |given| given.stop(2),
            &[
                "stage h2: validate",
                "recover controllers h2: gate arm+commit restart health confirm | roll back",
            ],
        ),
        (
            "an adopted worker's old profile is noted before the controllers change",
            |given| {
                given.facts(3).process.as_mut().unwrap().environment.clear();
                given.select(&[0, 1, 2, 3]);
                given.config()["workerProfiles"] =
                    json!([{"name": "default", "values": {"maxPods": 9}}]);
            },
            &[
                "stage h1 h2 h0: stage validate",
                "stage h3: stage validate note",
                "roll controllers h1 h2 h0: gate arm+commit restart health confirm | roll back",
                "wait for worker profiles",
                "roll workers h3: cordon drain try baseline stage write arm+commit restart order health pods confirm node workloads | roll back",
                STATUS,
            ],
        ),
    ]);
}

#[test]
fn upgrades() {
    check_outlines(&[
        (
            "a minor cannot be rolled back on a controller",
            |given| {
                given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
                given.select(&[0, 1, 2, 3]);
            },
            &[
                "stage h1 h2 h0 h3: stage validate sysinfo",
                "rehearse h1: rehearse",
                "pull images",
                "back up h0: backup",
                "roll controllers h1: gate commit restart health lead confirm | one way",
                "roll controllers h2 h0: gate commit restart health confirm | one way",
                "roll workers h3: cordon drain try baseline arm+commit restart order health pods confirm node workloads | roll back",
                STATUS,
            ],
        ),
        (
            "a patch can, and the gate is asked again after a hook",
            |given| {
                given.spec["k0s"]["version"] = "v1.33.10+k0s.0".into();
                given.spec["options"]["rollout"]["backupBeforeUpgrade"] = false.into();
                given.select(&[1]);
                given.hook(1, "upgrade.before");
                given.hook(1, "upgrade.after");
            },
            &[
                "stage h1: stage validate sysinfo",
                "pull images",
                "roll controllers h1: gate upgrade.before gate arm+commit sysinfo recheck restart health lead confirm owed:upgrade.after | roll back",
            ],
        ),
    ]);
}

#[test]
fn writes_and_hooks() {
    check_outlines(&[
        (
            "a unit that was edited by hand",
            |given| {
                given
                    .facts(3)
                    .files
                    .get_mut("/etc/systemd/system/k0sworker.service")
                    .unwrap()
                    .digest = None;
            },
            &["stage h3: stage", "write h3: write node"],
        ),
        (
            "an earlier run's cordon",
            |given| marks::cordon(given.node(3)),
            &["write h3: node"],
        ),
        (
            "an earlier run's staged files, which the cleanup removes",
            |given| given.facts(0).has_debris = true,
            &["write h0:"],
        ),
        (
            "hooks run on every apply",
            |given| {
                ["connect.after", "apply.before", "apply.after"]
                    .into_iter()
                    .for_each(|point| given.hook(3, point))
            },
            &[
                "run hooks h3: connect.after",
                "run hooks h3: apply.before",
                "run hooks h3: apply.after",
            ],
        ),
        (
            "a hook waits for the files that it may run",
            |given| {
                given.hook(3, "apply.before");
                given.entry(3)["files"] = json!([{"data": "x", "dst": "/etc/x"}]);
            },
            &[
                "stage h3: stage validate",
                "roll workers h3: cordon drain try baseline arm+commit apply.before restart order health pods confirm node workloads | roll back",
                STATUS,
            ],
        ),
        (
            "an owed hook",
            |given| {
                given.hook(3, "install.after");
                given.facts(3).owed_hooks.insert(HookPoint::AfterInstall);
            },
            &["write h3: node owed:install.after"],
        ),
        (
            "a hook that has passed",
            |given| given.hook(3, "install.after"),
            &[],
        ),
    ]);
}

#[test]
fn installs() {
    check_outlines(&[
        (
            "a new cluster",
            Given::start_bare,
            &[
                "stage h0 h1 h2 h3 h4: stage validate sysinfo",
                "bootstrap the cluster h0: commit restart hand-over health confirm | keep",
                "join h1: token commit restart hand-over health confirm stage write | keep",
                "join h2: token commit restart hand-over health confirm stage write | keep",
                "join h3 h4: token commit restart health confirm stage write node | keep",
                "wait for Ready",
                STATUS,
            ],
        ),
        (
            "the next host waits for a hook, which may need the API",
            |given| {
                given.start_bare();
                given.select(&[0, 1]);
                given.hook(0, "install.after");
            },
            &[
                "stage h0 h1: stage validate sysinfo",
                "bootstrap the cluster h0: commit restart health confirm owed:install.after | keep",
                "join h1: token commit restart health confirm stage write | keep",
            ],
        ),
        (
            "from a backup, with hooks",
            |given| {
                given.start_bare();
                given.select(&[0]);
                given.restore(Some(Database::Etcd));
                ["apply.before", "install.before", "install.after"]
                    .into_iter()
                    .for_each(|point| given.hook(0, point));
            },
            &[
                "stage h0: stage validate sysinfo",
                "fence controllers h0: fence",
                "bootstrap the cluster h0: commit apply.before install.before sysinfo recheck restore restart claim health confirm owed:install.after | keep",
                "finish the restore",
                "then Restored",
            ],
        ),
        (
            "a wiped controller leaves etcd first",
            |given| given.wipe(1),
            &[
                "stage h1: stage validate sysinfo",
                "join controllers h1: gate leave-etcd token commit restart health confirm stage write | keep",
            ],
        ),
        (
            "a worker whose token the user supplies, with no wait",
            |given| {
                given.wipe(4);
                given.entry(4)["files"] = json!([{"data": "x", "dst": "/etc/k0s/k0stoken"}]);
                given.spec["options"]["wait"]["enabled"] = false.into();
            },
            &[
                "stage h4: stage validate sysinfo",
                "join workers h4: commit restart health confirm node | keep",
                STATUS,
            ],
        ),
    ]);
}

#[test]
fn a_new_node_is_ready_before_another_is_drained_or_removed() {
    const STAGE: &str = "stage h4: stage validate sysinfo";
    const JOIN: &str =
        "join workers h4: token commit restart health confirm stage write node | keep";
    check_outlines(&[
        (
            "a removal",
            |given| {
                given.wipe(4);
                given.entry(3)["reset"] = true.into();
            },
            &[
                STAGE,
                JOIN,
                "wait for Ready",
                "remove hosts h3: cordon drain workloads detach reset delete-node",
                STATUS,
            ],
        ),
        (
            "one with no drain",
            |given| {
                given.wipe(4);
                given.entry(3)["reset"] = true.into();
                given.spec["options"]["drain"]["enabled"] = false.into();
            },
            &[
                STAGE,
                JOIN,
                "wait for Ready",
                "remove hosts h3: reset delete-node",
                STATUS,
            ],
        ),
        (
            "a restart",
            |given| {
                given.wipe(4);
                given.change([3]);
            },
            &[
                STAGE,
                "stage h3: stage validate",
                JOIN,
                "wait for Ready",
                "roll workers h3: cordon drain try baseline arm+commit restart order health pods confirm node workloads | roll back",
                STATUS,
            ],
        ),
        (
            "otherwise the manifests come first, which may have its network plugin",
            |given| {
                given.wipe(4);
                manifest(given, "a", Known::Absent);
            },
            &[
                STAGE,
                JOIN,
                "manifests, list 1 object in the inventory, apply ConfigMap default/a, save the inventory",
                "wait for Ready",
                STATUS,
            ],
        ),
    ]);
}

#[test]
fn removals() {
    check_outlines(&[
        (
            "a worker",
            |given| {
                given.entry(4)["reset"] = true.into();
                given.hook(4, "reset.before");
                given.hook(4, "reset.after");
            },
            &[
                "remove hosts h4: cordon drain workloads detach reset.before reset delete-node owed:reset.after",
            ],
        ),
        (
            "a controller",
            |given| given.entry(2)["reset"] = true.into(),
            &[
                "stage h0 h1: stage",
                "write h0 h1: write",
                "remove hosts h2: gate leave-etcd reset delete-control-node",
            ],
        ),
        (
            "a dead controller",
            |given| {
                given.entry(2)["reset"] = true.into();
                given.cut_off(2);
            },
            &[
                "stage h0 h1: stage",
                "write h0 h1: write",
                "remove dead hosts h2: gate leave-etcd delete-control-node",
            ],
        ),
        (
            "a dead worker goes before the one that takes its name",
            |given| {
                given.wipe(4);
                given.facts(4).hostname = "h3".into();
                given.entry(3)["reset"] = true.into();
                given.cut_off(3);
                given.node(3).status.conditions.clear();
            },
            &[
                "stage h4: stage validate sysinfo",
                "remove dead hosts h3: delete-node",
                "join workers h4: token commit restart health confirm stage write node | keep",
                "wait for Ready",
                STATUS,
            ],
        ),
        (
            "a dead address of a controller that stays, whose etcd is down",
            |given| {
                given
                    .observed
                    .control_plane
                    .health
                    .insert(id(2), Default::default());
                given.entry(2)["ssh"]["address"] = "other.example.com".into();
                given.spec["hosts"].as_array_mut().unwrap().push(
                    json!({"role": "controller", "reset": true, "ssh": {"address": "10.0.0.3"}}),
                );
                given.cut_off(5);
                given.select(&[5]);
            },
            &[],
        ),
    ]);
}

#[test]
fn a_file_is_staged_outside_a_watched_directory_only_on_the_same_file_system() {
    let mut given = Given::healthy();
    let space = |directory: &str, file_system: &str| crate::facts::Space {
        directory: directory.into(),
        file_system: file_system.into(),
        ..Default::default()
    };
    for (file_system, directory) in [("root", "/var/lib/k0s/"), ("own", "/var/lib/k0s/images/")] {
        given.facts(3).space = vec![
            space("/var/lib/k0s", "root"),
            space("/var/lib/k0s/images", file_system),
        ];
        let place = crate::plan::StagedFile::on_host("/var/lib/k0s/images/a.tar", given.facts(3));
        assert!(
            place
                .staged
                .starts_with(&format!("{directory}.muster-new.")),
            "{place:?}"
        );
    }
}
