//! A dynamic configuration as k0s serves it, and runs that change it.

use serde_json::{Value, json};

use super::world::Hiccup;
use super::{Sim, block_on};
use crate::config::select::Selector;
use crate::digest::Digest;
use crate::host::HttpRequest;
use crate::k0s::config::{CHARTS, items};
use crate::plan::Code;

#[derive(Default)]
pub struct DynamicConfig {
    spec: Option<Value>,
    annotations: Value,
    stamp: usize,
    /// How many lists of the charts come before Helm has ended its try.
    helm_delay: usize,
    /// Whether a write is stored, and then answered by a gateway that has timed out.
    loses_answers: bool,
    /// Whether someone edits another setting while k0s's verdict is awaited.
    has_rival: bool,
}

impl DynamicConfig {
    fn object(&self) -> Value {
        json!({"metadata": {"resourceVersion": self.stamp.to_string(), "annotations": self.annotations}, "spec": self.spec})
    }

    fn chart(&self, chart: &Value) -> Value {
        let (name, values) = (
            chart["name"].as_str().unwrap(),
            chart["values"].as_str().unwrap(),
        );
        let status = match self.helm_delay {
            0 => json!({
                "updated": values,
                "valuesHash": Digest::of(format!("{name}{values}")).to_string(),
                "error": if values.contains("broken") { "the template says no" } else { "" },
            }),
            _ => json!({}),
        };
        json!({"metadata": {"name": format!("k0s-addon-chart-{name}")}, "spec": {"releaseName": name, "values": values}, "status": status})
    }

    pub fn serve(&mut self, request: &HttpRequest) -> Option<(u16, Value)> {
        self.spec.as_ref()?;
        let answer = if request.path.contains("/clusterconfigs/") {
            if request.method == "PUT" {
                let mut sent: Value = serde_json::from_str(&request.body).unwrap();
                if sent["metadata"]["resourceVersion"]
                    != self.object()["metadata"]["resourceVersion"]
                {
                    return Some((409, json!({"message": "the object has been modified"})));
                }
                self.spec = Some(sent["spec"].take());
                self.annotations = sent["metadata"]["annotations"].take();
                (self.stamp, self.helm_delay) = (self.stamp + 1, 3);
                if self.loses_answers {
                    return Some((504, json!({})));
                }
            }
            self.object()
        } else if request.path.contains("ClusterConfig") {
            if self.object().to_string().contains("unwelcome")
                && std::mem::take(&mut self.has_rival)
            {
                self.spec.as_mut()?["scheduler"]["extraArgs"]["theirs"] = "1".into();
                self.stamp += 1;
            }
            let is_refused = self.object().to_string().contains("unwelcome");
            let reason = if is_refused {
                "FailedReconciling"
            } else {
                "SuccessfulReconcile"
            };
            let old =
                json!({"reason": "FailedReconciling", "involvedObject": {"resourceVersion": "0"}});
            json!({"items": [old, {"reason": reason, "message": "not this", "involvedObject": self.object()["metadata"]}]})
        } else if request.path.ends_with("/charts") {
            self.helm_delay = self.helm_delay.saturating_sub(1);
            json!({"items": Vec::from_iter(items(&self.object(), CHARTS).iter().map(|chart| self.chart(chart)))})
        } else {
            return None;
        };
        Some((200, answer))
    }
}

impl Sim {
    async fn dynamic() -> Self {
        let mut sim = Self::new(0, &["controller", "worker", "worker"]);
        sim.spec["k0s"]["dynamicConfig"] = true.into();
        sim.settings()["workerProfiles"] = json!([{"name": "big", "values": {"maxPods": 200}}]);
        sim.spec["hosts"][2]["installFlags"] = json!(["--profile=big"]);
        let stored = json!({"workerProfiles": sim.settings()["workerProfiles"], "scheduler": {"extraArgs": {"v": "3"}}});
        sim.apply().await.unwrap();
        sim.world().objects.dynamic.spec = Some(stored);
        sim.take_starts();
        sim
    }

    fn settings(&mut self) -> &mut Value {
        &mut self.spec["k0s"]["config"]["spec"]
    }

    fn stored(&self) -> Value {
        self.world().objects.dynamic.object()["spec"].take()
    }

    /// The hosts that an apply starts k0s on.
    async fn restarted(&self) -> Vec<usize> {
        self.converge().await;
        self.take_starts()
    }
}

#[test]
fn an_edit_lands_and_restarts_only_those_that_read_it_at_their_start() {
    block_on(async {
        let mut sim = Sim::dynamic().await;
        for (pointer, value, restarted) in [
            ("/network/kubeProxy/mode", json!("ipvs"), vec![]),
            (
                "/workerProfiles",
                json!([{"name": "big", "values": {"maxPods": 9}}]),
                vec![2],
            ),
            (
                "/images/pause",
                json!({"image": "a", "version": "4"}),
                vec![1, 2],
            ),
            ("/konnectivity/adminPort", json!(9), vec![0]),
            (
                "/featureGates",
                json!([{"name": "A", "components": ["kube-apiserver"]}]),
                vec![0],
            ),
            ("/featureGates", json!([{"name": "A"}]), vec![0, 1, 2]),
        ] {
            crate::k0s::config::set(sim.settings(), pointer, value.clone());
            assert_eq!(sim.restarted().await, restarted, "{pointer}");
            assert_eq!(sim.stored().pointer(pointer), Some(&value));
        }
        assert_eq!(sim.stored()["scheduler"]["extraArgs"]["v"], "3");

        sim.settings()["network"]["podCIDR"] = "10.50.0.0/16".into();
        assert!(sim.failure().await.contains("podCIDR cannot change"));
    });
}

#[test]
fn a_worker_that_a_run_does_not_get_to_is_restarted_by_the_next() {
    block_on(async {
        let mut sim = Sim::dynamic().await;
        sim.spec["hosts"][2]["installFlags"].take();
        sim.restarted().await;
        sim.settings()["images"]["pause"] = json!({"image": "a", "version": "4"});
        sim.selector = Selector::new(&["10.0.0.1".to_owned()]);
        sim.apply().await.unwrap();
        assert_eq!(sim.stored()["images"], Value::Null);

        (sim.selector, sim.intent.canary) = (Selector::default(), true);
        sim.apply().await.unwrap();
        assert_eq!(
            (
                sim.take_starts().len(),
                &sim.stored()["images"]["pause"]["version"]
            ),
            (1, &json!("4"))
        );
        sim.intent.canary = false;
        assert_eq!(sim.restarted().await.len(), 1);
    });
}

#[test]
fn what_k0s_refuses_is_taken_back_and_what_helm_refuses_is_reported() {
    block_on(async {
        let mut sim = Sim::dynamic().await;
        let before = sim.stored();
        sim.settings()["scheduler"]["extraArgs"]["v"] = "unwelcome".into();
        sim.settings()["images"]["repository"] = "r.example.com".into();
        assert!(sim.failure().await.contains("its old ones again: not this"));
        assert_eq!(sim.stored(), before);

        sim.settings()["scheduler"] = Value::Null;
        sim.settings()["images"] = Value::Null;
        let charts = |values: &str| json!([{"name": "c", "chartname": "a/c", "namespace": "n", "values": values}]);
        sim.settings()["extensions"]["helm"]["charts"] = charts("a: broken");
        assert!(
            sim.failure()
                .await
                .contains("the chart c failed. Helm: the template says no")
        );
        assert!(sim.failure().await.contains("the template says no"));
        sim.settings()["extensions"]["helm"]["charts"] = charts("a: mended");
        assert_eq!(sim.restarted().await, [0; 0]);
    });
}

#[test]
fn a_write_whose_answer_is_lost_is_still_judged_and_taken_back() {
    block_on(async {
        let mut sim = Sim::dynamic().await;
        let before = sim.stored();
        sim.world().objects.dynamic.loses_answers = true;
        sim.settings()["scheduler"]["extraArgs"]["v"] = "unwelcome".into();
        assert!(sim.failure().await.contains("its old ones again: not this"));
        assert_eq!(sim.stored(), before);
    });
}

#[test]
fn taking_settings_back_spares_an_edit_that_someone_made_meanwhile() {
    block_on(async {
        let mut sim = Sim::dynamic().await;
        sim.world().objects.dynamic.has_rival = true;
        sim.settings()["scheduler"]["extraArgs"]["v"] = "unwelcome".into();
        assert!(sim.failure().await.contains("its old ones again: not this"));
        assert_eq!(
            sim.stored()["scheduler"]["extraArgs"],
            json!({"v": "3", "theirs": "1"})
        );
    });
}

#[test]
fn what_a_new_version_needs_at_its_start_is_stored_in_a_run_of_its_own() {
    block_on(async {
        let mut sim = Sim::dynamic().await;
        sim.settings()["workerProfiles"][0]["values"]["failCgroupV1"] = false.into();
        sim.spec["k0s"]["version"] = "v1.34.3+k0s.0".into();
        assert!(sim.failure().await.contains("Apply that edit first"));
    });
}

#[test]
fn a_setting_that_leaves_the_file_is_drift_until_it_is_pruned() {
    block_on(async {
        let mut sim = Sim::dynamic().await;
        sim.settings()["network"]["kubeProxy"]["mode"] = "ipvs".into();
        sim.converge().await;
        sim.settings()["network"].take();
        for _ in 0..2 {
            sim.apply().await.unwrap();
            let plan = sim.look().await.plan;
            assert!(plan.findings.has(Code::SettingsAbandoned) && plan.has_settings_drift());
            assert_eq!(sim.stored()["network"]["kubeProxy"]["mode"], "ipvs");
        }
        sim.intent.prune = true;
        sim.converge().await;
        assert_eq!(sim.stored()["network"], Value::Null);
        assert_eq!(sim.stored()["scheduler"]["extraArgs"]["v"], "3");
    });
}

#[test]
fn a_verdict_that_cannot_be_read_is_not_taken_for_a_good_one() {
    block_on(async {
        let sim = Sim::dynamic().await;
        let events = "GET /api/v1/namespaces/kube-system/events";
        sim.world().hiccups.push((events, Hiccup::Status(403)));
        assert!(sim.look().await.plan.findings.has(Code::HealthUnknown));
    });
}
