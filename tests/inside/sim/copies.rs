//! What comes before an upgrade changes a host: the rehearsal, and the pull of the images.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::answers::section;
use super::hops::{behind, version};
use super::host::{Said, version_in};
use super::pod_api::parameter;
use super::world::Hiccup;
use super::world::World;
use super::{Sim, block_on};
use crate::config::PreflightCheck;
use crate::host::HttpRequest;
use crate::plan::{Apply, Approval, Code, Command, Rehearsal};
use crate::report::failure;

pub const PAUSE: &str = "example.com/pause:3";

/// What has been tried before upgrades, and what would fail.
#[derive(Default)]
pub struct Copies {
    /// The controller of each rehearsal, and its versions.
    rehearsals: Vec<(usize, Vec<String>)>,
    /// A version whose API server exits.
    bad_version: Option<String>,
    /// Whether each version has an image of its own.
    has_images: bool,
    /// A node that cannot pull.
    offline: Option<&'static str>,
    jobs: BTreeMap<String, Value>,
    /// Each node that has been asked for an image, and that image.
    pulls: Vec<String>,
}

impl World {
    fn version_at(&self, i: usize, binary: &str) -> Said {
        Ok(version_in(&self.hosts[i].text(binary)?).unwrap().to_owned())
    }

    pub fn rehearse(&mut self, i: usize, rehearsal: &Rehearsal) -> Said {
        self.require_api(i)?;
        let (mut said, mut versions) = ("B\n".to_owned(), Vec::new());
        for trial in &rehearsal.trials {
            let version = self.version_at(i, &trial.binary)?;
            if self.copies.bad_version.as_ref() == Some(&version) {
                return Err(format!("kube-apiserver exits on {version}"));
            }
            let metadata = json!({"name": "kube-proxy", "generation": 1 + versions.len()});
            let workloads = json!({"items": [{"kind": "DaemonSet", "metadata": metadata}]});
            said += &section(&format!("served {version}"), "4 namespace");
            said += &section(&format!("components {version}"), "etcd");
            said += &section(&format!("workloads {version}"), &workloads.to_string());
            versions.push(version);
        }
        self.copies.rehearsals.push((i, versions));
        Ok(said)
    }

    pub fn list_images(&self, i: usize, binary: &str) -> Said {
        let version = self.version_at(i, binary)?;
        let own = if self.copies.has_images {
            &version
        } else {
            "unused"
        };
        Ok(format!("{PAUSE}\nproxy:{own}\n"))
    }

    fn job_pod(&self, name: &str) -> Option<Value> {
        let spec = &self.copies.jobs.get(name)?["spec"]["template"]["spec"];
        let state = match self.copies.offline {
            Some(node) if spec["nodeName"] == node => {
                json!({"waiting": {"reason": "ErrImagePull", "message": "no route"}})
            }
            _ => json!({"terminated": {"reason": "StartError"}}),
        };
        let containers = spec["containers"].as_array()?.iter();
        let statuses: Value = containers
            .map(|container| json!({"image": container["image"], "state": state}))
            .collect();
        Some(json!({"spec": spec, "status": {"containerStatuses": statuses}}))
    }

    pub fn serve_images(&mut self, request: &HttpRequest) -> Option<(u16, Value)> {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let found = match (
            request.method.as_str(),
            &Vec::from_iter(path.split('/'))[..],
        ) {
            ("POST", [.., "jobs"]) => {
                let job: Value = request.body.parse().unwrap();
                let spec = &job["spec"]["template"]["spec"];
                self.copies.pulls.push(
                    format!("{} {}", spec["nodeName"], spec["containers"][0]["image"])
                        .replace('"', ""),
                );
                self.copies
                    .jobs
                    .insert(job["metadata"]["name"].as_str()?.to_owned(), job.clone());
                job
            }
            ("DELETE", [.., "jobs", name]) => json!(self.copies.jobs.remove(*name)),
            ("GET", [.., "pods"]) => {
                json!({"items": Vec::from_iter(self.job_pod(parameter(query, "job-name%3D")?))})
            }
            _ => return None,
        };
        Some((200, found))
    }
}

const CLUSTER: [&str; 5] = ["controller", "controller", "controller", "worker", "worker"];

fn rehearsals(sim: &Sim) -> Vec<(usize, Vec<String>)> {
    std::mem::take(&mut sim.world().copies.rehearsals)
}

#[test]
fn an_upgrade_rehearses_every_new_minor_version_once_and_not_on_the_leader() {
    for to in [32, 34] {
        block_on(async {
            let mut sim = behind(&CLUSTER, 31, to).await;
            sim.converge().await;
            assert_eq!(rehearsals(&sim), [(1, (32..=to).map(version).collect())]);
            sim.spec["k0s"]["version"] = format!("v1.{to}.10+k0s.0").into();
            sim.converge().await;
            assert_eq!(rehearsals(&sim), []);
        });
    }
}

#[test]
fn a_last_version_that_fails_its_rehearsal_stops_the_first_hop() {
    block_on(async {
        let mut sim = behind(&CLUSTER, 31, 34).await;
        sim.world().copies.bad_version = Some(version(34));
        let error = sim.failure().await;
        assert!(
            error.contains("kube-apiserver exits on v1.34")
                && error.contains("--skip-preflight=rehearsal"),
            "{error}"
        );
        assert_eq!(sim.take_starts(), [0; 0]);
        assert_eq!(sim.world().leftovers(), [""; 0]);

        sim.reading = |mut cluster| {
            cluster
                .options
                .skipped_preflight
                .extend([PreflightCheck::Rehearsal]);
            cluster
        };
        sim.converge().await;
    });
}

#[test]
fn the_copy_goes_to_a_controller_that_has_the_memory() {
    block_on(async {
        let sim = behind(&CLUSTER, 33, 34).await;
        (1..3).for_each(|i| sim.world().hosts[i].is_short_of_memory = true);
        sim.converge().await;
        assert_eq!(rehearsals(&sim), [(0, vec![version(34)])]);
    });
}

#[test]
fn a_rehearsal_alone_restarts_nothing_and_leaves_nothing() {
    block_on(async {
        let sim = behind(&CLUSTER, 32, 34).await;
        let command = || Command::Rehearse(Apply::default());
        sim.run(command(), Approval::Unlimited).await.unwrap();
        assert_eq!(rehearsals(&sim), [(1, vec![version(33), version(34)])]);
        assert_eq!(sim.take_starts(), [0; 0]);
        assert_eq!(sim.world().leftovers(), [""; 0]);
        let said = json!(sim.json_events()).to_string();
        assert_eq!(
            said.matches("rewrites DaemonSet kube-proxy").count(),
            2,
            "{said}"
        );

        (0..3).for_each(|i| sim.world().hosts[i].is_short_of_memory = true);
        let error = failure::text(&sim.run(command(), Approval::Unlimited).await.unwrap_err());
        assert!(error.contains("has 500 MiB of memory available"), "{error}");
    });
}

#[test]
fn every_node_pulls_each_versions_images_and_one_that_cannot_stops_the_upgrade() {
    block_on(async {
        let sim = behind(&CLUSTER, 32, 34).await;
        sim.world().copies.has_images = true;
        sim.world().copies.offline = Some("h4");
        let error = sim.failure().await;
        assert!(
            error.contains("h4 cannot get proxy:v1.33.9+k0s.0 (no route)"),
            "{error}"
        );
        assert_eq!(sim.take_starts(), [0; 0]);
        assert!(sim.world().copies.jobs.is_empty());

        sim.world().copies = Copies {
            has_images: true,
            ..Copies::default()
        };
        sim.converge().await;
        let mut pulls = sim.world().copies.pulls.clone();
        pulls.sort();
        let all = ["h3", "h4"]
            .map(|node| [33, 34].map(|minor| format!("{node} proxy:{}", version(minor))));
        assert_eq!(pulls, all.concat());
    });
}

#[test]
fn a_plan_of_autopilots_that_has_not_ended_is_a_warning() {
    for (state, is_warned) in [("SchedulableWait", true), ("Completed", false)] {
        block_on(async {
            let sim = behind(&CLUSTER, 33, 34).await;
            let plan = json!({"metadata": {"name": "autopilot"}, "status": {"state": state}});
            sim.world().objects.autopilot_plans.push(plan);
            let findings = sim.look().await.plan.findings;
            assert_eq!(findings.has(Code::AutopilotActive), is_warned);
        });
    }
}

#[test]
fn a_job_that_cannot_be_deleted_does_not_hide_a_failed_pull() {
    block_on(async {
        let sim = behind(&CLUSTER, 33, 34).await;
        sim.world().copies.has_images = true;
        sim.world().copies.offline = Some("h4");
        sim.world().hiccups = vec![("DELETE /apis/batch/", Hiccup::Status(403)); 2];
        let error = sim.failure().await;
        assert!(error.contains("h4 cannot get"), "{error}");
    });
}
