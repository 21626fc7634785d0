//! A kubelet that runs no containers, for fleets too large for real ones. It registers, renews its
//! Lease, and if asked plays the life of its pods.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use crate::api::Api;
use crate::{Result, read, version, worker};

/// A host with this file is light. If the file holds a number, pods take that many seconds to stop.
pub const SWITCH: &str = "/etc/light-worker";

fn now() -> String {
    humantime::format_rfc3339_micros(SystemTime::now()).to_string()
}

fn report(api: &Api, node: &str) -> Result {
    let room = json!({"cpu": "4", "memory": "8Gi", "pods": "110"});
    let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": now(), "lastTransitionTime": now()});
    let status = json!({"capacity": room, "allocatable": room, "conditions": [ready], "nodeInfo": {"kubeletVersion": version().split('+').next()}});
    api.call(
        "PATCH",
        &format!("/api/v1/nodes/{node}/status"),
        "merge-patch+json",
        &json!({"status": status}),
    )
    .map(drop)
}

fn play_pods(
    api: &Api,
    node: &str,
    stop_time: Duration,
    stopping: &mut BTreeMap<String, Instant>,
) -> Result {
    let pods = api.get(&format!(
        "/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName%3D{node}"
    ))?;
    for pod in pods["items"].as_array().into_iter().flatten() {
        let text = |key: &str| pod["metadata"][key].as_str().unwrap_or_default();
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}",
            text("namespace"),
            text("name")
        );
        if text("deletionTimestamp").is_empty() && pod["status"]["phase"] == "Pending" {
            let status = json!({"phase": "Running", "podIP": "10.244.0.1", "conditions": [{"type": "Ready", "status": "True"}]});
            api.call(
                "PATCH",
                &format!("{path}/status"),
                "merge-patch+json",
                &json!({"status": status}),
            )?;
        } else if !text("deletionTimestamp").is_empty()
            && stopping
                .entry(path.clone())
                .or_insert_with(Instant::now)
                .elapsed()
                >= stop_time
        {
            api.call(
                "DELETE",
                &format!("{path}?gracePeriodSeconds=0"),
                "",
                &Value::Null,
            )?;
        }
    }
    Ok(())
}

/// Where pods are played, muster's probe pod is played too.
pub fn offer_pause_image() -> Result {
    if read(SWITCH)?.trim().is_empty() {
        return Ok(());
    }
    crate::write(
        "/run/k0s/containerd-cri.toml",
        "sandbox_image = \"lab.invalid/idle:1\"\n",
    )
}

pub fn kubelet(data_dir: &str, node: &str) -> Result {
    let api = worker::client(data_dir, &format!("{data_dir}/kubelet"))?;
    let stop_time = read(SWITCH)?
        .trim()
        .parse()
        .ok()
        .map(Duration::from_secs_f64);
    // Under k0s, a real kubelet takes about this long to reach the API.
    std::thread::sleep(Duration::from_secs(1));
    // It exists already on every start but the first.
    let _ = api.call(
        "POST",
        "/api/v1/nodes",
        "json",
        &json!({"metadata": {"name": node, "labels": {"kubernetes.io/hostname": node}}}),
    );
    crate::retry(60, || report(&api, node))?;
    let (mut renewed, mut stopping): (Option<Instant>, _) = (None, BTreeMap::new());
    loop {
        if renewed.is_none_or(|at| at.elapsed().as_secs() >= 10) {
            let lease = json!({"spec": {"holderIdentity": node, "leaseDurationSeconds": 40, "renewTime": now()}});
            renewed = api
                .apply(
                    "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases",
                    "Lease",
                    node,
                    lease,
                )
                .ok()
                .map(|()| Instant::now());
        }
        // The next round makes up for a failed one.
        let _ = stop_time.map(|time| play_pods(&api, node, time, &mut stopping));
        std::thread::sleep(Duration::from_millis(if stop_time.is_some() {
            250
        } else {
            1000
        }));
    }
}
