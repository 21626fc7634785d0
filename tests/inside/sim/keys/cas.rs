//! The CAs are replaced or extended.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::super::world::Hiccup;
use super::{REPLACE, Work, at_every_step, scenario};
use crate::inside::sim::host::PKI;
use crate::inside::sim::world::Fault;
use crate::inside::sim::{Sim, block_on};
use crate::plan::{Code, Rotation};

#[test]
fn every_step_of_replacing_the_cas() {
    at_every_step(Work::Rotate(REPLACE), 16);
}

/// The controller's new process then takes the Lease from its old one in the midst of a hand-over.
#[test]
fn a_reboot_in_the_proof_of_a_controller_takes_no_lease_from_a_leader() {
    block_on(scenario(Work::Rotate(REPLACE), Some((699, Fault::Reboot))));
}

#[test]
fn every_step_of_extending_the_cas() {
    at_every_step(Work::Rotate(Rotation::CaDates), 16);
}

#[test]
fn a_rotation_that_is_past_its_pause_cannot_be_paused() {
    block_on(async {
        let sim = Sim::with_keys(0, true).await;
        let pause = Rotation::Cas { pauses: true };
        sim.rotate(pause).await.unwrap();
        let record = sim
            .pki(1, "muster-ca.json")
            .replace("signTokens", "signAll");
        sim.world().hosts[1].write(&format!("{PKI}/muster-ca.json"), &record, 0o600);
        let error = sim.rotate(pause).await.unwrap_err();
        assert!(
            error.contains("`muster rotate ca` finishes that"),
            "{error}"
        );
    });
}

#[test]
fn a_paused_rotation_stays_as_it_is_through_an_apply() {
    block_on(async {
        let mut sim = Sim::with_keys(2, true).await;
        let old = sim.pki(0, "ca.crt");
        sim.rotate(Rotation::Cas { pauses: true }).await.unwrap();
        assert_eq!(sim.take_starts().len(), 3 + 3 + 2);
        sim.set_env(0..5, "A", "1");
        sim.converge().await;
        assert!(sim.is_unfinished().await && sim.pki(0, "ca.crt") == old);
        assert!(
            sim.rotate(Rotation::CaDates)
                .await
                .unwrap_err()
                .contains("`muster rotate ca` finishes that")
        );

        let evictions = sim.world().evictions;
        sim.rotate(REPLACE).await.unwrap();
        assert!(!sim.is_unfinished().await && sim.pki(0, "ca.crt") != old);
        assert_eq!(
            sim.world().evictions,
            evictions,
            "each pod restarts in one round only"
        );
    });
}

#[test]
fn a_worker_that_was_off_is_brought_back_by_the_next_apply() {
    block_on(async {
        let mut sim = Sim::with_keys(3, true).await;
        sim.spec["options"]["concurrency"]["workerDisruptionCount"] = 2.into();
        sim.world().stop(5);
        sim.world().hosts[5].cut_until = Some(Instant::now() + Duration::from_secs(86_400));
        sim.world().trust.as_mut().unwrap().excused.insert(5);
        let error = sim.rotate(REPLACE).await.unwrap_err();
        assert!(
            error.contains("h5, which would lose the API while in service"),
            "{error}"
        );
        sleep(Duration::from_secs(60)).await;
        sim.rotate(REPLACE).await.unwrap();
        sim.consents.insert(Code::ReplaceNewCa);
        sim.rotate(REPLACE).await.unwrap();

        sim.world().hosts[5].cut_until = None;
        assert!(
            sim.status()
                .await
                .text(None)
                .contains("it has missed a rotation")
        );
        sim.take_starts();
        sim.converge().await;
        assert_eq!(sim.take_starts(), [5]);
        assert!(sim.world().trust.as_ref().unwrap().excused.is_empty());
    });
}

#[test]
fn a_node_that_waits_for_one_that_fails_is_not_said_to_be_stopped() {
    block_on(async {
        let mut sim = Sim::with_keys(4, true).await;
        sim.spec["options"]["concurrency"]["workerDisruptionCount"] = 2.into();
        let refusing = async {
            while sim
                .world()
                .windows
                .last()
                .is_none_or(|window| window.len() < 2)
            {
                sleep(Duration::from_millis(10)).await;
            }
            let deletion = "DELETE /api/v1/namespaces/default/pods/";
            sim.world().hiccups.push((deletion, Hiccup::Status(403)));
            std::future::pending().await
        };
        let result = tokio::select! {
            result = sim.rotate(REPLACE) => result,
            never = refusing => never,
        };
        let error = result.unwrap_err();
        assert!(!error.contains("the run was stopped"), "{error}");
    });
}
