//! What a client sees while three workers are rolled, with default settings, no budget, and a policy
//! that refuses pods with no owner.

use std::time::Instant;

use serde_json::{Value, json};

use crate::harness::{Lab, NEW, OLD, eventually};
use crate::runner::Suite;
use crate::{traffic, watch};

pub fn suite() -> Suite {
    crate::suite!(
        set_up: no_request_fails_in_an_upgrade,
        no_request_fails_in_an_env_change_that_is_killed_once,
        no_request_fails_in_a_maintenance_run_that_is_killed_once,
        no_request_fails_in_a_drain_that_is_killed_and_left_to_its_timer,
        no_request_fails_in_a_removal,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("services", 1, 3);
    lab.use_version(OLD);
    lab.create();
    traffic::deploy(&lab, include_str!("../services.yaml"));
    traffic::require_owners(&lab);
    lab
}

fn generations(lab: &Lab) -> String {
    lab.kubectl("get deployments -o jsonpath={..metadata.generation}")
}

fn assert_nothing_fails(lab: &Lab, action: impl FnOnce()) {
    let before = generations(lab);
    let mut ready = Vec::new();
    let net = &lab.net;
    let counts = traffic::during(lab, || {
        ready = watch::during(|| traffic::ready(net, "three"), action)
    });
    println!("{counts:?}");
    assert!(
        counts
            .iter()
            .all(|count| count.failed == 0 && count.sent > 100),
        "{counts:?}"
    );
    assert!(ready.iter().all(|ready| *ready >= 2), "{ready:?}");
    // The run ends only when every workload is whole.
    assert_eq!(
        ["one", "two", "three"].map(|app| traffic::ready(lab, app)),
        [Some(1), Some(2), Some(3)]
    );
    assert_eq!(generations(lab), before);
}

fn no_request_fails_in_an_upgrade(lab: &Lab) {
    lab.use_version(NEW);
    assert_nothing_fails(lab, || drop(lab.apply()));
    let versions = lab.kubectl("get nodes -o jsonpath={..kubeletVersion}");
    assert_eq!(versions.matches("v1.34.3").count(), 3, "{versions}");
    lab.assert_tidy();
}

fn is_detached(pod: &Value) -> bool {
    pod["metadata"]["labels"]["pod-template-hash"].is_null()
}

fn no_request_fails_in_an_env_change_that_is_killed_once(lab: &Lab) {
    lab.edit_hosts(2..=4, |host| host["environment"] = json!({"GOGC": "90"}));
    let detached = || {
        ["one", "two"]
            .iter()
            .flat_map(|app| traffic::pods(lab, app).unwrap())
            .any(|pod| is_detached(&pod))
    };
    let restarts = lab.restarts(|| {
        assert_nothing_fails(lab, || {
            let mut run = lab.start(&["apply"]);
            eventually("a pod is detached", detached);
            run.kill().unwrap();
            run.wait().unwrap();
            lab.await_free_lock();
            lab.apply();
        })
    });
    assert_eq!(restarts, [0, 1, 1, 1]);
    lab.assert_tidy();
}

/// The command notes how many servers its host still runs, and leaves h3 asking for a reboot.
fn no_request_fails_in_a_maintenance_run_that_is_killed_once(lab: &Lab) {
    let on_workers = |script: &str| [2, 3, 4].map(|host| lab.on(host, script));
    let boots = || on_workers("cat /proc/sys/kernel/random/boot_id");
    let servers = "pgrep -cf '^busybox httpd' || true";
    assert_ne!(on_workers(servers), ["0"; 3]);
    let command = format!(
        "({servers}) >>/var/tmp/servers; [ $(uname -n) != h3 ] || touch /run/reboot-required"
    );
    let arguments = [
        "restart",
        "--hosts",
        "worker",
        "--reboot-if-needed",
        "--run",
        &command,
    ];
    let before = boots();
    let restarts = lab.restarts(|| {
        assert_nothing_fails(lab, || {
            lab.kill_at(&arguments, "h3 (10.77.0.13): cordon");
            assert_eq!(on_workers("cat /var/tmp/servers || true"), ["0", "", ""]);
            lab.muster(&arguments).ok();
        })
    });
    assert_eq!(on_workers("cat /var/tmp/servers"), ["0"; 3]);
    assert_eq!([restarts[0], restarts[1], restarts[3]], [0, 1, 1]);
    assert_eq!(
        boots().map(|boot| before.contains(&boot)),
        [true, false, true]
    );
    lab.assert_tidy();
}

/// Kills a drain once it has detached the only pod of `app`, and waits for a controller to hand that
/// back. Returns the pod's node.
pub fn kill_a_drain_and_await_its_timer(lab: &Lab, app: &str) -> String {
    let original = traffic::pods(lab, app).unwrap().remove(0);
    let name = original["metadata"]["name"].as_str().unwrap();
    let node = original["spec"]["nodeName"].as_str().unwrap();
    let pod = || {
        lab.get(&format!("/api/v1/namespaces/default/pods/{name}"))
            .unwrap()
    };
    let mut run = lab.start(&["drain", "--hosts", node]);
    eventually("the pod is detached", || is_detached(&pod()));
    run.kill().unwrap();
    run.wait().unwrap();
    let killed = Instant::now();
    let status = lab.muster(&["status"]).ok().out;
    let shown = format!("pod {name} of Deployment default/{app} is detached");
    assert!(status.contains(&shown), "{status}");
    eventually("the pod is handed back", || !is_detached(&pod()));
    println!("handed back after {:.1?}", killed.elapsed());
    assert_eq!(
        pod()["metadata"]["ownerReferences"],
        original["metadata"]["ownerReferences"]
    );
    let remains = "ls /etc/systemd/system /var/lib/muster | grep -e hand-back -e detached || true";
    eventually("the timer has gone", || lab.on(1, remains).is_empty());
    node.to_owned()
}

fn no_request_fails_in_a_drain_that_is_killed_and_left_to_its_timer(lab: &Lab) {
    let restarts = lab.restarts(|| {
        assert_nothing_fails(lab, || {
            let node = kill_a_drain_and_await_its_timer(lab, "one");
            lab.muster(&["drain", "--hosts", &node, "--reason", "new disk"])
                .ok();
            let pods = lab.kubectl(&format!(
                "get pods -o name --field-selector spec.nodeName={node}"
            ));
            assert_eq!(pods, "");
            lab.apply();
            let status = lab.muster(&["status"]).ok().out;
            assert!(
                status.contains("Ready,cordoned") && status.contains(": new disk"),
                "{status}"
            );
            lab.muster(&["uncordon"]).ok();
        })
    });
    assert_eq!(restarts, [0; 4]);
    lab.assert_tidy();
}

fn no_request_fails_in_a_removal(lab: &Lab) {
    // The single replica has to be on the host that goes.
    if traffic::pods(lab, "one")
        .unwrap()
        .iter()
        .any(|pod| pod["spec"]["nodeName"] != "h4")
    {
        lab.kubectl("cordon h2 h3");
        lab.kubectl("delete pods -l app=one");
        traffic::await_servers(lab);
        lab.kubectl("uncordon h2 h3");
    }
    lab.edit_hosts([4], |host| host["reset"] = true.into());
    assert_nothing_fails(lab, || drop(lab.apply()));
    assert!(lab.node(4).is_null());
    lab.assert_tidy();
}
