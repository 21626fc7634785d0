//! The steps of the commands other than `apply`.

use serde_json::json;

use super::{Given, check_outlines, id, outline};
use crate::facts::Known;
use crate::facts::objects::Comparison;
use crate::plan::{Code, Command, ConfigEdit, Need, Rebuild, Step};

pub fn rebuild() -> Command {
    Command::Rebuild(Rebuild {
        kept_file: "kept.json".into(),
        ..Rebuild::default()
    })
}

fn edit(comparison: Comparison) -> Command {
    Command::EditConfig(ConfigEdit {
        current: json!({}),
        edited: json!({}),
        comparison: Known::Is(comparison),
    })
}

#[test]
fn other_commands() {
    check_outlines(&[
        (
            "reset",
            |given| {
                given.command = Command::Reset { keep: Vec::new() };
                given.hook(0, "reset.before");
                given.hook(3, "reset.after");
            },
            &[
                "run hooks h0: reset.before",
                "reset h3 h4: reset",
                "reset h0 h1 h2: reset",
                "run hooks h3: owed:reset.after",
            ],
        ),
        (
            "reset of bare hosts",
            |given| {
                given.start_bare();
                given.command = Command::Reset { keep: Vec::new() };
            },
            &[],
        ),
        (
            "reset of a machine that is listed twice",
            |given| {
                *given.facts(4) = given.facts(3).clone();
                given.consents.insert(Code::StrandNodes);
                given.command = Command::Reset { keep: Vec::new() };
            },
            &["reset h3: reset", "reset h0 h1 h2: reset"],
        ),
        (
            "rebuild validates before it deletes",
            |given| given.command = rebuild(),
            &[
                "stage h0 h1 h2 h3 h4: stage validate sysinfo",
                "save kept objects",
                "reset h3 h4: reset",
                "reset h0 h1 h2: reset",
                "then HostsReset",
            ],
        ),
        (
            "backup",
            |given| {
                given.command = Command::Backup {
                    path: "backup.tar.gz".into(),
                };
                given.stop(0);
                given.hook(3, "backup.before");
                given.hook(3, "backup.after");
            },
            &[
                "run hooks h3: backup.before",
                "back up h1: backup",
                "run hooks h3: backup.after",
            ],
        ),
        (
            "config edit",
            |given| given.command = edit(Comparison::Differs),
            &["store the configuration"],
        ),
        (
            "config edit with no change",
            |given| given.command = edit(Comparison::Same),
            &[],
        ),
    ]);
}

#[test]
fn a_rebuild_keeps_its_downloads_through_the_reset() {
    let mut given = Given::healthy();
    given.command = rebuild();
    given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
    let first = given.plan();
    let wipes = first
        .tasks()
        .flat_map(|task| &task.steps)
        .filter_map(|step| match step {
            Step::Reset(wipe) => Some(wipe.staged.len()),
            _ => None,
        });
    assert_eq!(wipes.collect::<Vec<_>>(), [1; 5]);
    given.history.record(&first);
    given.start_bare();
    assert_eq!(
        outline(&given.plan())[0],
        "stage h0 h1 h2 h3 h4: stage-rest validate sysinfo"
    );
}

#[test]
fn a_path_to_keep_that_no_host_has_is_refused_and_backups_are_listed() {
    const BACKUP: &str = "/var/lib/muster/before-upgrade.tar.gz";
    let mut given = Given::healthy();
    let keep = vec!["/srv/cache".to_owned(), "/srv/cahce".to_owned()];
    given.command = Command::Reset { keep };
    let asks = |need: &Need| matches!(need, Need::Survivors { .. });
    assert!(given.plan().needs.iter().any(asks));

    for (host, found) in [&[][..], &[], &[], &[], &["/srv/cache"]].iter().enumerate() {
        let found = found.iter().map(ToString::to_string).collect();
        given.observed.survivors.insert(id(host), Known::Is(found));
    }
    given.facts(0).backups.push(crate::facts::StoredBackup {
        path: BACKUP.to_owned(),
        size: 1,
        modified: 0,
    });
    let plan = given.plan();
    assert_eq!(
        super::codes(&plan.findings.refusals()),
        ["keep-path-missing"]
    );
    assert!(plan.findings.lines()[0].contains("/srv/cahce"));
    assert_eq!(plan.resets[0].keeps, ["/srv/cache", "/srv/cahce", BACKUP]);
    assert_eq!(plan.resets[4].keeps, ["/srv/cache", "/srv/cahce"]);
}

#[test]
fn a_rebuild_says_what_becomes_of_the_ca() {
    for (keep_ca, expected) in [(true, "the CA is kept"), (false, "a new CA is made")] {
        let mut given = Given::healthy();
        given.command = Command::Rebuild(Rebuild {
            keep_ca,
            ..Rebuild::default()
        });
        let reasons = &given.plan().hosts[0].reasons;
        assert_eq!(&*reasons[0].subject, "creates the cluster");
        assert!(reasons[1].subject.starts_with(expected));
    }
}

#[test]
fn an_api_server_is_killed_only_when_its_whole_cluster_goes() {
    fn kills(given: &Given) -> Vec<bool> {
        let plan = given.plan();
        let steps = plan.tasks().flat_map(|task| &task.steps);
        let kills = steps.filter_map(|step| match step {
            Step::Reset(wipe) => Some(wipe.kills_api_server),
            _ => None,
        });
        kills.collect()
    }
    let mut given = Given::healthy();
    given.entry(2)["reset"] = true.into();
    assert_eq!(kills(&given), [false]);
    given.command = Command::Reset { keep: Vec::new() };
    assert_eq!(kills(&given), [false, false, true, true, true]);
}
