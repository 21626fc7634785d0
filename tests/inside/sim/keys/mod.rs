//! Encryption and rotations. The world judges at each change whether every Secret can be read, and
//! whether every member, kubelet and pod can reach every controller.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::host::PKI;
use super::pods::App;
use super::world::{Fault, faults_at_each_of, sample};
use super::{Sim, block_on, run_case};
use crate::config::select::Selector;
use crate::facts::authority::CaRecord;
use crate::plan::saved::{Invocation, Saved};
use crate::plan::{Apply, Approval, Code, Command, KeyRound, Rotation};
use crate::report::plan::Detail;
use crate::report::{self, failure};

const KEYRING: &str = "muster-encryption.yaml";
pub const REPLACE: Rotation = Rotation::Cas { pauses: false };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Work {
    Encrypt,
    Decrypt,
    Rotate(Rotation),
}

pub fn rotate(rotation: Rotation) -> Command {
    Command::Apply(Apply {
        rotation: Some(rotation),
        ..Apply::default()
    })
}

impl Sim {
    /// Three controllers and `workers`, with a Deployment and a DaemonSet.
    pub async fn with_keys(workers: usize, encrypts: bool) -> Self {
        let mut sim = Self::new(
            0,
            &[vec!["controller"; 3], vec!["worker"; workers]].concat(),
        );
        sim.spec["options"] =
            json!({"encryptSecrets": encrypts, "rollout": {"healthTimeout": "100s"}});
        sim.world().follow_keys();
        sim.converge().await;
        for (name, kind) in [("web", "Deployment"), ("agent", "DaemonSet")] {
            let app = App {
                startup: Duration::from_secs(1),
                may_have_gap: kind == "DaemonSet",
                ..App::new(kind, 2)
            };
            sim.world().run_app(name, app);
        }
        sim.take_starts();
        sim
    }

    fn pki(&self, host: usize, name: &str) -> String {
        self.world().hosts[host]
            .text(&format!("{PKI}/{name}"))
            .unwrap_or_default()
    }

    /// The names of the keys that the Secrets are stored with.
    fn stored_with(&self) -> Vec<String> {
        let world = self.world();
        let providers = world.trust.as_ref().unwrap().secrets.values();
        let names = providers.map(|own| {
            own["secretbox"]["keys"][0]["name"]
                .as_str()
                .unwrap_or("none")
                .to_owned()
        });
        Vec::from_iter(BTreeSet::from_iter(names))
    }

    async fn rotate(&self, rotation: Rotation) -> Result<(), String> {
        let result = self.run(rotate(rotation), Approval::Unlimited).await;
        result.map_err(|error| failure::text(&error))
    }

    async fn is_unfinished(&self) -> bool {
        self.status()
            .await
            .text(None)
            .contains("rotation-unfinished")
    }
}

/// Does `work` with a fault at one step, and then with the same command again. Returns the steps of the first run.
async fn scenario(work: Work, fault: Option<(usize, Fault)>) -> usize {
    let workers = if matches!(work, Work::Rotate(REPLACE | Rotation::CaDates)) {
        2
    } else {
        0
    };
    let mut sim = Sim::with_keys(workers, work != Work::Encrypt).await;
    let before =
        ["ca.crt", "ca.key", "etcd/ca.key", "sa.key", KEYRING].map(|name| sim.pki(0, name));
    sim.spec["options"]["encryptSecrets"] = (work != Work::Decrypt).into();
    let command = match work {
        Work::Rotate(rotation) => rotate(rotation),
        Work::Encrypt | Work::Decrypt => sim.apply_command(),
    };
    sim.world().fault = fault;
    let first = sim.run(command.clone(), Approval::Unlimited).await;
    let steps = sim.world().steps;
    sim.world().fault = None;
    // The operator is back at once, or only after the hosts' timers have fired.
    let is_late = fault.is_some_and(|(step, kind)| kind == Fault::Partition || step % 2 == 0);
    for _ in 0..if is_late { 60 } else { 1 } {
        sleep(Duration::from_secs(10)).await;
        drop(sim.world());
    }
    if first.is_err() {
        let again = sim.run(command, Approval::Unlimited).await;
        let error = again.err().map(|error| failure::text(&error));
        assert!(
            error
                .as_ref()
                .is_none_or(|text| text.contains("the last rotation is complete")),
            "{error:?}"
        );
    }
    sim.converge().await;
    assert!(!sim.is_unfinished().await);

    let now = ["ca.crt", "ca.key", "etcd/ca.key", "sa.key", KEYRING].map(|name| sim.pki(2, name));
    let changed = Vec::from_iter(now.iter().zip(&before).map(|(now, before)| now != before));
    assert_eq!(
        changed,
        match work {
            Work::Rotate(REPLACE) => [true, true, true, true, false],
            Work::Rotate(Rotation::CaDates) => [true, false, false, false, false],
            _ => [false, false, false, false, true],
        }
    );
    let record = CaRecord::parse(&sim.pki(1, "muster-ca.json")).unwrap_or_default();
    assert_eq!(
        record.retired.len(),
        usize::from(work == Work::Rotate(REPLACE))
    );
    let stored = sim.stored_with();
    assert_eq!(
        (stored.len(), stored[0] == "none"),
        (1, work == Work::Decrypt)
    );
    assert!(!now[4].contains("identity") && now[4].matches("secretbox").count() <= 1);
    assert_eq!(sim.pki(1, "sa.pub").matches("BEGIN").count(), 1);
    assert!(
        !sim.pki(1, "muster-ca.json").contains("PRIVATE")
            && sim.pki(1, "muster-cas.pem").is_empty()
    );
    let world = sim.world();
    let trust = world.trust.as_ref().unwrap();
    assert!(
        trust
            .kubelets
            .values()
            .all(|kubelet| kubelet.trusted == now[0])
    );
    assert!(trust.pods.values().all(|pod| pod.has(&now[0])));
    steps
}

/// The long ones run one case in `sparseness` of those that are sampled.
fn at_every_step(work: Work, sparseness: usize) {
    let run = |fault| run_case((work, fault), scenario(work, fault));
    let steps = run(None);
    assert!(steps > 100, "{steps}");
    let step = if std::env::var_os("SWEEP").is_some() {
        1
    } else {
        sparseness
    };
    for fault in sample(faults_at_each_of(steps)).step_by(step) {
        run(Some(fault));
    }
}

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
fn no_key_is_in_any_output() {
    block_on(async {
        let mut sim = Sim::with_keys(2, false).await;
        sim.spec["options"]["encryptSecrets"] = true.into();
        sim.converge().await;
        sim.rotate(Rotation::Cas { pauses: true }).await.unwrap();
        let plan = sim.preview(rotate(REPLACE)).await.plan.unmasked();
        let said = format!(
            "{}{}{}",
            json!(sim.json_events()),
            json!(plan),
            report::plan::text(&plan, Detail::Steps)
        );
        let keyring: serde_json::Value = serde_json::from_str(&sim.pki(0, KEYRING)).unwrap();
        let secret =
            keyring["resources"][0]["providers"][0]["secretbox"]["keys"][0]["secret"].as_str();
        assert!(
            !said.contains(secret.unwrap()) && !said.contains("PRIVATE") && said.contains("key1")
        );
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
fn the_keys_wait_for_every_controller() {
    block_on(async {
        let mut sim = Sim::with_keys(1, false).await;
        sim.spec["options"]["encryptSecrets"] = true.into();
        sim.selector = Selector::new(&["10.0.0.1".to_owned()]);
        sim.apply().await.unwrap();
        sim.selector = Selector::default();
        sim.spec["hosts"][2]["maintenance"] = true.into();
        assert!(
            sim.failure()
                .await
                .contains("the keys stay as they are, since the run does not work on")
        );
        assert!(
            sim.rotate(REPLACE)
                .await
                .unwrap_err()
                .contains("keys-unchanged")
        );
        assert_eq!(
            (sim.take_starts(), sim.stored_with()),
            (vec![], vec!["none".to_owned()])
        );

        // One that leaves, and an upgrade, come first in the same run.
        sim.spec["hosts"][2]["maintenance"] = false.into();
        sim.spec["hosts"][2]["reset"] = true.into();
        sim.spec["k0s"]["version"] = "v1.33.12+k0s.0".into();
        sim.converge().await;
        assert_eq!(sim.stored_with(), ["key1"]);
    });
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
fn what_would_break_a_rotation_is_refused_before_any_change() {
    type Edit = fn(&mut Sim);
    let cases: [(Rotation, Edit, &str); 9] = [
        (
            REPLACE,
            |sim| sim.spec["options"]["drain"]["podSelector"] = "a=b".into(),
            "leaves some out",
        ),
        (
            Rotation::SecretsKey,
            |sim| drop(sim.spec["hosts"].as_array_mut().unwrap().drain(2..)),
            "does not list the controller h2",
        ),
        (
            Rotation::SecretsKey,
            |sim| {
                sim.spec["options"]["encryptSecrets"] = false.into();
                sim.spec["hosts"][0]["files"] =
                    json!([{"data": "spec: {}", "dst": "/etc/k0s/k0s.yaml"}])
            },
            "the encryption of Secrets adds to its k0s.yaml",
        ),
        (
            Rotation::SecretsKey,
            |sim| sim.spec["options"]["encryptSecrets"] = false.into(),
            "does not have the Secrets encrypted",
        ),
        (
            REPLACE,
            |sim| {
                sim.spec["k0s"]["config"]["spec"]["api"]["extraArgs"]["client-ca-file"] =
                    "/etc/own.pem".into()
            },
            "its argument client-ca-file names a file of your own",
        ),
        (
            REPLACE,
            |sim| {
                sim.spec["hosts"][0]["files"] =
                    json!([{"data": "pem", "dst": format!("{PKI}/ca.crt")}])
            },
            "`files` would give it the old",
        ),
        (
            REPLACE,
            |sim| sim.spec["hosts"][3]["maintenance"] = true.into(),
            "would lose the API while in service",
        ),
        (
            REPLACE,
            |sim| sim.spec["k0s"]["version"] = "v1.33.12+k0s.0".into(),
            "`rotate` changes none",
        ),
        // The drains come in the third round.
        (
            REPLACE,
            |sim| {
                drop(
                    sim.world()
                        .pods
                        .insert("bare".to_owned(), super::pods::Pod::bare("h3")),
                )
            },
            "delete-bare-pods",
        ),
    ];
    for (rotation, edit, expected) in cases {
        run_case(expected, async {
            let mut sim = Sim::with_keys(2, true).await;
            edit(&mut sim);
            let writes = sim.world().writes;
            let error = sim.rotate(rotation).await.unwrap_err();
            assert!(error.contains(expected), "{error}");
            assert_eq!(sim.world().writes, writes);
        });
    }
}
