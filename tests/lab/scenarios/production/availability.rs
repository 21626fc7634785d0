//! The files that `init` writes for three controllers, each of which then loses its power in turn.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::{Lab, NEW, address, eventually};
use crate::runner::Suite;

const WORKERS: std::ops::RangeInclusive<usize> = 4..=5;
/// The host of HAProxy, which no file lists.
const BALANCER: usize = 6;
/// Longer than a Node stays Ready without its kubelet.
const OFF_FOR: Duration = Duration::from_secs(70);

pub fn suite() -> Suite {
    crate::suite!(set_up: with_no_address, with_a_virtual_ip, with_an_external_address)
}

fn set_up() -> Lab {
    Lab::cluster("availability", 3, 3)
}

/// Creates the cluster of init's file, with what the lab adds to any: its images, and its switches for cgroup v1.
fn create(lab: &Lab, options: &[&str]) {
    let hosts = Vec::from_iter((1..=5).map(address));
    let arguments = [
        &["init", "-C", "3"],
        options,
        &Vec::from_iter(hosts.iter().map(String::as_str)),
    ]
    .concat();
    let file: Value = serde_saphyr::from_str(&lab.muster(&arguments).ok().out).unwrap();
    let (written, version) = (
        &file["spec"]["k0s"]["config"]["spec"],
        file["spec"]["k0s"]["version"].as_str().unwrap(),
    );
    lab.edit(|spec| {
        spec["hosts"].as_array_mut().unwrap().truncate(5);
        let config = &mut spec["k0s"]["config"]["spec"];
        (config["network"], config["api"]) = (written["network"].clone(), written["api"].clone());
        if let Some(balancing) = config["network"].get_mut("nodeLocalLoadBalancing") {
            balancing["traefik"]["image"] = json!({"image": "lab.invalid/traefik", "version": "1"});
        }
    });
    (1..=5).for_each(|host| drop(lab.control(&["wipe", &host.to_string()])));
    lab.use_version(version);
    lab.give_bundles(WORKERS, version);
    lab.use_own_networking(WORKERS);
    (1..=3).for_each(|host| lab.prepare_for_keepalived(host));
    if version != NEW {
        lab.allow_cgroup_v1();
        lab.add_flag(1..=5, "--ignore-pre-flight-checks=true");
        lab.prepare_for_containerd_2(WORKERS);
    }
    lab.create();
    lab.muster(&["status", "--check"]).ok();
    lab.await_health();
    assert!(
        !lab.plan()["findings"]
            .to_string()
            .contains("not-highly-available")
    );
}

/// Whether a pod's log can be read through this controller, and so through konnectivity.
fn serves_logs(lab: &Lab, controller: usize) -> bool {
    let pods = lab
        .get("/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-proxy")
        .unwrap_or_default();
    let name = pods["items"][0]["metadata"]["name"]
        .as_str()
        .unwrap_or_default();
    lab.request(
        controller,
        "GET",
        &format!("/api/v1/namespaces/kube-system/pods/{name}/log?tailLines=1"),
        None,
    )
    .is_some()
}

/// `has_front` says that the kubeconfig outlives a controller too.
fn power_off_each(lab: &Lab, has_front: bool) {
    let ready_since = |host| {
        let node = lab.node(host);
        let ready = node["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|one| one["type"] == "Ready")
            .unwrap();
        (ready["status"].clone(), ready["lastTransitionTime"].clone())
    };
    let before = Vec::from_iter(WORKERS.map(ready_since));
    assert!(before.iter().all(|(status, _)| status == "True"));
    for controller in 1..=3 {
        eventually("every controller serves logs", || {
            (1..=3).all(|host| serves_logs(lab, host))
        });
        lab.control(&["off", &controller.to_string()]);
        let began = Instant::now();
        if has_front {
            let ask = [
                "kubectl",
                "--kubeconfig",
                "kubeconfig",
                "--request-timeout=2s",
                "get",
                "nodes",
            ];
            eventually("the kubeconfig works", || lab.run(&ask).code == 0);
            println!(
                "h{controller} is off, and the kubeconfig works after {:.1?}",
                began.elapsed()
            );
        }
        std::thread::sleep(OFF_FOR.saturating_sub(began.elapsed()));
        assert_eq!(
            Vec::from_iter(WORKERS.map(ready_since)),
            before,
            "without h{controller}"
        );
        let said = lab
            .muster(&["status", "--check"])
            .fails(&["[host-unreachable]"])
            .out;
        assert_eq!(said.matches("fault:").count(), 1, "{said}");
        lab.control(&["boot", &controller.to_string()]);
        lab.await_health();
    }
    assert_eq!(Vec::from_iter(WORKERS.map(ready_since)), before);
}

fn with_no_address(lab: &Lab) {
    create(lab, &[]);
    power_off_each(lab, false);
}

fn with_a_virtual_ip(lab: &Lab) {
    create(lab, &["--virtual-ip", "10.77.0.2/16"]);
    assert!(
        std::fs::read_to_string(lab.path("kubeconfig"))
            .unwrap()
            .contains("https://10.77.0.2:6443")
    );
    power_off_each(lab, true);

    lab.edit(|spec| {
        let balancing = &mut spec["k0s"]["config"]["spec"]["network"]["controlPlaneLoadBalancing"];
        balancing["keepalived"]["vrrpInstances"][0]["unicastPeers"] = json!([]);
    });
    assert_eq!(lab.apply_restarts(), [1, 1, 1, 0, 0, 0]);
    let conf = lab.on(2, "cat /run/k0s/keepalived.conf");
    assert!(
        conf.contains("unicast_src_ip 10.77.0.12") && conf.contains("10.77.0.13"),
        "{conf}"
    );
    let holds = |host: &usize| lab.on(*host, "ip -o address").contains("10.77.0.2/");
    eventually("one controller has the virtual IP", || {
        (1..=3).filter(holds).count() == 1
    });
}

fn with_an_external_address(lab: &Lab) {
    lab.control(&["images"]);
    let mut config = "defaults\n timeout connect 1s\n timeout client 1h\n timeout server 1h\n option redispatch\n".to_owned();
    for port in [6443, 8132, 9443] {
        config += &format!("listen p{port}\n bind :{port}\n");
        for host in 1..=3 {
            config += &format!(
                " server h{host} {}:{port} check on-marked-down shutdown-sessions\n",
                address(host)
            );
        }
    }
    lab.on(
        BALANCER,
        &format!("echo '{config}' >/srv/haproxy.cfg; systemd-run -q haproxy -f /srv/haproxy.cfg"),
    );
    create(
        lab,
        &[
            "--k0s-version",
            NEW,
            "--external-address",
            &address(BALANCER),
        ],
    );
    power_off_each(lab, true);
}
