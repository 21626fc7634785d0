//! Where the pod check, the restart hooks, the operator's checks and `--canary` put their steps.

use serde_json::json;

use super::{Given, check_outlines, word};
use crate::facts::Known;
use crate::k8s::baseline::Baseline;

const STAGE: &str = "stage h3: stage validate";
const STATUS: &str = "wait for status";

fn with_checks(given: &mut Given) {
    given.spec["options"]["rollout"]["checks"] = json!(["true"]);
}

fn with_hooks(given: &mut Given) {
    given.hook(3, "restart.before");
    given.hook(3, "restart.after");
}

#[test]
fn safeguards() {
    check_outlines(&[
        (
            "no pod check",
            |given| {
                given.change([3]);
                given.spec["options"]["rollout"]["podCheck"] = false.into();
            },
            &[
                STAGE,
                "roll workers h3: cordon drain arm+commit restart health confirm node workloads | roll back",
                STATUS,
            ],
        ),
        (
            "no network plugin yet",
            |given| {
                given.change([3]);
                given.node(3).status.conditions.clear();
                with_checks(given);
            },
            &[
                STAGE,
                "roll workers h3: arm+commit restart health confirm node | roll back",
                STATUS,
            ],
        ),
        (
            "hooks and checks",
            |given| {
                given.change([3]);
                with_hooks(given);
                with_checks(given);
            },
            &[
                STAGE,
                "roll workers h3: checks cordon drain owe restart.before try baseline arm+commit restart order health pods disarm node owed:restart.after checks confirm workloads | roll back",
                STATUS,
            ],
        ),
        (
            "only the canary soaks",
            |given| {
                given.change([1, 2]);
                given.spec["options"]["rollout"]["soak"] = "1m".into();
            },
            &[
                "stage h1 h2: stage validate",
                "roll controllers h1: gate arm+commit restart health disarm soak confirm | roll back",
                "roll controllers h2: gate arm+commit restart health confirm | roll back",
            ],
        ),
        (
            "checks before a removal",
            |given| {
                given.entry(3)["reset"] = true.into();
                with_checks(given);
            },
            &["remove hosts h3: checks cordon drain workloads detach reset delete-node"],
        ),
        (
            "no NoExecute taint where a pod stays",
            |given| {
                given.change([3]);
                given.spec["options"]["evictTaint"]["enabled"] = true.into();
                let Known::Is(workloads) = &mut given.observed.workloads else {
                    unreachable!()
                };
                workloads.deployments[0].spec.template.spec.node_name =
                    crate::k8s::resources::NodeName::new("h3");
            },
            &[
                STAGE,
                "roll workers h3: cordon drain try baseline arm+commit restart order health pods confirm node workloads | roll back",
                STATUS,
            ],
        ),
        (
            "a killed run's pods, with nothing else to do",
            |given| Baseline::edit(given.node(4), |_| {}),
            &["reclaim pods", "write h4: node workloads"],
        ),
        (
            "the canaries of an upgrade: a worker needs every controller first",
            |given| {
                given.spec["k0s"]["version"] = "v1.33.10+k0s.0".into();
                given.apply().intent.canary = true;
            },
            &[
                "stage h1 h2 h0 h3: stage validate sysinfo",
                "pull images",
                "back up h0: backup",
                "roll controllers h1: gate arm+commit restart health lead confirm | roll back",
                "roll controllers h2 h0: gate arm+commit restart health confirm | roll back",
                "roll workers h3: cordon drain try baseline arm+commit restart order health pods confirm node workloads | roll back",
                STATUS,
            ],
        ),
        (
            "a removal waits for the run after the canary",
            |given| {
                given.change([3]);
                given.entry(4)["reset"] = true.into();
                given.apply().intent.canary = true;
            },
            &[
                STAGE,
                "roll workers h3: cordon drain try baseline arm+commit restart order health pods confirm node workloads | roll back",
                STATUS,
            ],
        ),
    ]);
}

#[test]
fn a_late_rollback_drains_the_host_again() {
    let mut given = Given::healthy();
    given.change([3]);
    with_hooks(&mut given);
    let plan = given.plan();
    let steps = &plan.tasks().last().unwrap().rollback_steps;
    assert_eq!(
        [&steps.before, &steps.proof, &steps.after].map(|steps| steps
            .iter()
            .map(word)
            .collect::<Vec<_>>()
            .join(" ")),
        [
            "node cordon drain owe restart.before",
            "pods",
            "uncordon owed:restart.after workloads"
        ]
    );
}

#[test]
fn a_worker_that_is_down_is_no_canary_for_the_others() {
    let mut given = Given::healthy();
    given.change([3, 4]);
    given.stop(4);
    let plan = given.plan();
    assert!(plan.changed().all(|host| host.canary) && plan.changed().count() == 2);
}

/// The next run would take a disarmed change for one that it may roll back.
#[test]
fn a_minor_upgrade_of_a_controller_is_never_disarmed() {
    let mut given = Given::healthy();
    given.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
    given.select(&[0, 1, 2]);
    with_checks(&mut given);
    let plan = given.plan();
    let words: Vec<String> = plan
        .tasks()
        .last()
        .unwrap()
        .steps
        .iter()
        .map(word)
        .collect();
    assert_eq!(
        words.join(" "),
        "gate checks gate commit restart health checks confirm"
    );
}

#[test]
fn the_controller_manager_s_arguments_count_wherever_they_are_given() {
    use crate::k0s::{Flags, Role};
    use crate::plan::{Component, leadership};

    let flag = "--kube-controller-manager-extra-args=--leader-elect=false";
    let by_flag = (Flags::from_argv(&[flag.to_owned()], None), json!({}));
    let raw = json!({"spec": {"controllerManager": {"rawArgs": ["--leader-elect=false"]}}});
    for (flags, config) in [by_flag, (Flags::default(), raw)] {
        assert_eq!(
            Component::all(Role::Controller, &flags, &config)[0].lease,
            None
        );
        assert!(leadership::has_own_arguments(&flags, &config));
    }
    let mut given = Given::healthy();
    given.entry(0)["installFlags"] = json!([flag]);
    assert!(given.cluster().schema_target().has_manager_arguments);
}
