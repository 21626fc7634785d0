//! What can be restored where, and what a backup lacks.

use serde_json::json;

use super::facts::parse;
use super::refusals::{check_refusals, set_text};
use super::{Given, check, check_outlines, codes};
use crate::facts::x509::public_keys;
use crate::facts::{Archive, BACKUP_TIMER, Space, StoredBackup};
use crate::k0s::config::Database;
use crate::k0s::keyring::Keyring;
use crate::plan::Code;
use crate::plan::backup::stored;
use crate::plan::policy::restored_member::raised_revision;
use crate::plan::{Command, PhaseName, Step, split_brain};

const CONFIG: &str = "/etc/k0s/k0s.yaml";

fn under_running_workers(given: &mut Given) -> &mut Archive {
    let workers = [3, 4].map(|host| {
        (
            super::id(host),
            given.observed.hosts[&super::id(host)].clone(),
        )
    });
    given.start_bare();
    given.observed.hosts.extend(workers);
    given.restore(Some(Database::Etcd));
    given.observed.local.archive.as_mut().unwrap()
}

fn on_sql(given: &mut Given) {
    let storage = json!({"type": "kine", "kine": {"dataSource": "mysql://db"}});
    for host in 0..3 {
        set_text(
            given,
            host,
            CONFIG,
            &json!({"spec": {"storage": storage}}).to_string(),
        );
        given.facts(host).has_etcd_data = false;
    }
    given.config()["storage"] = storage;
}

fn back_up(given: &mut Given) {
    given.command = Command::Backup {
        path: "backup.tar.gz".into(),
    };
}

/// `restore` on the healthy cluster.
fn going_back(given: &mut Given) -> &mut Archive {
    given.restore(Some(Database::Etcd));
    given.command = Command::Restore {
        archive: "backup.tar.gz".into(),
    };
    given.observed.local.archive.as_mut().unwrap()
}

#[test]
fn all_is_staged_before_the_first_fence_and_workers_wait_for_the_next_round() {
    check_outlines(&[
        (
            "on bare controllers, even with a change of their own",
            |given| {
                under_running_workers(given);
                given.change([3]);
            },
            &[
                "stage h0 h1 h2: stage validate sysinfo",
                "stage h3: stage validate",
                "fence controllers h0: fence",
                "bootstrap the cluster h0: commit restore restart claim hand-over health confirm | keep",
                "join h1: token commit restart hand-over health confirm stage write | keep",
                "join h2: token commit restart health confirm stage write | keep",
                "finish the restore",
                "then Restored",
            ],
        ),
        (
            "with a revision that goes back, and no second install hook",
            |given| {
                going_back(given).revision = None;
                given.hook(1, "install.before");
                given.hook(1, "install.after");
            },
            &[
                "stage h0 h1 h2: validate sysinfo",
                "write h3 h4: stage write",
                "fence controllers h0 h1 h2: fence",
                "bootstrap the cluster h0: commit restore restart claim hand-over health confirm | keep",
                "join h1: token commit restart hand-over health confirm stage write | keep",
                "join h2: token commit restart health confirm stage write | keep",
                "finish the restore",
                "then Restored",
            ],
        ),
    ]);
}

#[test]
fn no_worker_is_called_unhealthy_for_a_node_that_only_the_backup_can_tell_of() {
    let mut given = Given::healthy();
    under_running_workers(&mut given);
    assert!(!given.plan().findings.has(Code::HostUnhealthy));
}

#[test]
fn the_backup_of_another_cluster_is_no_reason_to_reset_this_one() {
    let mut given = Given::healthy();
    going_back(&mut given).keys.ca = Some("other".to_owned());
    let said = given.plan().findings.refusals().lines().concat();
    assert!(
        said.contains("Give a backup of this host's") && !said.contains("reset"),
        "{said}"
    );
}

#[test]
fn latest_is_never_what_a_restore_replaced_nor_a_stale_sides() {
    let mut given = Given::healthy();
    for (host, name) in [
        (0, "scheduled-20270101T000000Z"),
        (1, "scheduled-20270104T000000Z.from-h9"),
        (1, "before-restore-20270103T000000Z"),
        (1, "doubtful"),
        (2, "scheduled-20270102T000000Z"),
    ] {
        store(&mut given, host, name);
    }
    let latest = |given: &Given| stored::latest(&given.observed).unwrap().host;
    assert_eq!(latest(&given), super::id(2));
    given.observed.stale_side.push(super::id(2));
    assert_eq!(latest(&given), super::id(0));
}

fn store(given: &mut Given, host: usize, name: &str) {
    given.facts(host).backups.push(StoredBackup {
        path: format!("/var/lib/muster/{name}.tar.gz"),
        size: 1,
        modified: i64::MAX,
    });
}

#[test]
fn a_change_of_the_schedule_is_given_in_words() {
    let mut given = Given::healthy();
    given.spec["options"]["backups"] = json!({"every": "12h"});
    let reasons = given.plan().hosts[0].reasons.clone();
    let said = "the scheduled backups get the file's settings";
    assert!(reasons.iter().any(|reason| &*reason.subject == said));
}

#[test]
fn a_schedule_is_stale_once_it_has_missed_two_backups() {
    let mut given = Given::healthy();
    given.spec["options"]["backups"] = json!({"every": "12h"});
    set_text(&mut given, 0, BACKUP_TIMER, "");
    given
        .facts(0)
        .files
        .entry(BACKUP_TIMER.to_owned())
        .or_default()
        .modified = 0;
    given.facts(0).process.as_mut().unwrap().started = 0;
    let fault = |given: &mut Given, hours: i64| {
        given.facts(0).now = hours * 3600;
        let cluster = given.cluster();
        let schedule = cluster.options.backups.as_ref().unwrap();
        stored::fault(schedule, &cluster.hosts[0], given.facts(0)).map(|fault| fault.message)
    };
    assert_eq!(fault(&mut given, 0), None);
    assert_eq!(
        fault(&mut given, 1).unwrap(),
        "it has taken no scheduled backup"
    );
    store(&mut given, 0, "scheduled-19700101T010000Z");
    assert_eq!(fault(&mut given, 25), None);
    assert_eq!(
        fault(&mut given, 26).unwrap(),
        "its newest scheduled backup is 25h old"
    );
}

#[test]
fn refusals() {
    check_refusals(&[
        (
            "another cluster's",
            |given| under_running_workers(given).keys.ca = Some("other".to_owned()),
            "other-cluster h3 h4",
        ),
        (
            "another cluster's, under live controllers",
            |given| going_back(given).keys.ca = Some("other".to_owned()),
            "other-cluster h0 h1 h2 h3 h4",
        ),
        (
            "one from the middle of a rotation that has ended",
            |given| {
                let old = include_str!("../sim/ca.crt");
                let rotation = json!({"phase": "signTokens", "old": {"ca.crt": old}, "new": {}});
                let then = json!({"formatVersion": 1, "retired": [], "rotation": rotation});
                going_back(given).keys.record = parse(then);
                let now = json!({"formatVersion": 1, "retired": public_keys(old)});
                set_text(
                    given,
                    0,
                    "/var/lib/k0s/pki/muster-ca.json",
                    &now.to_string(),
                );
            },
            "backup-mismatch",
        ),
        (
            "one with muster's key, for an encryption configuration that lacks it",
            |given| {
                let archived = Keyring::default().next_key("secret".to_owned());
                going_back(given).keys.keyring = Some(Keyring::only(archived));
                given.config()["api"]["extraArgs"]["encryption-provider-config"] =
                    "/etc/own.yaml".into();
                for host in 0..3 {
                    given.entry(host)["files"] =
                        json!([{"data": "resources: []", "dst": "/etc/own.yaml"}]);
                }
            },
            "backup-mismatch h0 h1 h2",
        ),
        (
            "another minor version's",
            |given| going_back(given).version = "v1.30.1+k0s.0".parse().ok(),
            "backup-mismatch",
        ),
        (
            "beside a controller that cannot be fenced",
            |given| {
                going_back(given);
                given.cut_off(2);
            },
            "host-unreachable h2",
        ),
        (
            "with no room for the present state",
            |given| {
                going_back(given);
                let facts = given.facts(1);
                facts.etcd_size = 1 << 40;
                facts.space = vec![Space {
                    directory: "/".to_owned(),
                    free: 1 << 40,
                    available: 1 << 40,
                    ..Space::default()
                }];
            },
            "disk-full h1",
        ),
        (
            "another archive than that of a restore which serves, and has yet to end",
            |given| {
                given.restore(Some(Database::Etcd));
                given.facts(0).owed_restore = Some("other".to_owned());
            },
            "cluster-exists",
        ),
        (
            "a recovery onto an older minor version",
            |given| {
                given.lose_api();
                given.runs(1, "v1.34.3+k0s.0");
                given.command = Command::Recover {
                    scratch: "scratch".into(),
                };
            },
            "backup-mismatch",
        ),
        (
            "no snapshot",
            |given| under_running_workers(given).database = None,
            "backup-mismatch",
        ),
        (
            "of a single host",
            |given| under_running_workers(given).database = Some(Database::Sqlite),
            "backup-mismatch",
        ),
        (
            "another network",
            |given| {
                under_running_workers(given).config =
                    Some(json!({"spec": {"network": {"podCIDR": "10.1.0.0/16"}}}))
            },
            "backup-mismatch",
        ),
        (
            "with an external etcd",
            |given| {
                set_text(
                    given,
                    0,
                    CONFIG,
                    "spec: {storage: {etcd: {externalCluster: {}}}}",
                );
                back_up(given);
            },
            "backup-impossible",
        ),
    ]);
}

#[test]
fn data_that_lives_outside_is_said_to_be_lacking() {
    check(
        &[
            (
                "in a backup",
                |given| {
                    on_sql(given);
                    back_up(given);
                },
                "certificates-only",
            ),
            (
                "before an upgrade",
                |given| {
                    on_sql(given);
                    given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
                },
                "upgrade-without-backup",
            ),
            (
                "in a restore",
                |given| {
                    on_sql(given);
                    given.start_bare();
                    given.restore(None);
                },
                "backup-mismatch",
            ),
        ],
        |plan, expected| match codes(&plan.findings) {
            found
                if found.contains(&(*expected).to_owned())
                    && plan.is_refused() == (*expected != "backup-mismatch") =>
            {
                Ok(())
            }
            _ => Err(format!("{:?}", plan.findings.lines())),
        },
    );
}

#[test]
fn the_same_restore_from_only_finishes_one_that_serves() {
    let mut given = Given::healthy();
    given.restore(Some(Database::Etcd));
    given.facts(0).owed_restore = Some("7".to_owned());
    let plan = given.plan();
    let names = Vec::from_iter(plan.phases.iter().map(|phase| phase.name));
    assert!(
        !plan.is_refused()
            && names.contains(&PhaseName::FinishRestore)
            && !names.contains(&PhaseName::Fence),
        "{names:?}"
    );
}

#[test]
fn a_recovery_without_etcd_rolls_out_no_edit() {
    let mut given = Given::healthy();
    on_sql(&mut given);
    given.change(0..5);
    given.command = Command::Recover {
        scratch: "scratch".into(),
    };
    assert!(given.plan().phases.is_empty());
}

#[test]
fn only_data_from_before_the_last_restore_is_stale() {
    const RESTORED: i64 = 1_800_000_000;
    let stale = |joined_at: i64, is_running: bool| {
        let mut given = Given::healthy();
        given.split_brain();
        given.health(0).revision = raised_revision(1, RESTORED);
        for host in 1..3 {
            given
                .facts(host)
                .files
                .entry("/var/lib/k0s/pki/ca.crt".to_owned())
                .or_default()
                .modified = joined_at;
            if !is_running {
                given.stop(host);
            }
        }
        let observed = &given.observed;
        split_brain::stale_side(&given.cluster(), &observed.hosts, &observed.control_plane).len()
    };
    assert_eq!(
        [true, false].map(|is_running| stale(RESTORED - 60, is_running)),
        [2, 2]
    );
    assert_eq!(
        [true, false].map(|is_running| stale(RESTORED + 60, is_running)),
        [0, 0]
    );
}

#[test]
fn the_copy_that_verifies_a_backup_has_no_applier_where_k0s_can_do_without() {
    for (version, has_applier) in [("v1.28.4+k0s.0", true), ("v1.34.3+k0s.0", false)] {
        let mut given = Given::healthy();
        given.restore(Some(Database::Etcd));
        given.command = Command::Verify {
            archive: "backup.tar.gz".into(),
        };
        (0..3).for_each(|host| given.runs(host, version));
        let plan = given.plan();
        let Step::Verify(copy) = &plan.phases[0].tasks()[0].steps[0] else {
            panic!("nothing is verified")
        };
        let disabled = &copy.disabled_components;
        assert!(disabled.contains("helm"));
        assert_eq!(!disabled.contains("applier-manager"), has_applier);
    }
}

#[test]
fn a_controller_that_joins_on_a_newer_version_begins_the_upgrade() {
    let mut given = Given::healthy();
    given.wipe(2);
    given.members().pop();
    given.select(&[2]);
    let backs_up = |given: &Given| {
        let phases = given.plan().phases;
        phases.iter().any(|phase| phase.name == PhaseName::BackUp)
    };
    assert!(!backs_up(&given));
    given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
    assert!(backs_up(&given));
    assert!(given.plan().findings.has(Code::UpgradeUnrehearsed));
}

#[test]
fn the_copy_gets_an_argument_that_is_given_in_two_words() {
    let mut given = Given::healthy();
    let raw = ["--encryption-provider-config", "/etc/k0s/enc.yaml"];
    going_back(&mut given).config = Some(json!({"spec": {"api": {"rawArgs": raw}}}));
    given.command = Command::Verify {
        archive: "backup.tar.gz".into(),
    };
    let plan = given.plan();
    let Step::Verify(step) = &plan.tasks().next().unwrap().steps[0] else {
        panic!("it is not a verification")
    };
    let config = step.changes.config.as_ref().unwrap();
    assert!(config.contains("encryption-provider-config"), "{config}");
}
