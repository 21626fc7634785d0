//! Runs of more than one round: what an approval binds, and what a rebuild checks first.

use serde_json::json;

use super::world::Fault;
use super::{Sim, block_on, config_map};
use crate::exec::Planned;
use crate::plan::saved::{Invocation, Saved};
use crate::plan::{Approval, Command};
use crate::report::failure;

pub async fn save(sim: &Sim) -> Saved {
    let Planned { observed, plan } = sim.look().await;
    Saved::new(
        Invocation::default(),
        "salt".to_owned(),
        &sim.cluster(),
        &observed,
        &plan,
    )
}

async fn cold_with_changed_workers() -> Sim {
    let mut sim = Sim::running(3, 2).await;
    (0..3).for_each(|i| sim.world().stop(i));
    sim.set_env(3..5, "A", "1");
    sim
}

#[test]
fn a_saved_plan_goes_on_after_the_quorum_is_back_with_what_it_showed() {
    block_on(async {
        let sim = cold_with_changed_workers().await;
        sim.run(sim.apply_command(), Approval::Saved(&save(&sim).await))
            .await
            .unwrap();
        assert_eq!(sim.world().windows, [[3], [4]]);
    });
}

#[test]
fn a_saved_plan_does_not_cover_what_it_could_not_know() {
    block_on(async {
        let mut sim = cold_with_changed_workers().await;
        sim.manifests = vec![config_map("unseen", "1")];
        let error = sim
            .run(sim.apply_command(), Approval::Saved(&save(&sim).await))
            .await
            .unwrap_err();
        let error = failure::text(&error);
        assert!(
            error.contains("did not show this create of ConfigMap default/unseen"),
            "{error}"
        );
        assert!(!error.contains("No host was changed"), "{error}");
        assert!(sim.world().objects.maps.is_empty() && sim.take_starts().len() == 3);
    });
}

#[test]
fn a_restart_of_a_cold_cluster_starts_each_host_once() {
    block_on(async {
        let mut sim = cold_with_changed_workers().await;
        sim.intent.restart = true;
        sim.apply().await.unwrap();
        assert_eq!(sim.take_starts().len(), 5);
    });
}

#[test]
fn a_reset_deletes_no_more_than_was_confirmed() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        let reset = || Command::Reset { keep: Vec::new() };
        let shown = sim.preview(reset()).await.plan.resets;
        sim.spec["hosts"][1]["files"] = json!([{"data": "new", "dst": "/etc/new"}]);
        sim.converge().await;
        let error = sim
            .run(reset(), Approval::Resets(&shown))
            .await
            .unwrap_err();
        assert!(failure::text(&error).contains("deleted from host h1 (10.0.0.2) has changed"));
        assert!(sim.world().hosts.iter().all(|host| host.is_up()));
    });
}

#[test]
fn a_rebuild_that_cannot_succeed_deletes_nothing() {
    type Case = (fn(&mut Sim), &'static str);
    let cases: [Case; 3] = [
        (
            |sim| {
                sim.spec["k0s"]["config"]["spec"]["api"]["extraArgs"] = json!({"a": "not a range"})
            },
            "k0s refuses k0s.yaml",
        ),
        (
            |sim| {
                sim.spec["hosts"][1]["files"] =
                    json!([{"src": "http://mirror/missing", "dst": "/etc/x"}])
            },
            "could not be written",
        ),
        (
            |sim| sim.world().objects.has_dead_api_service = true,
            "dead.example.com",
        ),
    ];
    for (spoil, cause) in cases {
        block_on(async {
            let mut sim = Sim::running(1, 1).await;
            spoil(&mut sim);
            let error = failure::text(&sim.rebuild().await.unwrap_err());
            assert!(
                error.contains(cause)
                    && (error.contains("nothing was changed")
                        || error.contains("No host was changed")),
                "{error}"
            );
            let world = sim.world();
            assert!(
                world.hosts.iter().all(|host| host.is_up())
                    && world.starts.is_empty()
                    && world.leftovers().is_empty()
            );
        });
    }
}

#[test]
fn a_rebuild_that_is_killed_at_any_step_keeps_what_is_marked() {
    let attempt = async |fault| {
        let mut sim = Sim::running(1, 1).await;
        let mut marked = config_map("marked", "1");
        marked["metadata"]["annotations"] = json!({"muster/delete-strategy": "orphan"});
        sim.world().objects.maps = [
            ("marked".to_owned(), marked),
            ("plain".to_owned(), config_map("plain", "1")),
        ]
        .into();
        sim.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
        sim.world().fault = fault;
        let _ = sim.rebuild().await;
        let steps = sim.world().steps;
        sim.world().fault = None;
        sim.rebuild().await.unwrap();
        assert_eq!(
            Vec::from_iter(sim.world().objects.maps.keys()),
            ["marked"],
            "{fault:?}"
        );
        sim.converge().await;
        steps
    };
    for step in 1..=block_on(attempt(None)) {
        block_on(attempt(Some((step, Fault::ALL[6 + step % 2]))));
    }
}

#[test]
fn a_kept_object_that_is_refused_stops_no_other_and_is_not_forgotten() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        sim.manifests = vec![config_map("listed", "1")];
        for (name, data) in [
            ("bad", json!({"invalid": "1"})),
            ("good", json!({"k": "1"})),
        ] {
            let mut object = config_map(name, "");
            object["metadata"]["annotations"] = json!({"muster/delete-strategy": "orphan"});
            object["data"] = data;
            sim.world().objects.maps.insert(name.to_owned(), object);
        }
        for _ in 0..2 {
            let error = failure::text(&sim.rebuild().await.unwrap_err());
            assert!(
                error.contains("ConfigMap default/bad: it is invalid")
                    && error.contains("kept.json"),
                "{error}"
            );
            let names = Vec::from_iter(sim.world().objects.maps.keys().cloned());
            assert_eq!(names, ["good", "listed", "muster-inventory"]);
        }
    });
}
