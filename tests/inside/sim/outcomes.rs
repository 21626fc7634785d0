//! A run succeeds only if the cluster is as the file says, and a failure says what happened.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::world::Fault;
use super::{Sim, block_on, config_map};
use crate::event::{HostState, RunError};
use crate::plan::Approval;

#[test]
fn an_apply_over_a_broken_node_does_the_rest_and_fails() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.world().hosts[2].broken = true;
        sleep(Duration::from_secs(60)).await;
        sim.manifests = vec![config_map("rest", "1")];
        assert!(sim.failure().await.contains("h2 (10.0.0.3)"));
        assert!(sim.world().objects.maps.contains_key("rest"));

        sim.spec["hosts"][2]["maintenance"] = true.into();
        sim.apply().await.unwrap();
    });
}

#[test]
fn a_check_that_a_hook_has_not_mended_binds() {
    block_on(async {
        let mut sim = Sim::new(0, &["controller", "controller"]);
        sim.world().hosts[1].taken_ports.push(2380);
        sim.spec["hosts"][1]["hooks"]["apply"]["before"] = json!(["true"]);
        assert!(sim.failure().await.contains("2380"));
        assert_eq!(
            (sim.take_starts(), sim.world().members.clone()),
            (vec![0], vec![0])
        );
    });
}

#[test]
fn an_image_bundle_that_cannot_be_imported_stops_an_upgrade() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        sim.world()
            .served
            .insert("bundle".to_owned(), "damaged".to_owned());
        sim.spec["hosts"][1]["files"] =
            json!([{"src": "http://mirror/bundle", "dst": "/var/lib/k0s/images/bundle.tar"}]);
        sim.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
        assert!(sim.failure().await.contains("import"));
        assert_eq!(sim.take_starts(), [0; 0]);
    });
}

#[test]
fn no_wait_keeps_the_pod_check() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.spec["options"]["wait"]["enabled"] = false.into();
        sim.set_env(1..3, "NO_PODS", "1");
        sim.failure().await;
        assert_eq!(sim.take_starts(), [1, 1]);
    });
}

#[test]
fn a_host_that_has_its_change_is_never_reported_as_unchanged() {
    let interrupted_at = async |step| {
        let mut sim = Sim::running(1, 2).await;
        sim.spec["hosts"][1]["hooks"]["restart"]["after"] = json!(["sleep 5"]);
        sim.set_env([1], "A", "1");
        sim.world().fault = Some((step, Fault::Interrupt));
        if let Err(RunError::Failed(failures)) = sim.apply().await {
            let is_unchanged = failures
                .iter()
                .any(|failure| failure.state == HostState::Unchanged);
            assert!(
                !is_unchanged || !sim.world().hosts[1].has("A"),
                "at step {step}: {failures:?}"
            );
        }
        sim.world().steps
    };
    for step in 1..block_on(interrupted_at(0)) {
        block_on(interrupted_at(step));
    }
}

#[test]
fn a_later_cordon_is_not_lifted_for_an_old_note() {
    block_on(async {
        let sim = Sim::running(1, 1).await;
        sim.world().cordon_by_hand("h1");
        let mut node = sim.world().nodes["h1"].clone();
        node["metadata"]["annotations"]["muster/cordoned"] = "1".into();
        node["metadata"]["managedFields"] = json!([
            {"manager": "muster", "fieldsV1": {"f:metadata": {"f:annotations": {"f:muster/cordoned": {}}}}},
            {"manager": "kubectl-cordon", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}},
        ]);
        sim.world().nodes.insert("h1".to_owned(), node);
        sim.converge().await;
        assert_eq!(sim.world().nodes["h1"]["spec"]["unschedulable"], true);
    });
}

#[test]
fn a_saved_plan_is_refused_at_a_wider_pace() {
    block_on(async {
        let mut sim = Sim::running(1, 4).await;
        sim.spec["options"]["concurrency"]["workerDisruptionCount"] = 3.into();
        sim.set_env(1..5, "A", "1");
        let mut saved = json!(super::rounds::save(&sim).await);
        saved["plan"]["workerBudget"] = 1.into();
        let saved = serde_json::from_value(saved).unwrap();
        let result = sim.run(sim.apply_command(), Approval::Saved(&saved)).await;
        assert!(result.is_err() && sim.take_starts().is_empty());
    });
}

#[test]
fn a_stop_is_not_reported_for_each_host_that_has_not_begun() {
    let interrupted_at = async |step| {
        let mut sim = Sim::running(1, 8).await;
        sim.spec["options"]["concurrency"]["limit"] = 2.into();
        sim.set_env(1..=8, "A", "1");
        sim.world().fault = Some((step, Fault::Interrupt));
        if let Err(RunError::Failed(failures)) = sim.apply().await {
            assert!(failures.len() <= 3, "at step {step}: {failures:?}");
        }
    };
    (1..100).for_each(|step| block_on(interrupted_at(step)));
}

#[test]
fn an_import_notices_the_registries_that_it_leaves_out() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        assert!(!crate::import::has_registries(&sim.look().await.observed));
        sim.spec["options"]["registries"]["example.com"]["insecureSkipVerify"] = true.into();
        sim.converge().await;
        assert!(crate::import::has_registries(&sim.look().await.observed));
    });
}
