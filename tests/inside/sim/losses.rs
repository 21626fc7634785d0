//! The promise that nothing is destroyed which the run has no consent for, and runs that come near it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::host::{PKI, STATE};
use super::pods::{App, NewPods};
use super::world::World;
use super::{Sim, block_on};
use crate::config::select::Selector;
use crate::config::{DrainStrategy, Options};
use crate::plan::{Approval, Code, Command, Consents, Request};
use crate::report::failure;

/// A claimed volume, in a directory of one host.
pub struct Volume {
    host: usize,
    path: &'static str,
    annotations: Value,
}

impl Volume {
    pub fn object(&self) -> Value {
        let on_host = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [format!("h{}", self.host)]});
        json!({
            "metadata": {"name": "disk", "annotations": self.annotations},
            "spec": {
                "local": {"path": self.path},
                "claimRef": {"namespace": "default", "name": "data"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_host]}]}},
            },
        })
    }

    fn file(&self) -> String {
        format!("{}/data", self.path)
    }
}

/// The consents of the command line, and those that a command or a setting implies.
pub fn accepted(request: &Request, options: &Options) -> Consents {
    let (mut consents, drain) = (request.consents.clone(), &options.drain);
    if !matches!(request.command, Command::Apply(_)) {
        consents.extend([Code::DeleteVolumes, Code::DeleteBarePods]);
    }
    if drain.force == Some(true) || drain.strategy == DrainStrategy::Evict || !drain.enabled {
        consents.insert(Code::DeleteBarePods);
    }
    consents
}

impl World {
    pub fn add_volume(&mut self, host: usize, path: &'static str, annotations: Value) {
        let volume = Volume {
            host,
            path,
            annotations,
        };
        self.hosts[host].write(&volume.file(), "precious", 0o600);
        self.volumes.push(volume);
    }

    fn has_data(&self, volume: &Volume) -> bool {
        self.hosts[volume.host].files.contains_key(&volume.file())
    }

    pub fn may_lose(&self, code: Code) -> bool {
        self.run
            .as_ref()
            .is_some_and(|run| run.consents.contains(&code))
    }

    /// Call before a host is wiped.
    pub fn judge_cluster_of(&mut self, i: usize) {
        let ca = self.hosts[i].text(&format!("{PKI}/ca.crt"));
        self.require(
            !ca.is_ok_and(|ca| ca != "pem" && !ca.starts_with("-----")),
            "a host of another cluster was wiped",
        );
    }

    /// Call after a host is wiped.
    pub fn judge_wipe(&mut self, i: usize) {
        for volume in std::mem::take(&mut self.volumes) {
            if self.has_data(&volume) {
                self.volumes.push(volume);
                continue;
            }
            let is_marked = volume.annotations.to_string().contains("orphan");
            self.require(
                (!is_marked && self.may_lose(Code::DeleteVolumes))
                    || self.may_lose(Code::WipeUnknownVolumes),
                "a volume was deleted without consent",
            );
        }
        let node = format!("h{i}");
        let pods = self
            .pods
            .iter()
            .filter(|(_, pod)| pod.node == node && pod.gone_at.is_none());
        for name in Vec::from_iter(pods.map(|(name, _)| name.clone())) {
            self.judge_bare(&name);
        }
    }

    fn judge_bare(&mut self, name: &str) {
        let pod = &self.pods[name];
        let is_bare = pod.app.is_empty() && pod.ends_at.is_none() && !name.starts_with("muster");
        self.require(
            !is_bare || self.may_lose(Code::DeleteBarePods),
            "a bare pod was deleted without consent",
        );
    }

    /// `grace` is the number of seconds that the eviction allows, if it overrules the pod's own.
    pub fn judge_eviction(&mut self, name: &str, grace: Option<u64>) {
        self.judge_bare(name);
        let Some(app) = self.apps.get(&self.pods[name].app).cloned() else {
            return;
        };
        self.require(
            grace.is_none_or(|grace| grace >= app.flush.as_secs()),
            "a pod was killed while it flushed",
        );
        self.require(
            !app.writes_to_host || self.may_lose(Code::StrandData),
            "a pod was moved off its data",
        );
    }
}

impl Sim {
    pub fn reboot(&mut self, hosts: &str) {
        (self.intent.restart, self.intent.reboot) = (true, true);
        self.selector = Selector::new(&[hosts.to_owned()]);
    }

    pub fn remove(&mut self, host: usize) {
        self.spec["hosts"][host]["reset"] = true.into();
    }

    pub fn reset_command(&self) -> Command {
        Command::Reset { keep: Vec::new() }
    }

    pub fn give_another_ca(&self, host: usize) {
        self.world().hosts[host].write(&format!("{PKI}/ca.crt"), "other", 0o600);
    }

    /// The error of a command that has to fail before any change.
    pub async fn refusal(&self, command: Command) -> String {
        let writes = self.world().writes;
        let error = self.run(command, Approval::Unlimited).await.unwrap_err();
        assert_eq!(self.world().writes, writes, "{error}");
        failure::text(&error)
    }
}

pub const IN_DATA_DIR: &str = "/var/lib/k0s/volumes/disk";

#[test]
fn no_wipe_reaches_a_host_of_another_cluster() {
    block_on(async {
        let mut sim = Sim::running(3, 1).await;
        sim.give_another_ca(2);
        sim.consents = Code::consents().collect();
        sim.remove(2);
        for command in [
            sim.reset_command(),
            sim.rebuild_command(),
            sim.apply_command(),
        ] {
            assert!(sim.refusal(command).await.contains("[other-cluster]"));
        }
    });
}

#[test]
fn every_wipe_spares_a_marked_volume_and_is_refused_for_a_mistyped_mark() {
    let commands: [fn(&Sim) -> Command; 2] = [Sim::apply_command, Sim::reset_command];
    for command in commands {
        block_on(async {
            let mut sim = Sim::running(1, 2).await;
            sim.consents = [Code::DeleteVolumes, Code::StrandData].into();
            sim.remove(1);
            sim.world()
                .add_volume(1, IN_DATA_DIR, json!({"muster/delete_strategy": "orphan"}));
            assert!(
                sim.refusal(command(&sim))
                    .await
                    .contains("[mistyped-keep-mark]")
            );

            sim.world().volumes[0].annotations = json!({"muster/delete-strategy": "orphan"});
            sim.run(command(&sim), Approval::Unlimited).await.unwrap();
            let world = sim.world();
            assert!(!world.hosts[1].joined && world.has_data(&world.volumes[0]));
        });
    }
}

#[test]
fn a_volume_that_is_in_use_goes_with_the_one_consent_that_the_plan_names() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.world().add_volume(1, IN_DATA_DIR, json!({}));
        let app = App {
            has_claim: true,
            pin: Some("h1"),
            ..App::new("StatefulSet", 1)
        };
        sim.world().run_app("database", app);
        sim.remove(1);
        sim.consents.insert(Code::DeleteVolumes);
        sim.apply().await.unwrap();
        assert!(!sim.world().hosts[1].joined);
    });
}

#[test]
fn a_pods_own_directory_counts_as_a_volume_though_its_host_does_not_answer() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        sim.world().run_app(
            "files",
            App {
                writes_to_host: true,
                ..App::new("Deployment", 1)
            },
        );
        sim.remove(1);
        let error = sim.refusal(sim.apply_command()).await;
        assert!(
            error.contains("/var/lib/k0s/files") && error.contains("[delete-volumes]"),
            "{error}"
        );
        sim.world().hosts[1].cut_until = Some(Instant::now() + Duration::from_secs(9999));
        assert!(
            sim.refusal(sim.apply_command())
                .await
                .contains("[strand-data]")
        );
    });
}

#[test]
fn a_rebuild_is_refused_for_an_object_with_a_mistyped_mark() {
    block_on(async {
        let sim = Sim::running(1, 1).await;
        let mut object = super::config_map("precious", "1");
        object["metadata"]["annotations"] = json!({"muster/delete_strategy": "orphan"});
        sim.world()
            .objects
            .maps
            .insert("precious".to_owned(), object);
        let error = sim.refusal(sim.rebuild_command()).await;
        assert!(error.contains("[mistyped-keep-mark]"), "{error}");
    });
}

#[test]
fn a_reset_of_some_controllers_leaves_the_quorum_alone() {
    block_on(async {
        let mut sim = Sim::running(3, 0).await;
        sim.consents = Code::consents().collect();
        sim.spec["hosts"].as_array_mut().unwrap().truncate(2);
        assert!(
            sim.refusal(sim.reset_command())
                .await
                .contains("[unlisted-member]")
        );
    });
}

#[test]
fn no_cluster_is_created_over_data_that_has_lost_its_ca() {
    block_on(async {
        let sim = Sim::running(1, 0).await;
        sim.world().stop(0);
        sim.world().hosts[0]
            .files
            .retain(|path, _| !path.starts_with(PKI));
        assert!(
            sim.refusal(sim.apply_command())
                .await
                .contains("[ca-missing]")
        );
    });
}

#[test]
fn a_restart_installs_upgrades_and_removes_nothing() {
    block_on(async {
        let mut sim = Sim::running(1, 3).await;
        sim.intent.restart = true;
        sim.remove(3);
        sim.apply().await.unwrap();
        assert_eq!(sim.take_starts(), [0, 1, 2]);
        assert!(sim.world().hosts[3].is_up());

        sim.world().hosts.push(Default::default());
        let mut entry = sim.spec["hosts"][1].clone();
        entry["ssh"]["address"] = "10.0.0.5".into();
        sim.spec["hosts"].as_array_mut().unwrap().push(entry);
        assert!(sim.failure().await.contains("[not-installed]"));
        assert!(!sim.world().hosts[4].joined);

        sim.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
        let error = sim.refusal(sim.apply_command()).await;
        assert!(error.contains("[restart-changes-version]"), "{error}");
    });
}

#[test]
fn a_pod_gets_its_own_time_to_stop_and_the_drain_waits_for_it() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        let flush = Duration::from_secs(400);
        sim.world().run_app(
            "slow",
            App {
                flush,
                ..App::new("StatefulSet", 2)
            },
        );
        sim.reboot("h1");
        let began = Instant::now();
        sim.apply().await.unwrap();
        assert!(began.elapsed() > flush);
    });
}

#[test]
fn a_pod_returns_to_its_host_path_after_a_reboot() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        let app = App {
            writes_to_host: true,
            may_have_gap: true,
            ..App::new("Deployment", 1)
        };
        sim.world().run_app("files", app);
        sim.reboot("worker");
        sim.apply().await.unwrap();
        let world = sim.world();
        let pods = world
            .pods_of("files")
            .map(|(_, pod)| (pod.node.as_str(), pod.is_ready()));
        assert_eq!(Vec::from_iter(pods), [("h1", true)]);
    });
}

#[test]
fn a_lack_of_room_that_shows_only_in_the_drain_stops_the_run_unless_it_is_accepted() {
    block_on(async {
        let mut sim = Sim::running(1, 2).await;
        let app = App {
            new_pods: NewPods::HitQuota,
            ..App::new("Deployment", 1)
        };
        sim.world().run_app("one", app);
        sim.reboot("h1");
        assert!(sim.failure().await.contains("--allow interrupt-workloads"));
        assert_eq!(
            (sim.take_starts(), sim.world().leftovers()),
            (vec![], vec![])
        );

        sim.consents.insert(Code::InterruptWorkloads);
        sim.apply().await.unwrap();
        assert_eq!(sim.world().hosts[1].boots, 1);
    });
}

#[test]
fn a_lone_node_reboots_with_no_consent() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        sim.world().app("web").may_have_gap = true;
        sim.reboot("h1");
        sim.apply().await.unwrap();
    });
}

#[test]
fn pruning_keeps_what_muster_only_adopted() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        let mut theirs = super::config_map("theirs", "1");
        sim.manifests = vec![theirs.clone(), super::config_map("ours", "1")];
        theirs["metadata"]["uid"] = "old".into();
        sim.world().objects.maps.insert("theirs".to_owned(), theirs);
        sim.converge().await;
        (sim.manifests, sim.intent.prune) = (Vec::new(), true);

        let mark = json!({"muster/delete-strategy": "orfan"});
        sim.world().objects.maps.get_mut("ours").unwrap()["metadata"]["annotations"] = mark;
        assert!(
            sim.refusal(sim.apply_command())
                .await
                .contains("[mistyped-keep-mark]")
        );

        sim.world().objects.maps.get_mut("ours").unwrap()["metadata"]["annotations"].take();
        sim.apply().await.unwrap();
        let names = Vec::from_iter(sim.world().objects.maps.keys().cloned());
        assert_eq!(names, ["muster-inventory", "theirs"]);
    });
}

fn backups(sim: &Sim, host: usize) -> Vec<String> {
    let files = &sim.world().hosts[host].files;
    let backups = files
        .iter()
        .filter(|(path, _)| path.starts_with(&format!("{STATE}/before-")));
    backups.map(|(_, file)| file.text.clone()).collect()
}

#[test]
fn a_backup_that_is_cut_short_stops_the_upgrade_and_replaces_no_good_one() {
    block_on(async {
        let mut sim = Sim::running(1, 1).await;
        sim.world().hosts[0].write(&format!("{STATE}/before-upgrade.tar.gz"), "good", 0o600);
        sim.world().hosts[0].cuts_backups_short = true;
        sim.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
        assert!(sim.failure().await.contains("backup"));
        assert_eq!(
            (sim.take_starts(), backups(&sim, 0)),
            (vec![], vec!["good".to_owned()])
        );
    });
}

#[test]
fn controllers_that_are_down_come_back_on_their_old_version_and_are_backed_up() {
    block_on(async {
        let mut sim = Sim::running(3, 0).await;
        let old = sim.spec["k0s"]["version"].take();
        (0..3).for_each(|host| sim.world().stop(host));
        sim.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
        sim.converge().await;
        assert_eq!(backups(&sim, 0), [old.as_str().unwrap()]);
    });
}

#[test]
fn a_controller_that_is_removed_hands_its_backups_over() {
    block_on(async {
        let mut sim = Sim::running(3, 0).await;
        sim.world().hosts[2].write(&format!("{STATE}/before-upgrade.tar.gz"), "keys", 0o600);
        sim.remove(2);
        sim.converge().await;
        assert_eq!(
            [0, 1, 2].map(|host| backups(&sim, host).concat()),
            ["keys", "", ""]
        );
    });
}
