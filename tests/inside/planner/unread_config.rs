//! A controller's k0s.yaml that cannot be read is not taken for k0s's defaults.

use serde_json::{Value, json};

use super::refusals::{check_refusals, set_text};
use super::{Given, Row, check, id};
use crate::plan::Action;

const CONFIG: &str = "/etc/k0s/k0s.yaml";

impl Given {
    fn give_no_config(&mut self) {
        self.spec["k0s"]["config"] = Value::Null;
    }

    fn delete_config(&mut self, host: usize) {
        self.facts(host).texts.remove(CONFIG);
        self.facts(host).files.remove(CONFIG);
    }

    fn unstamp(&mut self, host: usize) {
        let process = self.facts(host).process.as_mut().unwrap();
        process.environment.clear();
    }

    /// As `k0s install controller` leaves a host.
    fn start_without_config(&mut self, host: usize) {
        self.delete_config(host);
        self.unstamp(host);
        let process = self.facts(host).process.as_mut().unwrap();
        process.argv.retain(|word| !word.starts_with("--config"));
    }
}

#[test]
fn settings_that_nothing_else_gives_are_asked_for() {
    check_refusals(&[
        (
            "deleted",
            |given| {
                given.give_no_config();
                given.delete_config(1);
            },
            "settings-unknown h1",
        ),
        (
            "damaged",
            |given| {
                given.give_no_config();
                set_text(given, 1, CONFIG, "spec: [");
            },
            "settings-unknown h1",
        ),
        (
            "another --config",
            |given| {
                given.give_no_config();
                given.entry(1)["installFlags"] = json!(["--config=/srv/k0s.yaml"]);
                given.facts(1).paths.config = "/srv/k0s.yaml".into();
            },
            "settings-unknown h1",
        ),
        (
            "for a new controller to copy",
            |given| {
                given.give_no_config();
                given.delete_config(0);
                given.delete_config(1);
                given.wipe(2);
                given.select(&[2]);
            },
            "settings-unknown h2",
        ),
        (
            "an edit that no controller's file can be compared with",
            |given| {
                given.config()["network"] = json!({"serviceCIDR": "10.200.0.0/16"});
                (0..3).for_each(|host| given.delete_config(host));
            },
            "settings-unknown h0 h1 h2",
        ),
    ]);
}

#[test]
fn what_happens_where_they_are_given() {
    let rows: &[Row<Action>] = &[
        (
            "by the file, and the stamp agrees",
            |given| (0..3).for_each(|host| given.delete_config(host)),
            Action::Write,
        ),
        (
            "by the file, and another controller agrees",
            |given| {
                given.delete_config(1);
                given.unstamp(1);
            },
            Action::Restart,
        ),
        (
            "a controller with no etcd data is not installed again",
            |given| {
                given.delete_config(1);
                given.facts(1).has_etcd_data = false;
            },
            Action::Write,
        ),
        (
            "nor one that was started without --config",
            |given| {
                given.start_without_config(1);
                given.facts(1).has_etcd_data = false;
            },
            Action::Restart,
        ),
        (
            "by k0s, which runs on its defaults",
            |given| {
                given.give_no_config();
                (0..3).for_each(|host| given.start_without_config(host));
            },
            Action::Write,
        ),
    ];
    check(rows, |plan, expected| {
        let host = plan.hosts.iter().find(|host| host.id == id(1)).unwrap();
        let refusals = plan.findings.refusals().lines();
        if host.action == *expected && refusals.is_empty() {
            Ok(())
        } else {
            Err(format!("{} {refusals:?}", host.action))
        }
    });
}
