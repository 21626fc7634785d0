//! Settings that look harmless on one controller of three, and break the cluster.

use serde_json::{Value, json};

use crate::harness::{Lab, eventually};
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: a_setting_that_kills_only_a_leader_reaches_one_controller,
        a_good_setting_reaches_all,
        every_secret_is_readable_while_encryption_is_turned_on,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("leadership", 3, 1);
    lab.create();
    lab
}

fn set(lab: &Lab, section: &str, arguments: Value) {
    lab.edit(|spec| spec["k0s"]["config"]["spec"][section]["extraArgs"] = arguments);
}

fn managers_with(lab: &Lab, argument: &str) -> usize {
    let has_it = |host: &usize| {
        lab.on(*host, "pgrep -af '[k]ube-controller-manager' || true")
            .contains(argument)
    };
    (1..=3).filter(has_it).count()
}

fn a_setting_that_kills_only_a_leader_reaches_one_controller(lab: &Lab) {
    lab.restoring_the_file(|| {
        set(
            lab,
            "controllerManager",
            json!({"node-cidr-mask-size-ipv6": "64"}),
        );
        let restarts = lab.restarts(|| {
            drop(
                lab.muster(&["apply"])
                    .fails(&["kube-controller-manager exits", "rolled back"]),
            )
        });
        assert_eq!(restarts.iter().filter(|count| **count > 0).count(), 1);
    });
    assert_eq!(managers_with(lab, "--node-cidr-mask-size-ipv6=64"), 0);
    lab.deploy(1, 1);
    lab.assert_converged();
}

fn a_good_setting_reaches_all(lab: &Lab) {
    set(
        lab,
        "controllerManager",
        json!({"terminated-pod-gc-threshold": "99"}),
    );
    assert_eq!(lab.apply_restarts(), [1, 1, 1, 0]);
    eventually("all three have it", || {
        managers_with(lab, "gc-threshold=99") == 3
    });
}

fn every_secret_is_readable_while_encryption_is_turned_on(lab: &Lab) {
    let key = json!({"aescbc": {"keys": [{"name": "one", "secret": "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="}]}});
    let plain = json!({"identity": {}});
    let encrypt = |providers: [&Value; 2]| {
        let file = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": providers}]});
        lab.edit_hosts(
            1..=3,
            |host| {
                host["files"] =
                    json!([{"data": file.to_string(), "dst": "/etc/keys.yaml", "perm": "0644"}])
            },
        );
        set(
            lab,
            "api",
            json!({"encryption-provider-config": "/etc/keys.yaml"}),
        );
    };
    encrypt([&key, &plain]);
    let pids = lab.pids();
    lab.muster(&["apply"]).fails(&["[encryption-key-unread]"]);
    assert_eq!(lab.pids(), pids);

    encrypt([&plain, &key]);
    lab.apply();
    encrypt([&key, &plain]);
    lab.muster(&["apply", "--canary"]).ok();
    let secrets = "/api/v1/namespaces/default/secrets";
    for writer in 1..=3 {
        let secret =
            json!({"metadata": {"name": format!("by-{writer}")}, "stringData": {"k": "v"}});
        lab.request(writer, "POST", secrets, Some(&secret)).unwrap();
        for reader in 1..=3 {
            let path = format!("{secrets}/by-{writer}");
            assert!(
                lab.request(reader, "GET", &path, None).is_some(),
                "{path} on h{reader}"
            );
        }
    }
    lab.apply();
}
