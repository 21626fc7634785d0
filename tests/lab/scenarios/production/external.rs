//! Two controllers on an external etcd and behind HAProxy, in a dual-stack cluster that puts IPv6 first.

use serde_json::json;

use crate::harness::{Lab, NEW, OLD};
use crate::runner::Suite;
use crate::watch;

/// The host of etcd and HAProxy, which the file does not list.
const OUTSIDE: usize = 4;

pub fn suite() -> Suite {
    crate::suite!(set_up: nodes_and_services_have_both_families, an_upgrade_takes_two_consents_and_keeps_one_api_server)
}

fn set_up() -> Lab {
    let lab = Lab::boot(
        "external",
        &["controller", "controller", "worker", "worker"],
    );
    lab.control(&["images"]);
    lab.edit(|spec| spec["hosts"].as_array_mut().unwrap().truncate(3));
    lab.use_version(OLD);
    for host in 1..=OUTSIDE {
        lab.on(
            host,
            &format!("ip address add fd77::{host}/64 dev eth0 nodad"),
        );
    }
    let listen = |port: u16| {
        format!(
            "listen p{port}\n bind :::{port} v4v6\n option redispatch\n server a fd77::1:{port} check\n server b fd77::2:{port} check\n"
        )
    };
    let haproxy = format!(
        "defaults\n timeout connect 1s\n timeout client 1h\n timeout server 1h\n{}{}",
        listen(6443),
        listen(9443)
    );
    lab.on(OUTSIDE, &format!(
        "echo '{haproxy}' >/srv/haproxy.cfg; systemd-run -q haproxy -f /srv/haproxy.cfg
        systemd-run -q etcd --data-dir /var/lib/outside --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://10.77.0.14:2379"
    ));
    lab.edit(|spec| {
        let config = &mut spec["k0s"]["config"]["spec"];
        config["api"] = json!({"externalAddress": "fd77::4"});
        config["storage"] = json!({"type": "etcd", "etcd": {"externalCluster": {"endpoints": ["http://10.77.0.14:2379"], "etcdPrefix": "lab"}}});
        config["network"]["primaryAddressFamily"] = "IPv6".into();
        config["network"]["dualStack"] = json!({"enabled": true, "IPv6podCIDR": "fd00::/108", "IPv6serviceCIDR": "fd01::/108"});
    });
    lab.run(&[
        "ip",
        "address",
        "add",
        "fd77::ffff/64",
        "dev",
        "br0",
        "nodad",
    ])
    .ok();
    lab.create();
    lab
}

fn nodes_and_services_have_both_families(lab: &Lab) {
    let addresses = lab.kubectl("get node h3 -o jsonpath={.status.addresses[*].address}");
    assert_eq!(addresses, "fd77::3 10.77.0.13 h3");
    assert_eq!(
        lab.kubectl("get service kubernetes -o jsonpath={.spec.clusterIP}"),
        "fd01::1"
    );
    assert_eq!(lab.node(3)["spec"]["podCIDRs"].as_array().unwrap().len(), 2);
    assert_eq!(lab.try_on(1, "pgrep -x etcd").code, 1);
}

fn an_upgrade_takes_two_consents_and_keeps_one_api_server(lab: &Lab) {
    lab.use_version(NEW);
    let net = &lab.net;
    let is_served = || {
        Some(
            [1, 2, 1]
                .iter()
                .any(|host| net.request(*host, "GET", "/readyz", None).is_some()),
        )
    };
    lab.muster(&["apply"]).fails(&[
        "takes no backup with an external etcd",
        "[upgrade-unrehearsed]",
    ]);
    let apply = [
        "apply",
        "--allow",
        "upgrade-without-backup",
        "--allow",
        "upgrade-unrehearsed",
    ];
    let upgrade = || drop(lab.muster(&apply).ok());
    let served = watch::during(is_served, || {
        assert_eq!(lab.restarts(upgrade), [1, 1, 1, 0])
    });
    assert!(served.iter().all(|served| *served));
}
