//! k0s's own kube-router, kube-proxy, CoreDNS, konnectivity and Helm, with no registry.

use serde_json::json;

use crate::harness::{Lab, NEXT, OLD, eventually};
use crate::runner::Suite;
use crate::traffic;

const WORKERS: std::ops::RangeInclusive<usize> = 2..=4;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: no_call_fails_in_a_rollout,
        an_upgrade_that_cgroup_v1_would_stop_is_refused,
        one_apply_crosses_two_minors_with_a_kill_between,
        calls_are_answered_after_a_rebuild,
    )
}

fn add_chart(lab: &Lab) {
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: from-helm}}";
    lab.on(1, &format!(
        "mkdir -p /srv/hello/templates; cd /srv; echo '{template}' >hello/templates/map.yaml
        printf 'apiVersion: v2\\nname: hello\\nversion: 1.0.0\\n' >hello/Chart.yaml; tar -czf hello.tgz hello"
    ));
    let chart = json!({"name": "hello", "chartname": "/srv/hello.tgz", "version": "1.0.0", "namespace": "default"});
    lab.edit(|spec| spec["k0s"]["config"]["spec"]["extensions"]["helm"]["charts"] = json!([chart]));
}

fn set_up() -> Lab {
    let lab = Lab::cluster("networking", 1, 3);
    lab.use_version(OLD);
    lab.give_bundles(WORKERS, OLD);
    add_chart(&lab);
    lab.use_own_networking(WORKERS);
    lab.create();
    deploy(&lab);
    lab
}

/// Runs a script in every caller, through konnectivity; `None` unless all three answer.
fn in_callers(lab: &Lab, script: &str) -> Option<Vec<String>> {
    let pods = traffic::pods(lab, "caller").filter(|pods| pods.len() == 3)?;
    let each = pods.iter().map(|pod| {
        let name = pod["metadata"]["name"].as_str()?;
        let ran = lab.run(&[
            "kubectl",
            "--kubeconfig",
            "kubeconfig",
            "exec",
            name,
            "--",
            "/bin/sh",
            "-c",
            script,
        ]);
        (ran.code == 0).then_some(ran.out)
    });
    each.collect()
}

fn await_callers(lab: &Lab, script: &str) -> Vec<String> {
    let mut said = None;
    eventually("every caller can be asked", || {
        said = in_callers(lab, script);
        said.is_some()
    });
    said.unwrap()
}

/// The server has one pod, so two of the three callers reach it on another node.
fn deploy(lab: &Lab) {
    traffic::deploy(lab, include_str!("../../services.yaml"));
    lab.kubectl("delete deployment/two statefulset/three");
    lab.kubectl_apply(&serde_saphyr::from_str(include_str!("../../callers.yaml")).unwrap());
    lab.kubectl("-n kube-system rollout status deployment/coredns --timeout=3m");
    await_callers(
        lab,
        "[ $(busybox tail -10 /calls | busybox grep -cx ok) = 10 ]",
    );
    lab.kubectl("get configmap from-helm");
}

fn assert_no_call_fails(lab: &Lab, action: impl FnOnce()) {
    await_callers(lab, ": >/calls; sleep 2");
    action();
    let calls = await_callers(lab, "sleep 2; busybox cat /calls").concat();
    let failed: Vec<&str> = calls.lines().filter(|line| *line != "ok").collect();
    println!("{} of {} calls failed", failed.len(), calls.lines().count());
    assert!(
        failed.is_empty() && calls.lines().count() > 300,
        "{failed:#?}"
    );
}

fn no_call_fails_in_a_rollout(lab: &Lab) {
    lab.edit_hosts(1..=4, |host| host["environment"] = json!({"ROUND": "1"}));
    assert_no_call_fails(lab, || assert_eq!(lab.apply_restarts(), [1; 4]));
}

fn is_on_cgroup_v1(lab: &Lab) -> bool {
    lab.try_on(2, "test -d /sys/fs/cgroup/memory").code == 0
}

fn an_upgrade_that_cgroup_v1_would_stop_is_refused(lab: &Lab) {
    let before = lab.pids();
    lab.restoring_the_file(|| {
        lab.ask_for_two_minors();
        if !is_on_cgroup_v1(lab) {
            return drop(lab.muster(&["plan"]).ok());
        }
        lab.muster(&["apply"]).fails(&[
            "h2 (10.77.0.12), h3 (10.77.0.13), h4 (10.77.0.14)",
            "runs no worker on cgroup v1",
        ]);
    });
    assert_eq!(lab.pids(), before);
}

/// k0s replaces kube-router's pods at each version, and routes between nodes are lost for a time when
/// one restarts, whoever restarts it. So the calls count only from when the workers begin to roll.
fn one_apply_crosses_two_minors_with_a_kill_between(lab: &Lab) {
    lab.ask_for_two_minors();
    lab.give_bundles(WORKERS, NEXT);
    if is_on_cgroup_v1(lab) {
        lab.add_flag(WORKERS, "--ignore-pre-flight-checks");
        lab.allow_cgroup_v1();
    }
    let upgrade = || {
        lab.kill_at(&["apply"], "==> wait for DaemonSets");
        assert!(
            lab.get("/version").unwrap()["gitVersion"]
                .as_str()
                .unwrap()
                .starts_with("v1.34")
        );
        let (mut run, log) = lab.run_until(&["apply"], "==> roll workers");
        assert_no_call_fails(lab, || {
            let log: Vec<String> = log.collect();
            assert!(run.wait().unwrap().success(), "{log:#?}");
        });
    };
    assert_eq!(lab.restarts(upgrade), [2, 1, 1, 1]);
    lab.assert_converged();
    let images =
        lab.kubectl("-n kube-system get pods -l k8s-app=kube-proxy -o jsonpath={..spec..image}");
    assert_eq!(images.matches("v1.35.4").count(), 3, "{images}");
    assert_eq!(
        lab.kubectl("get nodes --no-headers")
            .matches("v1.35.4")
            .count(),
        3
    );
    lab.assert_tidy();
}

fn calls_are_answered_after_a_rebuild(lab: &Lab) {
    lab.muster(&["rebuild", "--force"]).ok();
    lab.fetch_kubeconfig();
    deploy(lab);
    lab.assert_converged();
}
