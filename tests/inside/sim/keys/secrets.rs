//! The encryption of Secrets is turned on and off, and its key is replaced and carried along.

use std::collections::BTreeSet;

use serde_json::json;

use super::{KEYRING, Work, at_every_step};
use crate::inside::sim::host::PKI;
use crate::inside::sim::world::Fault;
use crate::inside::sim::{Sim, block_on, run_case};
use crate::plan::saved::{Invocation, Saved};
use crate::plan::{Approval, Command, KeyRound, Rotation};
use crate::report::{self, plan::Detail};

#[test]
fn every_step_of_turning_encryption_on() {
    at_every_step(Work::Encrypt, 4);
}

#[test]
fn every_step_of_turning_encryption_off() {
    at_every_step(Work::Decrypt, 4);
}

#[test]
fn every_step_of_replacing_the_key() {
    at_every_step(Work::Rotate(Rotation::SecretsKey), 4);
}

#[test]
fn a_new_cluster_starts_once_with_its_key_and_a_new_controller_and_a_rebuild_get_that() {
    block_on(async {
        let mut sim = Sim::new(0, &["controller"; 3]);
        sim.spec["options"]["encryptSecrets"] = true.into();
        let third = sim.spec["hosts"].as_array_mut().unwrap().pop().unwrap();
        sim.world().follow_keys();
        sim.converge().await;
        let key = sim.pki(0, KEYRING);
        sim.spec["hosts"].as_array_mut().unwrap().push(third);
        sim.converge().await;
        assert_eq!(
            (sim.take_starts(), sim.stored_with()),
            (vec![0, 1, 2], vec!["key1".to_owned()])
        );
        assert_eq!(sim.pki(2, KEYRING), key);

        sim.world().trust = None;
        sim.rebuild().await.unwrap();
        assert_eq!(
            [0, 1, 2].map(|host| sim.pki(host, KEYRING)),
            [&key; 3].map(String::clone)
        );
    });
}

#[test]
fn a_database_on_other_hosts_keeps_its_key_through_a_reset() {
    block_on(async {
        let mut sim = Sim::new(0, &["controller"]);
        sim.spec["k0s"]["config"]["spec"]["storage"] =
            json!({"type": "kine", "kine": {"dataSource": "mysql://db"}});
        sim.world().follow_keys();
        sim.converge().await;
        sim.spec["options"]["encryptSecrets"] = true.into();
        let mut keys = BTreeSet::new();
        for _ in 0..2 {
            sim.run(Command::Reset { keep: Vec::new() }, Approval::Unlimited)
                .await
                .unwrap();
            // The world keeps the Secrets, and judges whether they can be read.
            let trust = sim.world().trust.take();
            sim.world().follow_keys();
            sim.world().trust.as_mut().unwrap().secrets = trust.unwrap().secrets;
            sim.converge().await;
            assert_eq!(sim.stored_with(), ["key1"]);
            keys.insert(sim.pki(0, KEYRING));
        }
        assert_eq!(keys.len(), 1);
    });
}

#[test]
fn an_encryption_configuration_of_the_users_stays() {
    block_on(async {
        let mut sim = Sim::new(0, &["controller"; 3]);
        sim.spec["k0s"]["config"]["spec"]["api"]["extraArgs"]["encryption-provider-config"] =
            "/etc/own.yaml".into();
        let own =
            json!({"resources": [{"resources": ["secrets"], "providers": [{"identity": {}}]}]});
        for host in 0..3 {
            sim.spec["hosts"][host]["files"] =
                json!([{"data": own.to_string(), "dst": "/etc/own.yaml"}]);
        }
        sim.converge().await;
        sim.take_starts();
        sim.spec["options"]["encryptSecrets"] = true.into();
        let findings = sim.look().await.plan.findings;
        assert!(findings.lines().concat().contains("[own-encryption]"));
        sim.converge().await;
        let error = sim.rotate(Rotation::SecretsKey).await.unwrap_err();
        assert!(error.contains("configuration of your own"), "{error}");
        assert!(sim.take_starts().is_empty() && sim.pki(0, KEYRING).is_empty());
    });
}

#[test]
fn the_plan_lists_the_rounds_and_a_saved_one_covers_them() {
    block_on(async {
        let mut sim = Sim::with_keys(1, false).await;
        sim.spec["options"]["encryptSecrets"] = true.into();
        let planned = sim.look().await;
        let rounds = [
            KeyRound::ReadWithNew,
            KeyRound::WriteWithNew,
            KeyRound::RewriteSecrets,
        ];
        assert_eq!(planned.plan.key_rounds, rounds);
        assert!(
            report::plan::text(&planned.plan, Detail::Steps)
                .contains("older backups hold the Secrets")
        );
        let saved = Saved::new(
            Invocation::default(),
            "salt".to_owned(),
            &sim.cluster(),
            &planned.observed,
            &planned.plan,
        );
        sim.run(sim.apply_command(), Approval::Saved(&saved))
            .await
            .unwrap();
        assert_eq!(
            (sim.take_starts().len(), sim.stored_with()),
            (9, vec!["key1".to_owned()])
        );
        assert_eq!(sim.world().defragmented.len(), 3);
    });
}

#[test]
fn the_old_key_stays_while_any_secret_is_stored_with_it() {
    for is_refused in [true, false] {
        block_on(async {
            let sim = Sim::with_keys(0, true).await;
            let hold = |name| {
                let mut world = sim.world();
                let trust = world.trust.as_mut().unwrap();
                *(if is_refused {
                    &mut trust.frozen
                } else {
                    &mut trust.stuck
                }) = name;
            };
            hold(Some("old"));
            let error = sim.rotate(Rotation::SecretsKey).await.unwrap_err();
            assert!(
                error.contains("so the old key stays: ") && error.contains("old"),
                "{error}"
            );
            assert!(sim.is_unfinished().await);
            hold(None);
            sim.converge().await;
            assert_eq!(sim.stored_with(), ["key2"]);
        });
    }
}

#[test]
fn a_change_of_mind_halfway_loses_nothing() {
    for step in (20..260).step_by(30) {
        run_case(step, async {
            let mut sim = Sim::with_keys(0, false).await;
            for encrypts in [true, false, true] {
                sim.spec["options"]["encryptSecrets"] = encrypts.into();
                sim.world().fault = Some((step, Fault::KilledAfter));
                let _ = sim.apply().await;
            }
            sim.world().fault = None;
            sim.converge().await;
            assert!(sim.stored_with()[0].starts_with("key"));
        });
    }
}

#[test]
fn a_controller_that_has_lost_its_key_gets_it_back_unless_all_have() {
    block_on(async {
        let sim = Sim::with_keys(0, true).await;
        let (key, path) = (sim.pki(0, KEYRING), format!("{PKI}/{KEYRING}"));
        sim.world().trust = None;
        sim.world().hosts[0].files.remove(&path);
        sim.converge().await;
        assert_eq!((sim.take_starts(), sim.pki(0, KEYRING)), (vec![0], key));

        sim.world().hosts[1].write(&path, "resources: []", 0o640);
        assert!(sim.failure().await.contains("is not as muster wrote it"));
        (0..3).for_each(|host| drop(sim.world().hosts[host].files.remove(&path)));
        assert!(
            sim.failure()
                .await
                .contains("no controller has pki/muster-encryption.yaml")
        );
        assert!(sim.take_starts().is_empty());
    });
}
