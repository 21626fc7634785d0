//! What can be restored where, and what a backup lacks.

use serde_json::json;

use super::refusals::{check_refusals, set_text};
use super::{Given, check, check_outlines, codes};
use crate::digest::Digest;
use crate::facts::Archive;
use crate::k0s::config::Database;
use crate::plan::Command;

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

#[test]
fn running_workers_wait_for_the_next_round() {
    check_outlines(&[(
        "even with a change of their own",
        |given| {
            under_running_workers(given);
            given.change([3]);
        },
        &[
            "stage h0 h1 h2: stage validate sysinfo",
            "write h3 h4: stage write",
            "bootstrap the cluster h0: commit restore restart claim hand-over health confirm | keep",
            "join h1: token commit restart hand-over health confirm stage write | keep",
            "join h2: token commit restart health confirm stage write | keep",
            "then Restored",
        ],
    )]);
}

#[test]
fn refusals() {
    check_refusals(&[
        (
            "another cluster's",
            |given| under_running_workers(given).cluster_id = Digest::of("other"),
            "other-cluster h3 h4",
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
