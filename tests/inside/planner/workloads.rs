//! What a plan says of each workload, and the drains that it leaves out.

use serde_json::json;

use super::fates::{Scene, named};
use super::{Given, codes, facts, id, outline};
use crate::facts::Known;
use crate::plan::{Command, Need};
use crate::report::plan::{Detail, text};

fn reboot(arrange: fn(&mut Scene)) -> Given {
    let (mut given, mut scene) = (Given::healthy(), Scene::new());
    arrange(&mut scene);
    given.observed.workloads = Known::Is(scene.workloads());
    given.select(&[3]);
    (given.apply().intent.restart, given.apply().intent.reboot) = (true, true);
    given
}

fn job(scene: &mut Scene) {
    scene.kind = "Job";
    scene.pod["restartPolicy"] = "Never".into();
}

#[test]
fn each_workload_has_one_line_with_its_fate_and_the_worst() {
    type Row = (fn(&mut Scene), &'static str);
    let rows: &[Row] = &[
        (
            |_| {},
            "* Deployment default/app is replaced first; at worst, the run stops and leaves its pod running",
        ),
        (
            |scene| scene.replicas = 2,
            "* Deployment default/app is replaced first; at worst, it is evicted while other replicas serve",
        ),
        (
            |scene| {
                (scene.kind, scene.replicas) = ("StatefulSet", 3);
                scene.primary();
            },
            "! StatefulSet default/app is interrupted on 10.0.0.4: it is the only endpoint of a Service",
        ),
        (
            |scene| {
                scene.objects["services"] =
                    named(json!({"selector": {"app": "app"}, "externalTrafficPolicy": "Local"}))
            },
            "! Deployment default/app is replaced first; at worst, the run stops and leaves its pod running; requests to \
             Service app fail at a node that it leaves, as the traffic policy is Local",
        ),
        (
            job,
            "! Job default/app gets up to 10m00s to finish, and then is interrupted on 10.0.0.4: nothing would take over from it",
        ),
        (
            |scene| {
                job(scene);
                scene.annotate("karpenter.sh/do-not-disrupt", "true");
            },
            "! Job default/app gets up to 10m00s to finish on 10.0.0.4, as it asks; at worst, the run then stops",
        ),
    ];
    for (arrange, expected) in rows {
        let shown = text(&reboot(*arrange).plan(), Detail::Changes);
        let lines = shown.lines().filter(|line| line.contains("default/app"));
        assert_eq!(Vec::from_iter(lines.map(str::trim)), [*expected]);
    }
}

#[test]
fn a_wish_that_muster_does_not_know_is_refused() {
    let given = reboot(|scene| scene.annotate("muster/drain", "no-surge,nosurge"));
    let refusals = given.plan().findings.refusals();
    assert_eq!(
        refusals.iter().next().unwrap().message,
        "a pod of Deployment default/app has `nosurge` in its annotation muster/drain, which there takes no-surge, \
         finish-first, ignore-host-paths"
    );
}

#[test]
fn a_restart_in_place_does_not_cordon_the_node_of_an_operators_primary() {
    for (kind, is_cordoned) in [("Cluster", false), ("StatefulSet", true)] {
        let (mut given, mut scene) = (Given::healthy(), Scene::new());
        (scene.kind, scene.replicas) = (kind, 2);
        scene.budget(json!({"minAvailable": 2}));
        scene.objects["budgets"][0]["status"] = json!({"expectedPods": 2, "desiredHealthy": 2});
        given.observed.workloads = Known::Is(scene.workloads());
        given.entry(3)["installFlags"] = json!(["--labels=tier=web"]);
        let steps = outline(&given.plan()).concat();
        assert!(steps.contains(" in-place "), "{steps}");
        assert_eq!(steps.contains(" cordon "), is_cordoned, "{steps}");
    }
}

#[test]
fn a_worker_whose_api_server_is_gone_is_repointed_first_and_not_drained() {
    let mut given = Given::healthy();
    given.spec["options"]["drain"]["full"] = true.into();
    given.config()["api"]["externalAddress"] = "10.0.0.100".into();
    let is_asked = |need: &Need| matches!(need, Need::ApiServers(hosts) if hosts.len() == 2);
    assert!(given.plan().needs.iter().any(is_asked));
    given.observed.reaches_api = [(id(3), Known::Is(true)), (id(4), Known::Is(false))].into();
    let plan = given.plan();
    let workers = plan.changed().filter(|host| !host.role.is_controller());
    let drains = Vec::from_iter(workers.map(|host| (host.id, host.drain)));
    assert_eq!(drains, [(id(4), false), (id(3), true)]);
}

#[test]
fn a_node_that_is_to_be_held_is_drained_for_as_long_as_its_kubelet_runs() {
    let mut given = Given::built(facts::spec(&["controller+worker"; 4]), |cluster| cluster);
    given.observed.workloads = Known::Is(Scene::new().workloads());
    given.command = Command::Drain(Default::default());
    given.select(&[3]);
    given.health(3).api_ready = false;
    assert!(outline(&given.plan()).concat().contains(" cordon drain "));
    given.stop(3);
    assert_eq!(
        codes(&given.plan().findings.refusals()),
        ["interrupt-workloads"]
    );
}

#[test]
fn every_loss_is_named() {
    let mut plan = reboot(|_| {}).plan();
    let losses = Vec::from_iter((0..9).map(|n| format!("the emptyDir data of pod default/p{n}")));
    let host = plan.hosts.iter_mut().find(|host| host.id == id(3)).unwrap();
    host.losses.clone_from(&losses);
    let shown = text(&plan, Detail::Changes);
    assert!(losses.iter().all(|loss| shown.contains(loss)), "{shown}");
}
