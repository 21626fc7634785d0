//! Restarts in place: which pods stay, and what happens where a change proves not to be safe.

use serde_json::{Value, json};

use crate::harness::{Lab, eventually};
use crate::runner::Suite;
use crate::traffic;

const WORKERS: [usize; 3] = [2, 3, 4];

pub fn suite() -> Suite {
    crate::suite!(
        set_up: a_label_moves_no_pod_but_a_last_endpoint_that_would_turn_unready,
        a_kubelet_that_cannot_start_is_rolled_back_under_its_pods,
        a_slow_host_is_drained_and_tried_again,
        a_job_keeps_its_exit_status,
        a_pod_that_selects_a_lost_label_is_moved_before_the_kubelet_ends_it,
        a_window_ends_between_hosts_and_the_next_run_resumes,
        lost_containers_have_the_other_hosts_drained_in_later_runs_too,
    )
}

/// Variables that muster takes for safe make k0s slow to start, or end a server.
fn set_up() -> Lab {
    let lab = Lab::cluster("in-place", 1, 3);
    lab.use_version_under_test();
    let drop_in = r#"[Service]
ExecStartPre=/bin/sh -c '[ -z "$$SLOW" ] || sleep 21'
ExecStartPre=-/bin/sh -c '[ -z "$$KILLS" ] || pkill -KILL -f "^/bin/sh -c trap .sleep"'
ExecStopPost=/bin/sh -c '[ ! -d /srv/job ] || { touch /srv/job/stopped; sleep 1; }'
"#;
    for host in WORKERS {
        let directory = "/etc/systemd/system/k0sworker.service.d";
        lab.on(
            host,
            &format!("mkdir -p {directory}; cat >{directory}/trouble.conf <<'END'\n{drop_in}END"),
        );
    }
    lab.create();
    let servers = include_str!("../services.yaml").replace("sleep 20", "sleep 3");
    traffic::deploy(
        &lab,
        &servers.replace(
            "periodSeconds: 1",
            "periodSeconds: 1\n                successThreshold: 3",
        ),
    );
    lab
}

/// Runs `action` under a client, and returns the app of each pod that it has disturbed.
fn without_a_failed_request(lab: &Lab, action: impl FnOnce()) -> Vec<String> {
    let mut disturbed = Vec::new();
    let counts = traffic::during(lab, || disturbed = traffic::disturbed(lab, action));
    println!("{counts:?}, disturbed: {disturbed:?}");
    assert!(
        counts
            .iter()
            .all(|count| count.failed == 0 && count.sent > 50),
        "{counts:?}"
    );
    disturbed
}

fn host_of(pod: &Value) -> usize {
    pod["spec"]["nodeName"].as_str().unwrap()[1..]
        .parse()
        .unwrap()
}

fn hosts_of(lab: &Lab, app: &str) -> Vec<usize> {
    traffic::pods(lab, app)
        .unwrap()
        .iter()
        .map(host_of)
        .collect()
}

fn a_label_moves_no_pod_but_a_last_endpoint_that_would_turn_unready(lab: &Lab) {
    let mut expected = Vec::new();
    if lab.resets_readiness() {
        expected.push("one");
        let two = hosts_of(lab, "two");
        expected.extend((two[0] == two[1]).then_some("two"));
    }
    lab.add_flag(WORKERS, "--labels=tier=web");
    let plan = lab.plan();
    assert_ne!(
        plan["hosts"][0]["node"],
        format!("h{}", hosts_of(lab, "one")[0])
    );
    let restarts = lab.restarts(|| {
        assert_eq!(
            without_a_failed_request(lab, || drop(lab.apply())),
            expected
        )
    });
    assert_eq!(restarts, [0, 1, 1, 1]);
    assert_eq!(lab.node(2)["metadata"]["labels"]["tier"], "web");
    lab.assert_tidy();
}

fn a_kubelet_that_cannot_start_is_rolled_back_under_its_pods(lab: &Lab) {
    let host = hosts_of(lab, "one")[0];
    let ready_since = || {
        let conditions = lab.node(host)["status"]["conditions"].clone();
        let mut all = conditions.as_array().unwrap().iter();
        all.find(|condition| condition["type"] == "Ready").unwrap()["lastTransitionTime"].clone()
    };
    let before = ready_since();
    lab.restoring_the_file(|| {
        lab.add_flag([host], "--kubelet-extra-args=--v=99999999999");
        assert_eq!(lab.plan()["hosts"][0]["reach"]["safe"], true);
        let disturbed = without_a_failed_request(lab, || {
            lab.muster(&["apply"])
                .fails(&["kubelet", "was rolled back"]);
        });
        assert!(!disturbed.contains(&"three".to_owned()), "{disturbed:?}");
    });
    assert_eq!(ready_since(), before);
    lab.assert_converged();
    lab.assert_tidy();
}

fn a_slow_host_is_drained_and_tried_again(lab: &Lab) {
    let host = hosts_of(lab, "three")[0];
    lab.restoring_the_file(|| {
        lab.edit_hosts([host], |host| host["environment"]["SLOW"] = "1".into());
        let disturbed = without_a_failed_request(lab, || {
            let ran = lab.apply();
            assert!(ran.err.contains("[slow-restart]"), "{}", ran.err);
        });
        assert!(disturbed.contains(&"three".to_owned()), "{disturbed:?}");
        assert!(lab.has_env(host, "SLOW=1"));
    });
    let reach = lab.plan()["hosts"][0]["reach"].clone();
    assert!(
        reach["why"].as_str().unwrap().contains("too slow"),
        "{reach}"
    );
    lab.apply();
    lab.assert_tidy();
}

/// Runs a Job on h2 that ends after ten seconds, or as soon as k0s has stopped there. Returns how its
/// container has ended.
fn end_of_a_job(lab: &Lab, restart: &[&str]) -> String {
    lab.on(2, "mkdir -p /srv/job; rm -f /srv/job/stopped");
    let wait = "for i in $(busybox seq 100); do [ -e /job/stopped ] && break; sleep 0.1; done";
    let container = json!({"name": "job", "image": "lab.invalid/idle:1", "imagePullPolicy": "Never",
        "command": ["/bin/sh", "-c", wait], "volumeMounts": [{"name": "job", "mountPath": "/job"}]});
    let pod = json!({"nodeName": "h2", "restartPolicy": "Never", "containers": [container],
        "volumes": [{"name": "job", "hostPath": {"path": "/srv/job"}}]});
    lab.kubectl_apply(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"},
        "spec": {"backoffLimit": 0, "template": {"metadata": {"labels": {"app": "job"}}, "spec": pod}}}));
    eventually("the Job runs", || traffic::ready(lab, "job") == Some(1));
    lab.muster(&[&["restart", "--hosts", "h2"], restart].concat())
        .ok();
    let end = || lab.kubectl("get pods -l app=job -o jsonpath={..terminated.reason}");
    eventually("the Job has ended", || !end().is_empty());
    let reason = end();
    lab.kubectl("delete job job --cascade=foreground");
    lab.on(2, "rm -r /srv/job");
    reason
}

fn a_job_keeps_its_exit_status(lab: &Lab) {
    assert_eq!(end_of_a_job(lab, &["--no-drain"]), "Unknown");
    assert_eq!(end_of_a_job(lab, &[]), "Completed");
}

fn a_pod_that_selects_a_lost_label_is_moved_before_the_kubelet_ends_it(lab: &Lab) {
    lab.kubectl("label nodes h2 h3 disk=fast");
    let container =
        json!({"name": "idle", "image": "lab.invalid/idle:1", "imagePullPolicy": "Never"});
    let labels = json!({"app": "picky"});
    lab.kubectl_apply(
        &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "picky"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels},
            "spec": {"nodeSelector": {"disk": "fast"}, "containers": [container]}}}}),
    );
    eventually("it runs", || traffic::ready(lab, "picky") == Some(1));
    let host = hosts_of(lab, "picky")[0];
    lab.kubectl(&format!("label node h{host} disk-"));
    let disturbed = traffic::disturbed(lab, || {
        drop(
            lab.muster(&["restart", "--hosts", &format!("h{host}")])
                .ok(),
        )
    });
    assert!(
        disturbed.contains(&"picky".to_owned()) && !disturbed.contains(&"three".to_owned()),
        "{disturbed:?}"
    );
    // A pod that the kubelet had ended would still be listed.
    assert_eq!(hosts_of(lab, "picky"), [5 - host]);
    lab.kubectl("delete deployment picky --cascade=foreground");
}

fn a_window_ends_between_hosts_and_the_next_run_resumes(lab: &Lab) {
    let restart = |until| lab.muster(&["restart", "--hosts", "worker", "--until", until]);
    let starts = lab
        .restarts(|| drop(restart("1s").fails(&["`--until` leaves", "nothing was changed there"])));
    assert_eq!(starts, [0; 4]);
    lab.assert_tidy();

    lab.restoring_the_file(|| {
        // No forecast knows how long this takes, so the first host begins, and no second.
        lab.edit_hosts(WORKERS, |host| {
            host["hooks"]["restart"]["after"] = json!(["sleep 15"])
        });
        let starts = lab.restarts(|| drop(restart("35s").fails(&["`--until` leaves"])));
        assert_eq!(starts.iter().sum::<usize>(), 1, "{starts:?}");
    });
    lab.assert_tidy();
    let starts = lab.restarts(|| drop(restart("1h").ok()));
    assert_eq!(starts.iter().sum::<usize>(), 2, "{starts:?}");
}

fn lost_containers_have_the_other_hosts_drained_in_later_runs_too(lab: &Lab) {
    let mut hosts = hosts_of(lab, "three");
    hosts.sort();
    hosts.dedup();
    lab.edit_hosts(hosts.clone(), |host| {
        host["environment"]["KILLS"] = "1".into()
    });
    let ran = lab.muster(&["apply", "--canary"]).ok();
    assert!(
        ran.err.contains("have not survived the restart"),
        "{}",
        ran.err
    );
    let plan = lab.plan();
    let next = &plan["hosts"][0];
    assert_eq!(next["drain"], true, "{next}");
    assert!(
        next["reach"]["why"]
            .as_str()
            .unwrap()
            .contains("earlier run"),
        "{next}"
    );
}
