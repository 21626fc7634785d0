//! Encryption and rotations. The world judges at each change whether every Secret can be read, and
//! whether every member, kubelet and pod can reach every controller.

mod cas;
mod secrets;

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::host::PKI;
use super::pods::App;
use super::world::{Fault, faults_at_each_of, sample};
use super::{Sim, block_on, run_case};
use crate::config::select::Selector;
use crate::facts::authority::CaRecord;
use crate::plan::{Apply, Approval, Command, Rotation};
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
