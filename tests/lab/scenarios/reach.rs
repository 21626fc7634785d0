//! The manual's table of changes, against real containers: each that it calls safe leaves them running.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::Lab;
use crate::runner::Suite;
use crate::traffic;

const NODES: [usize; 2] = [1, 2];

pub fn suite() -> Suite {
    crate::suite!(set_up: every_safe_change_leaves_containers_running, limits_reservations_and_the_runtime_drain)
}

fn set_up() -> Lab {
    let lab = Lab::boot("reach", &["controller+worker", "worker"]);
    lab.use_version_under_test();
    lab.add_flag([1], "--no-taints");
    lab.create();
    lab.deploy(4, 1);
    lab
}

/// The names in the rows that say `safe`.
fn safe_names() -> Vec<&'static str> {
    let rows = include_str!("../../../docs/in-place.md").lines();
    let cells = rows.filter_map(|row| row.split_once("| safe |")?.0.split('|').nth(2));
    cells
        .flat_map(|names| names.split('`').skip(1).step_by(2))
        .collect()
}

fn kubelet_value(name: &str) -> Option<&'static str> {
    Some(match name {
        "--node-labels" => "rack=a",
        "--v" => "2",
        "--vmodule" => "kubelet=3",
        "--logging-format" => "text",
        "--container-log-max-size" => "20Mi",
        "--container-log-max-files" | "--registry-qps" | "--event-qps" => "7",
        "--image-gc-high-threshold"
        | "--kube-api-qps"
        | "--kube-api-burst"
        | "--registry-burst"
        | "--event-burst" => "100",
        "--image-gc-low-threshold" => "99",
        "--serialize-image-pulls" => "false",
        "--tls-min-version" => "VersionTLS12",
        "--tls-cipher-suites" => {
            "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
        }
        _ => return None,
    })
}

/// Makes the change that a name of the table stands for.
fn change(lab: &Lab, name: &str) {
    let set = |pointer: &str, value: Value| {
        lab.edit(|spec| {
            *pointer
                .split('.')
                .fold(&mut spec["k0s"]["config"]["spec"], |at, key| &mut at[key]) = value
        })
    };
    match name {
        "--labels" => lab.add_flag(NODES, "--labels=tier=web"),
        "--taints=*" => lab.add_flag(NODES, "--taints=spare=yes:PreferNoSchedule"),
        "--debug" | "--verbose" => lab.add_flag(NODES, name),
        "--logging" => lab.add_flag(NODES, "--logging=containerd=warn"),
        "--enable-metrics-scraper" => lab.add_flag([1], name),
        "--kube-controller-manager-extra-args" => {
            lab.add_flag([1], &format!("{name}=--terminated-pod-gc-threshold=99"))
        }
        "HTTP_PROXY" | "HTTPS_PROXY" | "http_proxy" | "https_proxy" => lab
            .edit_hosts(NODES, |host| {
                host["environment"][name] = "http://10.77.0.11:3128".into()
            }),
        // The stand-in's etcd also listens on 0.0.0.0, and its gateway may dial that.
        "NO_PROXY" | "no_proxy" => lab.edit_hosts(NODES, |host| {
            host["environment"][name] =
                "10.0.0.0/8,localhost,127.0.0.1,0.0.0.0,.svc,.cluster.local,h1,h2".into()
        }),
        "*" => lab.edit_hosts(NODES, |host| host["environment"]["SITE"] = "lab".into()),
        "/etc/k0s/registries/*"
        | "/etc/k0s/containerd.d/muster-registries.toml"
        | "KUBELET_DIR/config.json" => {
            let registry = json!({"mirrors": ["https://mirror.invalid"], "username": "ann", "password": "open-sesame"});
            lab.edit(|spec| spec["options"]["registries"] = json!({"registry.invalid": registry}))
        }
        "DATA_DIR/manifests/*" => {
            let map =
                "{apiVersion: v1, kind: ConfigMap, metadata: {name: site, namespace: default}}";
            lab.add_file(
                [1],
                json!({"data": map, "dst": "/var/lib/k0s/manifests/site/map.yaml"}),
            )
        }
        "api.sans*" => set("api.sans", json!(["api.invalid"])),
        "storage.etcd.extraArgs.*" => {
            set("storage.etcd.extraArgs", json!({"snapshot-count": "20000"}))
        }
        "restart" => {}
        _ if name.ends_with(".extraArgs.*") => set(name.trim_end_matches(".*"), json!({"v": "2"})),
        _ if name.contains("cert") || name.contains("ca-trust") => lab.add_file(
            NODES,
            json!({"src": lab.path("ca.pem"), "dst": name.replace('*', "site.crt")}),
        ),
        _ => panic!("the lab has not seen that `{name}` is safe"),
    }
}

/// The PIDs of the containers and of their sandboxes, which no status can be late for.
fn processes(lab: &Lab) -> BTreeSet<String> {
    let on = |host: usize| lab.on(host, "pgrep -f '^sleep 999999' | sed \"s/^/$(uname -n) /\"");
    NODES
        .map(on)
        .iter()
        .flat_map(|pids| pids.lines())
        .map(str::to_owned)
        .collect()
}

fn every_safe_change_leaves_containers_running(lab: &Lab) {
    let (of_kubelet, others): (Vec<&str>, Vec<&str>) = safe_names()
        .iter()
        .partition(|name| kubelet_value(name).is_some());
    assert!(of_kubelet.len() > 10 && others.len() > 10);
    others.iter().for_each(|name| change(lab, name));
    let arguments = of_kubelet
        .iter()
        .map(|name| format!("{name}={}", kubelet_value(name).unwrap()));
    lab.add_flag(
        NODES,
        &format!(
            "--kubelet-extra-args={}",
            Vec::from_iter(arguments).join(" ")
        ),
    );

    let before = processes(lab);
    assert!(
        ["h1", "h2"]
            .iter()
            .all(|host| before.iter().any(|process| process.starts_with(host)))
    );
    for command in ["apply", "restart"] {
        let restarts = lab.restarts(|| {
            let disturbed = traffic::disturbed(lab, || {
                let ran = lab.muster(&[command]).ok();
                assert_eq!(ran.out.matches("every pod stays").count(), 2, "{}", ran.out);
            });
            assert_eq!(disturbed, [""; 0]);
        });
        assert_eq!(restarts, [1, 1]);
        assert!(before.is_subset(&processes(lab)), "{before:?}");
    }
    // The pods' interfaces have addresses too, and were there when the controller started.
    let addresses = lab.on(1, "ip -o -4 address show; ss -Hltn 'sport = :2380'");
    assert!(addresses.contains("10.77.0.11:2380"), "{addresses}");
    lab.assert_tidy();
}

fn limits_reservations_and_the_runtime_drain(lab: &Lab) {
    let runtime = json!({"data": "version = 2\n", "dst": "/etc/k0s/containerd.d/site.toml"});
    let changes: [&dyn Fn(); 3] = [
        &|| lab.add_flag([2], "--kubelet-extra-args=--max-pods=50"),
        &|| lab.add_flag([2], "--kubelet-extra-args=--system-reserved=cpu=100m"),
        &|| lab.add_file([2], runtime.clone()),
    ];
    let pods_on_h2 = || lab.kubectl("get pods -o name --field-selector spec.nodeName=h2");
    for change in changes {
        lab.kubectl("delete deployment/idle --cascade=foreground");
        lab.deploy(4, 1);
        assert_ne!(pods_on_h2(), "");
        change();
        let host = lab.plan()["hosts"][0].clone();
        assert!(
            host["drain"] == true && host["reach"]["safe"] == false,
            "{host}"
        );
        lab.apply();
        assert_eq!(pods_on_h2(), "");
    }
}
