//! Each consent: without it no step runs, and with it the run goes through.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::host::PKI;
use super::keys::{REPLACE, rotate};
use super::losses::IN_DATA_DIR;
use super::pods::{App, Pod};
use super::{Sim, block_on, run_case};
use crate::digest::Digest;
use crate::event::RunError;
use crate::plan::{Approval, Code, Command, Consents};

struct Case {
    code: Code,
    /// Applied to the file of one controller and two workers, before they are created.
    create: fn(&mut Sim),
    arrange: fn(&mut Sim),
    command: fn(&Sim) -> Command,
}

const APPLY: Case = Case {
    code: Code::Mistake,
    create: |_| {},
    arrange: |_| {},
    command: Sim::apply_command,
};

fn on_sql(sim: &mut Sim) {
    sim.spec["k0s"]["config"]["spec"]["storage"] =
        json!({"type": "kine", "kine": {"dataSource": "mysql://db"}});
}

fn upgrade(sim: &mut Sim) {
    sim.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
}

fn reboot_without_room(sim: &mut Sim) {
    sim.world().app("web").min_available = Some(4);
    sim.world().cordon_by_hand("h2");
    sim.reboot("h1");
}

/// Has the controllers keep Secrets with these providers, which are `identity` or the names of keys.
fn encrypt(sim: &mut Sim, providers: &[&str]) {
    let provider = |name: &&str| match *name {
        "identity" => json!({"identity": {}}),
        name => json!({"aescbc": {"keys": [{"name": name, "secret": name}]}}),
    };
    let providers: Value = providers.iter().map(provider).collect();
    let file = json!({"resources": [{"resources": ["secrets"], "providers": providers}]});
    let hosts = sim.spec["hosts"].as_array_mut().unwrap();
    for host in hosts.iter_mut().filter(|host| host["role"] == "controller") {
        host["files"] = json!([{"data": file.to_string(), "dst": "/etc/keys.yaml"}]);
    }
    sim.spec["k0s"]["config"]["spec"]["api"]["extraArgs"] =
        json!({"encryption-provider-config": "/etc/keys.yaml"});
}

const CASES: [Case; 18] = [
    Case {
        code: Code::ReplaceNewCa,
        create: |sim| sim.world().follow_keys(),
        arrange: |sim| {
            let record = json!({"formatVersion": 1, "retired": [Digest::of("old")]});
            sim.world().hosts[0].write(
                &format!("{PKI}/muster-ca.json"),
                &format!("{record}\n"),
                0o600,
            );
        },
        command: |_| rotate(REPLACE),
    },
    Case {
        code: Code::PreemptPods,
        arrange: |sim| {
            for (name, priority) in [("urgent", 9), ("batch", 0)] {
                let app = App {
                    priority,
                    fills_node: true,
                    pin: (name == "batch").then_some("h2"),
                    ..App::new("Deployment", 1)
                };
                sim.world().run_app(name, app);
            }
            sim.reboot("h1");
        },
        ..APPLY
    },
    Case {
        code: Code::CutGracePeriod,
        arrange: |sim| {
            let app = App {
                writes_to_host: true,
                may_have_gap: true,
                flush: Duration::from_secs(150),
                ..App::new("Deployment", 1)
            };
            sim.world().run_app("files", app);
            sim.reboot("h1");
        },
        ..APPLY
    },
    Case {
        code: Code::BreakBudgets,
        arrange: reboot_without_room,
        ..APPLY
    },
    Case {
        code: Code::InterruptWorkloads,
        arrange: reboot_without_room,
        ..APPLY
    },
    Case {
        code: Code::CertificatesOnly,
        create: on_sql,
        command: |sim| Command::Backup {
            path: sim.kept_file(),
        },
        ..APPLY
    },
    Case {
        code: Code::DeleteBarePods,
        arrange: |sim| {
            sim.world()
                .pods
                .insert("lonely".to_owned(), Pod::bare("h1"));
            sim.reboot("h1");
        },
        ..APPLY
    },
    Case {
        code: Code::DeleteVolumes,
        arrange: |sim| {
            sim.world().add_volume(1, IN_DATA_DIR, json!({}));
            sim.remove(1);
        },
        ..APPLY
    },
    Case {
        code: Code::StrandData,
        arrange: |sim| {
            sim.world().add_volume(1, "/srv/disk", json!({}));
            sim.remove(1);
        },
        ..APPLY
    },
    Case {
        code: Code::StrandPods,
        arrange: |sim| {
            sim.world().run_app(
                "pinned",
                App {
                    pin: Some("h1"),
                    ..App::new("Deployment", 1)
                },
            );
            sim.remove(1);
        },
        ..APPLY
    },
    Case {
        code: Code::DropEncryptionKey,
        create: |sim| encrypt(sim, &["new", "old"]),
        arrange: |sim| encrypt(sim, &["new"]),
        ..APPLY
    },
    Case {
        code: Code::RemoveApis,
        arrange: |sim| {
            sim.world().metrics = r#"apiserver_requested_deprecated_apis{group="g",removed_release="1.34",resource="r",subresource="",version="v1"} 1"#.to_owned();
            upgrade(sim);
        },
        ..APPLY
    },
    Case {
        code: Code::UpgradeOldEtcd,
        create: |sim| sim.spec["k0s"]["version"] = "v1.33.8+k0s.0".into(),
        arrange: |sim| {
            sim.spec["options"]["upgrade"]["via"] = json!(["v1.33.8+k0s.0"]);
            upgrade(sim);
        },
        ..APPLY
    },
    Case {
        code: Code::UpgradeWithoutBackup,
        create: on_sql,
        arrange: upgrade,
        ..APPLY
    },
    Case {
        code: Code::UpgradeUnrehearsed,
        arrange: |sim| {
            sim.world().hosts[0].is_short_of_memory = true;
            upgrade(sim);
        },
        ..APPLY
    },
    Case {
        code: Code::StrandNodes,
        arrange: |sim| sim.spec["hosts"].as_array_mut().unwrap().truncate(2),
        command: Sim::reset_command,
        ..APPLY
    },
    Case {
        code: Code::WipeUnknownCluster,
        arrange: |sim| {
            let mut world = sim.world();
            world.hosts[0] = Default::default();
            let kubeconfig = world.hosts[1]
                .files
                .get_mut("/var/lib/k0s/kubelet.conf")
                .unwrap();
            kubeconfig.text = kubeconfig.text.replace("10.0.0.1", "10.9.9.9");
        },
        command: Sim::reset_command,
        ..APPLY
    },
    Case {
        code: Code::WipeUnknownVolumes,
        arrange: |sim| {
            sim.world().add_volume(1, IN_DATA_DIR, json!({}));
            sim.world().stop(0);
        },
        command: Sim::reset_command,
        ..APPLY
    },
];

#[test]
fn every_consent_has_a_case() {
    let covered: Consents = CASES.iter().map(|case| case.code).collect();
    assert_eq!(covered, Code::consents().collect());
}

#[test]
fn no_step_runs_without_its_consent_whatever_else_is_allowed() {
    for case in &CASES {
        run_case(case.code, async {
            let mut sim = Sim::new(0, &["controller", "worker", "worker"]);
            (case.create)(&mut sim);
            sim.converge().await;
            sim.world().deploy(4);
            (case.arrange)(&mut sim);
            sim.consents = Code::consents().filter(|code| *code != case.code).collect();

            let writes = sim.world().writes;
            let result = sim.run((case.command)(&sim), Approval::Unlimited).await;
            let Err(RunError::Refused(findings)) = result else {
                panic!("{result:?}")
            };
            let codes = BTreeSet::from_iter(findings.refusals().iter().map(|finding| finding.code));
            assert_eq!((codes, sim.world().writes), ([case.code].into(), writes));

            sim.consents.insert(case.code);
            sim.run((case.command)(&sim), Approval::Unlimited)
                .await
                .unwrap();
            assert!(sim.world().writes > writes);
        });
    }
}

#[test]
fn a_key_encrypts_only_once_every_controller_reads_it() {
    block_on(async {
        let mut sim = Sim::running(3, 0).await;
        encrypt(&mut sim, &["key", "identity"]);
        let error = sim.refusal(sim.apply_command()).await;
        assert!(error.contains("[encryption-key-unread]"), "{error}");
        for providers in [["identity", "key"], ["key", "identity"]] {
            encrypt(&mut sim, &providers);
            sim.converge().await;
        }
    });
}

#[test]
fn an_old_etcd_needs_no_consent_where_a_newer_patch_release_can_be_had() {
    block_on(async {
        let mut sim = Sim::new(0, &["controller", "controller", "controller", "worker"]);
        sim.spec["k0s"]["version"] = "v1.33.4+k0s.0".into();
        sim.converge().await;
        sim.take_starts();
        sim.spec["options"]["upgrade"]["via"] = json!(["v1.33.8+k0s.1"]);
        upgrade(&mut sim);
        sim.converge().await;
        let mut starts = sim.take_starts();
        starts.sort_unstable();
        assert_eq!(starts, [0, 0, 1, 1, 2, 2, 3]);
    });
}
