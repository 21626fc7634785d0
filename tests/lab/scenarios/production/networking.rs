//! k0s's own kube-router, kube-proxy, CoreDNS, konnectivity and Helm, with no registry.

use serde_json::json;

use crate::harness::{LATEST, Lab, NEW, NEXT, OLD, eventually};
use crate::runner::Suite;
use crate::traffic;

const WORKERS: std::ops::RangeInclusive<usize> = 2..=4;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: no_call_fails_in_a_rollout,
        an_upgrade_that_cgroup_v1_would_stop_is_refused,
        no_call_fails_in_an_upgrade_by_one_minor,
        a_network_that_does_not_start_reaches_one_node,
        no_call_fails_across_two_minors_with_a_kill_between,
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
        lab.ask_for_two_minors(NEW, NEXT);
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

/// The lab has one kube-router under several tags. Each release of k0s brings another.
fn use_router(lab: &Lab, tag: &str) {
    lab.edit(|spec| {
        spec["k0s"]["config"]["spec"]["images"]["kuberouter"]["cni"]["version"] = tag.into()
    });
}

fn ask_for_one_minor(lab: &Lab) {
    lab.use_version(NEW);
    lab.give_bundles(WORKERS, NEW);
    use_router(lab, "2");
}

fn strategies(lab: &Lab) -> String {
    lab.kubectl(
        "-n kube-system get daemonsets kube-proxy kube-router -o jsonpath={..updateStrategy.type}",
    )
}

/// Requires that every node runs this version's kubelet and kube-proxy, and this kube-router.
fn assert_upgraded(lab: &Lab, kubernetes: &str, router: &str) {
    let images = lab.kubectl("-n kube-system get pods -o jsonpath={..spec.containers[*].image}");
    for image in [
        format!("kube-proxy:{kubernetes}"),
        format!("kube-router:{router}"),
    ] {
        assert_eq!(images.matches(&image).count(), 3, "{images}");
    }
    assert_eq!(
        lab.kubectl("get nodes --no-headers")
            .matches(kubernetes)
            .count(),
        3
    );
    assert_eq!(strategies(lab), "RollingUpdate RollingUpdate");
    lab.assert_converged();
    lab.assert_tidy();
}

fn no_call_fails_in_an_upgrade_by_one_minor(lab: &Lab) {
    ask_for_one_minor(lab);
    let upgrade = || {
        let said = lab.muster(&["apply"]).ok().err;
        println!("{said}");
        let rewritten = said.split("and rewrites").nth(1).unwrap();
        let rewritten = rewritten.lines().next().unwrap();
        assert!(rewritten.contains("kube-proxy") && rewritten.contains("kube-router"));
    };
    assert_no_call_fails(lab, || assert_eq!(lab.restarts(upgrade), [1; 4]));
    assert_upgraded(lab, "v1.34.3", "2");
    println!("{}", lab.with_etcd(1, "etcdctl endpoint status"));
}

/// No worker restarts for this, so the pods are replaced with no drain.
fn a_network_that_does_not_start_reaches_one_node(lab: &Lab) {
    let routers = || lab.kubectl("-n kube-system get pods -l k8s-app=kube-router -o name");
    let before = routers();
    lab.restoring_the_file(|| {
        lab.edit(|spec| {
            spec["k0s"]["config"]["spec"]["network"]["kuberouter"]["extraArgs"]["no-such-flag"] =
                "1".into();
            spec["options"]["rollout"]["healthTimeout"] = "90s".into();
        });
        lab.muster(&["apply"])
            .fails(&["the new kube-router to be Ready", "it is cordoned"]);
    });
    let after = routers();
    assert_eq!(before.lines().filter(|pod| after.contains(pod)).count(), 2);
    assert_eq!(
        lab.kubectl("get nodes")
            .matches("SchedulingDisabled")
            .count(),
        1
    );
    lab.apply();
    assert_eq!(strategies(lab), "RollingUpdate RollingUpdate");
    lab.assert_tidy();
    await_callers(
        lab,
        "[ $(busybox tail -10 /calls | busybox grep -cx ok) = 10 ]",
    );
}

fn no_call_fails_across_two_minors_with_a_kill_between(lab: &Lab) {
    ask_for_one_minor(lab);
    lab.apply();
    lab.ask_for_two_minors(NEXT, LATEST);
    lab.give_bundles(WORKERS, LATEST);
    lab.prepare_for_containerd_2(WORKERS);
    use_router(lab, "3");
    if is_on_cgroup_v1(lab) {
        lab.add_flag(WORKERS, "--ignore-pre-flight-checks");
        lab.allow_cgroup_v1();
    }
    let upgrade = || {
        lab.kill_at(&["apply"], "==> wait for DaemonSets");
        let version = lab.get("/version").unwrap()["gitVersion"].to_string();
        assert!(version.contains("v1.35"), "{version}");
        assert_eq!(strategies(lab), "OnDelete OnDelete");
        let status = lab.muster(&["status"]).ok();
        assert!((status.out + &status.err).contains("[network-held]"));
        lab.kill_at(&["apply"], "replacing kube-router");
        println!("{}", lab.muster(&["apply"]).ok().err);
    };
    assert_no_call_fails(lab, || assert_eq!(lab.restarts(upgrade), [2, 1, 1, 1]));
    assert_upgraded(lab, "v1.36.3", "3");
    let nodes = lab.kubectl("get nodes -o wide");
    assert_eq!(nodes.matches("containerd://2.").count(), 3, "{nodes}");
}

fn calls_are_answered_after_a_rebuild(lab: &Lab) {
    lab.muster(&["rebuild", "--force"]).ok();
    lab.fetch_kubeconfig();
    deploy(lab);
    lab.assert_converged();
}
