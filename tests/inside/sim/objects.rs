//! The API's discovery and its ConfigMaps, which stand for objects of every kind.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::dynamic::DynamicConfig;
use crate::host::HttpRequest;

#[derive(Default)]
pub struct Objects {
    /// By name; namespaces are not told apart.
    pub maps: BTreeMap<String, Value>,
    /// An APIService whose server does not answer.
    pub has_dead_api_service: bool,
    /// An admission webhook, for objects outside `kube-system`, whose server does not answer.
    pub has_dead_webhook: bool,
    pub dynamic: DynamicConfig,
    pub autopilot_plans: Vec<Value>,
    created: usize,
}

pub fn config_map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "default"}, "data": {"k": value}})
}

fn found(object: Option<Value>) -> (u16, Value) {
    object.map_or((404, json!({})), |object| (200, object))
}

impl Objects {
    fn apply(&mut self, name: &str, request: &HttpRequest) -> (u16, Value) {
        if self.has_dead_webhook && !request.path.contains("kube-system") {
            return (
                500,
                json!({"message": "Internal error occurred: failed calling webhook \"policy.example.com\""}),
            );
        }
        let mut object: Value = serde_json::from_str(&request.body).unwrap();
        if request.content_type.contains("merge-patch") {
            let patch = std::mem::replace(&mut object, self.maps[name].clone());
            crate::k0s::config::merge(&mut object, &patch);
        }
        self.created += 1;
        object["metadata"]["uid"] = match self.maps.get(name) {
            Some(live) => live["metadata"]["uid"].clone(),
            None => format!("uid{}", self.created).into(),
        };
        if !request.path.contains("dryRun") {
            self.maps.insert(name.to_owned(), object.clone());
        }
        (200, object)
    }

    /// Refuses an object that has the key `invalid`.
    fn create(&mut self, request: &HttpRequest) -> (u16, Value) {
        let object: Value = serde_json::from_str(&request.body).unwrap();
        if object["data"]["invalid"].is_string() {
            return (422, json!({"message": "it is invalid"}));
        }
        self.apply(object["metadata"]["name"].as_str().unwrap(), request)
    }

    pub fn serve(&mut self, request: &HttpRequest) -> (u16, Value) {
        if let Some(answer) = self.dynamic.serve(request) {
            return answer;
        }
        let path = request.path.split('?').next().unwrap();
        let kind = json!({"name": "configmaps", "kind": "ConfigMap", "namespaced": true, "verbs": ["list", "patch"]});
        match (
            request.method.as_str(),
            &path.split('/').skip(1).collect::<Vec<_>>()[..],
        ) {
            ("GET", ["api", "v1"]) => (200, json!({"resources": [kind]})),
            ("GET", ["apis"]) if self.has_dead_api_service => (
                200,
                json!({"groups": [{"preferredVersion": {"groupVersion": "dead.example.com/v1"}}]}),
            ),
            ("GET", ["apis"]) => (200, json!({"groups": []})),
            ("GET", ["apis", "dead.example.com", "v1"]) => {
                (503, json!({"message": "service unavailable"}))
            }
            ("GET", ["api", "v1", "namespaces", _]) => (200, json!({})),
            ("GET", [.., "plans"]) => (200, json!({"items": self.autopilot_plans})),
            ("GET", [.., "configmaps"]) => {
                (200, json!({"items": Vec::from_iter(self.maps.values())}))
            }
            ("GET", [.., "configmaps", name]) => found(self.maps.get(*name).cloned()),
            ("PATCH", [.., "configmaps", name]) => self.apply(name, request),
            ("POST", [.., "configmaps"]) => self.create(request),
            ("DELETE", [.., "configmaps", name]) => found(self.maps.remove(*name)),
            _ => found(None),
        }
    }
}
