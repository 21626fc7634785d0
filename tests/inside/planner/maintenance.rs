//! The steps of a maintenance run, and hosts with `maintenance: true`.

use super::{Given, check, check_outlines, codes};
use crate::facts::{Known, MAINTAINED};
use crate::k8s::marks;
use crate::plan::{ClusterStep, Need, Plan, Step, Work};

const DAY: i64 = 86_400;

impl Given {
    /// A restart of the workers, with this command.
    fn maintain(&mut self, command: Option<&str>, reboots_if_needed: bool) {
        let apply = self.apply();
        (apply.intent.restart, apply.intent.reboot_if_needed) = (true, reboots_if_needed);
        apply.run = command.map(str::to_owned);
        self.select(&[3, 4]);
    }

    /// Gives a host the record that the run of the moment would leave, with or without its last line.
    fn has_been_through(&mut self, host: usize, age: i64, is_complete: bool) {
        let mut text = String::new();
        for phase in self.plan().phases {
            for step in phase.tasks().iter().flat_map(|task| &task.steps) {
                if let Step::RunCommand(command) = step {
                    text = format!("1 {}\n", command.run);
                }
            }
            if is_complete
                && let Work::Cluster(steps) = &phase.work
                && let [ClusterStep::CloseMaintenance { completion, .. }] = &steps[..]
            {
                text += completion;
            }
        }
        let facts = self.facts(host);
        let mut file = facts.files["/usr/local/bin/k0s"].clone();
        file.modified = facts.now - age;
        facts.files.insert(MAINTAINED.to_owned(), file);
        facts.texts.insert(MAINTAINED.to_owned(), text);
    }

    fn put_aside(&mut self, host: usize) {
        self.entry(host)["maintenance"] = true.into();
    }
}

#[test]
fn the_command_runs_on_a_drained_host_and_a_reboot_is_for_those_that_ask() {
    let [stage, taint] = ["stage h3 h4: stage validate", "taint pending nodes"];
    let [status, close] = ["wait for status", "close the run"];
    check_outlines(&[
        (
            "a command",
            |given| given.maintain(Some("patch"), false),
            &[
                stage,
                taint,
                "roll workers h3 h4: cordon drain try baseline run arm+commit restart order health pods confirm node workloads | roll back",
                status,
                close,
            ],
        ),
        (
            "a command that may ask for a reboot",
            |given| given.maintain(Some("patch"), true),
            &[
                stage,
                taint,
                "roll workers h3 h4: cordon drain detach try baseline run \
                 if-pending(expect-reboot arm+commit reboot health pods confirm node workloads) \
                 arm+commit restart order health pods confirm node workloads | roll back",
                status,
                close,
            ],
        ),
        (
            "no command, so the hosts have been asked",
            |given| {
                given.maintain(None, true);
                assert!(matches!(given.plan().needs[..], [Need::Reboots(_)]));
                given.facts(3).reboot_pending = Known::Is(false);
                given.facts(4).reboot_pending = Known::Is(true);
            },
            &[
                "stage h4 h3: stage validate",
                taint,
                "roll workers h4: cordon drain detach try baseline arm+commit reboot health pods confirm node workloads | roll back",
                "roll workers h3: try cordon in-place baseline arm+commit restart order health pods confirm node workloads | roll back",
                status,
                close,
            ],
        ),
    ]);
}

fn restarted(plan: &Plan) -> Vec<usize> {
    let hosts = plan.hosts.iter().filter(|host| host.action.restarts());
    hosts.map(|host| host.id.position()).collect()
}

#[test]
fn only_the_same_run_goes_on_where_one_was_stopped() {
    check(
        &[
            (
                "the same command",
                |given| {
                    given.maintain(Some("patch"), true);
                    given.has_been_through(3, DAY / 12, false);
                },
                vec![4],
            ),
            (
                "days later, and told to resume",
                |given| {
                    given.maintain(Some("patch"), true);
                    given.has_been_through(3, 3 * DAY, false);
                    given.apply().intent.resume = Some(true);
                },
                vec![4],
            ),
            (
                "days later, and told not to",
                |given| {
                    given.maintain(Some("patch"), true);
                    given.has_been_through(3, 3 * DAY, false);
                    given.apply().intent.resume = Some(false);
                },
                vec![3, 4],
            ),
            (
                "a week later",
                |given| {
                    given.maintain(Some("patch"), true);
                    given.has_been_through(3, 7 * DAY, false);
                },
                vec![3, 4],
            ),
            (
                "another command",
                |given| {
                    given.maintain(Some("patch"), true);
                    given.has_been_through(3, 0, false);
                    given.maintain(Some("patch more"), true);
                },
                vec![3, 4],
            ),
            (
                "stopped while it removed its records",
                |given| {
                    given.maintain(Some("patch"), true);
                    given.has_been_through(3, 0, true);
                },
                vec![],
            ),
            (
                "the same, and now for more hosts",
                |given| {
                    given.maintain(Some("patch"), true);
                    given.select(&[3]);
                    given.has_been_through(3, 0, true);
                    given.select(&[3, 4]);
                },
                vec![4],
            ),
        ],
        |plan, hosts| match restarted(plan) {
            found if found == *hosts && !plan.is_refused() => Ok(()),
            found => Err(format!("{found:?}")),
        },
    );
}

#[test]
fn after_some_hours_the_operator_says_whether_a_run_goes_on() {
    let mut given = Given::healthy();
    given.maintain(Some("patch"), true);
    given.has_been_through(3, DAY / 2, false);
    assert_eq!(codes(&given.plan().findings.refusals()), ["stale-run"]);
}

#[test]
fn a_host_in_maintenance_gets_no_step() {
    check_outlines(&[
        (
            "a worker that is off",
            |given| {
                given.put_aside(4);
                given.cut_off(4);
            },
            &[],
        ),
        (
            "a worker that is on, and has a change and a hook",
            |given| {
                given.put_aside(4);
                given.change([4]);
                given.hook(4, "apply.before");
            },
            &[],
        ),
    ]);
}

#[test]
fn a_controller_in_maintenance_counts_against_the_quorum() {
    let mut given = Given::healthy();
    given.put_aside(2);
    given.cut_off(2);
    assert!(!given.plan().is_refused());
    given.change([1]);
    assert_eq!(
        codes(&given.plan().findings.refusals()),
        ["quorum-at-risk h1"]
    );
}

#[test]
fn a_command_that_is_still_at_work_is_neither_cut_short_nor_given_pods() {
    let mut given = Given::healthy();
    given.facts(3).runs_command = true;
    given.hook(3, "apply.before");
    given.hook(3, "apply.after");
    marks::cordon(given.node(3));
    let plan = given.plan();
    assert!(plan.phases.is_empty());
    assert_eq!(codes(&plan.findings.blocked()), ["command-unfinished h3"]);
    given.change([3]);
    assert_eq!(
        codes(&given.plan().findings.refusals()),
        ["command-unfinished h3"]
    );
    given.maintain(Some("patch"), true);
    assert!(!given.plan().is_refused());
}

#[test]
fn a_command_with_no_drain_is_warned_of() {
    let mut given = Given::healthy();
    given.maintain(Some("patch"), false);
    given.stop(4);
    assert_eq!(codes(&given.plan().findings.warnings()), ["not-drained h4"]);
}
