//! Tables for the rules that the executor asks during a run.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::config::HostId;
use crate::facts::OpenTransaction;
use crate::k8s::baseline::{Baseline, ReadyPod};
use crate::k8s::resources::{Node, NodeName, Pod, Scale, WorkloadKind};
use crate::plan::policy::drain::{LimitsByWorkload, PodState, WorkloadView, shortfall};
use crate::plan::policy::failure::{
    self, BaselineFate, Breakdown, FailureKind, HostState, Reached,
};
use crate::plan::policy::pod_check::{NodeView, ProbeOutcome, Sign};
use crate::plan::policy::window::{Rolling, RollingHost, Window};
use crate::plan::{Recovery, Rollback, RunCommand, Step};

#[test]
fn what_follows_a_failure() {
    use Breakdown::{ExitStatus, LockLost, Other, Stopped};
    let open = |restarted, disarmed| Reached::Transaction {
        restarted,
        disarmed,
    };
    let (restore, one_way) = (
        Rollback::RestoreFiles { health: None },
        Rollback::OnlyBeforeRestart { health: None },
    );
    let any = Step::Confirm;
    let command = Step::RunCommand(RunCommand {
        command: "true".into(),
        environment: Default::default(),
        node: None,
        run: String::new(),
        passed_since: 0,
    });
    let transaction = OpenTransaction {
        id: "t".into(),
        restarted: true,
        disarmed: false,
    };
    let recover = Step::Recover {
        transaction,
        recovery: Recovery::RollBack,
    };
    let unconfirmed = "Leave(Unconfirmed { restarted: true })";
    let may_run = "Leave(LeftDrained(\"the command may still be running\"))";
    for (rollback, reached, step, breakdown, remedy) in [
        (&restore, Reached::Start, &any, Other, "None"),
        (
            &restore,
            open(false, false),
            &any,
            Other,
            "RestoreFiles(None)",
        ),
        (
            &restore,
            open(true, true),
            &any,
            Other,
            "RestoreFiles(None)",
        ),
        (
            &restore,
            open(true, false),
            &any,
            Stopped,
            "RestoreFiles(None)",
        ),
        (&restore, open(true, true), &any, Stopped, unconfirmed),
        (&restore, open(true, false), &any, LockLost, unconfirmed),
        (&restore, open(true, false), &recover, Other, unconfirmed),
        (
            &one_way,
            open(false, false),
            &any,
            Other,
            "RestoreFiles(None)",
        ),
        (
            &one_way,
            open(true, false),
            &any,
            Other,
            "KeepFiles(NotRolledBack)",
        ),
        (
            &Rollback::KeepInstalled,
            open(true, false),
            &any,
            Other,
            "KeepFiles(NotJoined)",
        ),
        (
            &restore,
            Reached::Confirmed,
            &any,
            Stopped,
            "Leave(Confirmed)",
        ),
        (&restore, Reached::Confirmed, &any, Other, "None"),
        (
            &restore,
            Reached::Command,
            &command,
            ExitStatus,
            "CheckPods",
        ),
        (&restore, Reached::Command, &command, Other, may_run),
        (&restore, Reached::Command, &command, LockLost, "None"),
        (&restore, Reached::Command, &any, Other, "CheckPods"),
    ] {
        let actual = format!("{:?}", failure::remedy(rollback, reached, step, breakdown));
        assert_eq!(actual, remedy, "{reached:?} {breakdown:?}");
    }
    for (state, breakdown, returns) in [
        (HostState::RolledBack, Other, true),
        (HostState::Unchanged, Other, true),
        (HostState::Unchanged, LockLost, false),
        (HostState::NotRolledBack, Other, false),
        (HostState::Unconfirmed { restarted: true }, Other, false),
    ] {
        assert_eq!(
            failure::returns_to_service(&state, breakdown),
            returns,
            "{state:?}"
        );
    }
}

#[test]
fn what_the_clean_up_takes_off_a_node() {
    use BaselineFate::{Kept, KeptUnlessBack, Removed};
    let step = FailureKind::Step;
    for (failure, is_unproven, expected) in [
        (None, false, (true, KeptUnlessBack)),
        (None, true, (false, Kept)),
        (Some((HostState::RolledBack, step)), false, (true, Removed)),
        (
            Some((HostState::Unchanged, FailureKind::Stopped)),
            false,
            (true, KeptUnlessBack),
        ),
        (
            Some((HostState::Unconfirmed { restarted: true }, step)),
            false,
            (true, Kept),
        ),
        (Some((HostState::LeftToTimer, step)), false, (false, Kept)),
        (
            Some((HostState::RollbackFailed(String::new()), step)),
            false,
            (false, Removed),
        ),
    ] {
        let release = failure::release(
            failure.as_ref().map(|(state, kind)| (state, *kind)),
            is_unproven,
        );
        assert_eq!(
            (release.lifts_marks, release.baseline),
            expected,
            "{failure:?}"
        );
    }
}

/// Each word is a worker: its zone, its change, and then `d` if it is down or `s` if it soaks.
/// Returns who starts together, where each batch ends before the next.
fn batches(budget: usize, workers: &str, not_ready: &[&str]) -> Vec<Vec<usize>> {
    let mut rules = Rolling {
        budget,
        hosts: BTreeMap::new(),
        counted: Default::default(),
        stopped: Default::default(),
        patience: Duration::ZERO,
    };
    for (position, word) in workers.split(' ').enumerate() {
        let host = RollingHost {
            node: Some(NodeName::new(&format!("n{position}"))),
            zone: Some(word[..1].to_owned()),
            risks: [word[1..2].to_owned()].into(),
            down: word.ends_with('d'),
            alone: word.ends_with('s'),
        };
        rules.hosts.insert(HostId::at(position), host);
    }
    rules
        .counted
        .extend(not_ready.iter().map(|name| NodeName::new(name)));
    let mut window = Window::new(&rules, rules.hosts.keys().copied());
    window.see(
        &rules
            .counted
            .iter()
            .map(|name| (name.clone(), Node::default()))
            .collect(),
    );
    let mut all = Vec::new();
    loop {
        let batch = Vec::from_iter(std::iter::from_fn(|| window.admit()));
        if batch.is_empty() {
            return all;
        }
        batch.iter().for_each(|host| window.succeed(*host));
        all.push(batch.iter().map(|host| host.position()).collect());
    }
}

#[test]
fn who_is_admitted_to_the_rolling_window() {
    for (why, budget, workers, not_ready, expected) in [
        (
            "a canary first",
            2,
            "a1 a1 a1 a1",
            &[][..],
            json!([[0], [1, 2], [3]]),
        ),
        (
            "a canary for each change",
            3,
            "a1 a2 a1 a2",
            &[],
            json!([[0, 1], [2, 3]]),
        ),
        (
            "one zone at a time",
            3,
            "a1 a1 b1 b1",
            &[],
            json!([[0], [1], [2, 3]]),
        ),
        (
            "a soak goes alone",
            3,
            "a1 a2s a1 a1",
            &[],
            json!([[0], [1], [2, 3]]),
        ),
        (
            "those that are down go apart",
            3,
            "a1d b2d a3",
            &[],
            json!([[0, 1], [2]]),
        ),
        (
            "another node takes a place",
            2,
            "a1 a1 a1",
            &["other"],
            json!([[0], [1], [2]]),
        ),
        ("the budget is used up", 1, "a1 a1", &["other"], json!([])),
        (
            "one that is out takes no more",
            1,
            "a1 a1",
            &["n1"],
            json!([[1], [0]]),
        ),
    ] {
        assert_eq!(
            json!(batches(budget, workers, not_ready)),
            expected,
            "{why}"
        );
    }
}

fn pod(name: &str, is_ready: bool, more: Value) -> Pod {
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    let mut pod = json!({
        "metadata": {"name": name, "namespace": "ns", "uid": name},
        "status": {"phase": "Running", "conditions": [ready], "containerStatuses": [{"containerID": "1"}]},
    });
    crate::k0s::config::merge(&mut pod, &more);
    serde_json::from_value(pod).unwrap()
}

fn replicas(count: usize, creation_failure: Option<&str>) -> Scale {
    Scale::Replicas {
        count,
        creation_failure: creation_failure.map(str::to_owned),
    }
}

#[test]
fn how_a_workload_is_doing() {
    let (ready, starting) = (pod("a", true, json!({})), pod("b", false, json!({})));
    let mut limits = LimitsByWorkload::default().of(&ready.workload()).clone();
    limits.ready = 2;
    let state = |pod| PodState {
        pod,
        ready_for: None,
        in_endpoints: true,
        unschedulable_for: None,
        is_going: false,
        is_detached: false,
        is_on_restarting_node: false,
        is_on_silent_node: false,
        has_returned: false,
    };
    let seconds = |seconds| Some(Duration::from_secs(seconds));
    let (two, under_quota) = (replicas(2, None), replicas(2, Some("quota")));
    let stuck = |time| PodState {
        unschedulable_for: seconds(time),
        ..state(&starting)
    };
    for (second, scale, may_get_room, counts, replacement) in [
        (
            Some(state(&ready)),
            &two,
            false,
            (2, 2),
            "Coming(\"a new pod",
        ),
        (
            Some(PodState {
                ready_for: seconds(1),
                ..state(&ready)
            }),
            &two,
            false,
            (2, 1),
            "Coming(\"Services to learn",
        ),
        (
            Some(PodState {
                in_endpoints: false,
                ..state(&ready)
            }),
            &two,
            false,
            (2, 1),
            "Coming(\"Services to learn",
        ),
        (
            Some(PodState {
                is_on_restarting_node: true,
                ..state(&ready)
            }),
            &two,
            false,
            (2, 1),
            "Coming",
        ),
        (
            Some(PodState {
                is_going: true,
                ..state(&ready)
            }),
            &two,
            false,
            (2, 1),
            "Coming(\"a new pod",
        ),
        (
            Some(state(&starting)),
            &two,
            false,
            (2, 1),
            "Coming(\"pod b to be Ready",
        ),
        (Some(stuck(1)), &two, false, (2, 1), "Coming(\"a node for"),
        (Some(stuck(6)), &two, true, (2, 1), "Coming(\"a node for"),
        (Some(stuck(6)), &two, false, (2, 1), "Unschedulable"),
        (
            Some(PodState {
                has_returned: true,
                ..state(&starting)
            }),
            &two,
            false,
            (2, 1),
            "Returned",
        ),
        (None, &under_quota, false, (2, 1), "NotCreated(\"quota"),
        (None, &replicas(1, None), false, (1, 1), "Coming"),
        (None, &Scale::Deleted, false, (0, 1), "Coming"),
        (None, &Scale::Unreadable, false, (2, 1), "Coming"),
    ] {
        let pods = [state(&ready)].into_iter().chain(second).collect();
        let view = WorkloadView {
            limits: &limits,
            pods,
            scale,
            detached: 0,
            ahead: 0,
            may_get_room,
        };
        let health = view.health(|_| false);
        assert_eq!((health.expected, health.serving), counts, "{health:?}");
        assert!(
            format!("{:?}", health.replacement).starts_with(replacement),
            "{health:?}"
        );
    }
    for (active, scale, excused, expected) in [
        (&[&ready, &starting][..], &two, 0, Some(2)),
        (&[&ready, &starting], &two, 1, None),
        (&[&ready], &replicas(1, None), 0, None),
        (&[], &two, 0, Some(2)),
        (&[], &Scale::Deleted, 0, None),
        (&[&ready], &Scale::Unreadable, 0, Some(2)),
        (&[], &Scale::Unreadable, 0, None),
    ] {
        assert_eq!(shortfall(active, scale, 2, excused), expected, "{scale:?}");
    }
}

#[test]
fn a_kind_of_another_group_is_not_taken_for_a_built_in_one() {
    for (api_version, kind, expected) in [
        ("apps/v1", "StatefulSet", WorkloadKind::StatefulSet),
        (
            "apps.kruise.io/v1beta1",
            "StatefulSet",
            WorkloadKind::Other("StatefulSet.apps.kruise.io".into()),
        ),
        ("batch/v1", "Job", WorkloadKind::Other("Job".into())),
    ] {
        let owner =
            json!({"apiVersion": api_version, "kind": kind, "name": "db", "controller": true});
        let id = pod("a", true, json!({"metadata": {"ownerReferences": [owner]}})).workload();
        assert_eq!(id.kind, expected);
        assert_eq!(id, serde_json::from_value(json!(id)).unwrap());
    }
}

#[test]
fn whether_a_node_runs_pods() {
    let before = pod("a", true, json!({}));
    let restarted = pod(
        "a",
        true,
        json!({"status": {"containerStatuses": [{"containerID": "2"}]}}),
    );
    let ended = pod(
        "a",
        false,
        json!({"status": {"phase": "Failed", "reason": "OutOfcpu"}}),
    );
    let network = pod(
        "cni",
        false,
        json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "controller": true}]}}),
    );
    let (good, bad) = (|| Sign::Good, || Sign::Bad("no sandbox".into()));
    for (why, reboots, pods, capacity, new_pod, is_working, expected) in [
        (
            "all is as it was",
            false,
            vec![&before],
            110,
            good(),
            true,
            "Good",
        ),
        (
            "the status may be old",
            false,
            vec![&before],
            110,
            good(),
            false,
            "Pending",
        ),
        (
            "it is old after a reboot",
            true,
            vec![&before],
            110,
            good(),
            true,
            "Pending",
        ),
        (
            "it has new containers",
            true,
            vec![&restarted],
            110,
            good(),
            false,
            "Good",
        ),
        (
            "the kubelet has ended it",
            false,
            vec![&ended],
            110,
            good(),
            true,
            "Bad",
        ),
        (
            "it has been deleted",
            false,
            vec![],
            110,
            good(),
            true,
            "Good",
        ),
        (
            "the room has shrunk",
            false,
            vec![&before],
            1,
            good(),
            true,
            "Bad",
        ),
        (
            "no new pod starts",
            false,
            vec![&restarted],
            110,
            bad(),
            false,
            "Bad",
        ),
        (
            "its network is starting",
            false,
            vec![&restarted, &network],
            110,
            bad(),
            false,
            "Pending",
        ),
    ] {
        let mut baseline = Baseline::default();
        (baseline.pods, baseline.capacity, baseline.reboots) = (1, 110, reboots);
        baseline.ready_pods.push(ReadyPod::of(&before));
        let view = NodeView {
            baseline: &baseline,
            pods: &Vec::from_iter(pods.into_iter().cloned()),
            capacity: Some(capacity),
            new_pod,
            working_for: is_working.then_some(Duration::ZERO),
            resets_readiness: true,
        };
        assert!(
            format!("{:?}", view.sign()).starts_with(expected),
            "{why}: {:?}",
            view.sign()
        );
    }
    let outcomes = [
        ProbeOutcome::Started,
        ProbeOutcome::Impossible(String::new()),
        ProbeOutcome::FailedBefore(String::new()),
    ];
    assert_eq!(
        outcomes.map(|outcome| outcome.waiver().is_some()),
        [false, true, true]
    );
}

#[test]
fn a_step_that_finishes_an_earlier_runs_work_changes_the_cluster() {
    use crate::plan::ClusterStep::{ReleaseLeases, ReleaseNetwork, ResumeWrites};
    let steps = [
        ReleaseLeases { before: 0 },
        ReleaseNetwork(Vec::new()),
        ResumeWrites(Vec::new()),
    ];
    assert!(steps.iter().all(|step| step.changes_cluster()));
}
