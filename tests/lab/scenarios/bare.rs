//! Hosts that have no k0s yet.

use serde_json::json;

use crate::harness::{Lab, address};
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(set_up: a_typo_changes_no_host, hosts_that_could_not_join_are_refused_together, k0s_is_asked_about_each_host, no_cluster_is_created_while_a_controller_is_unreachable, a_killed_create_is_finished_with_one_start_a_host)
}

fn set_up() -> Lab {
    Lab::cluster("bare", 2, 1)
}

fn a_typo_changes_no_host(lab: &Lab) {
    let before = lab.snapshot();
    lab.restoring_the_file(|| {
        lab.edit_hosts([2], |host| host["instalFlags"] = json!([]));
        let file = std::fs::read_to_string(lab.path("k0sctl.yaml")).unwrap();
        let line = file
            .lines()
            .position(|line| line.contains("instalFlags"))
            .unwrap()
            + 1;
        lab.muster(&["apply"]).fails(&[
            &format!("k0sctl.yaml:{line}:"),
            "did you mean `installFlags`",
        ]);
    });
    assert_eq!(lab.snapshot(), before);
}

fn hosts_that_could_not_join_are_refused_together(lab: &Lab) {
    let before = lab.snapshot();
    lab.on(1, "iptables -A INPUT -p tcp --dport 6443 -j DROP");
    lab.on(
        2,
        "mkdir /var/lib/k0s; mount -t tmpfs -o size=100m small /var/lib/k0s",
    );
    lab.on(3, "systemd-run -q -u squatter busybox httpd -f -p 10250");
    let problems = [
        "h3 (10.77.0.13): it cannot reach the Kubernetes API at port 6443 of 10.77.0.11: no answer",
        "h2 (10.77.0.12): the disk under /var/lib/k0s has 100 MiB free",
        "h3 (10.77.0.13): the kubelet needs port 10250, and busybox listens on it",
    ];
    // The other controller refuses the connection, as it runs nothing yet.
    let refusal = lab.muster(&["apply"]).fails(&problems).err;
    assert_eq!(refusal.matches("error:").count(), 3, "{refusal}");
    assert_eq!(lab.snapshot(), before);
    lab.muster(&["plan", "--skip-preflight=network,disk"])
        .fails(&problems[2..]);
    lab.muster(&[
        "plan",
        "--skip-preflight=network,disk",
        "--skip-preflight=ports",
    ])
    .ok();
    lab.on(1, "iptables -F INPUT");
    lab.on(2, "umount /var/lib/k0s; rmdir /var/lib/k0s");
    lab.on(3, "systemctl stop squatter");
}

fn k0s_is_asked_about_each_host(lab: &Lab) {
    for host in [2, 3] {
        lab.on(host, "mv /etc/hosts /etc/hosts.away; touch /etc/hosts");
    }
    lab.muster(&["apply"]).fails(&[
        "h2 (10.77.0.12): validate: `k0s sysinfo` says",
        "h3 (10.77.0.13): validate: `k0s sysinfo` says",
        "Name resolution: localhost",
    ]);
    for host in 1..=3 {
        lab.on(
            host,
            "[ ! -e /etc/hosts.away ] || mv /etc/hosts.away /etc/hosts",
        );
        assert_eq!(
            lab.on(
                host,
                "ls -A /usr/local/bin; find /etc/systemd/system -name 'k0s*.service'"
            ),
            ""
        );
    }
}

fn no_cluster_is_created_while_a_controller_is_unreachable(lab: &Lab) {
    let before = lab.snapshot();
    lab.on(2, "systemctl stop ssh");
    lab.muster(&["apply"])
        .fails(&[&address(2), "cannot connect"]);
    lab.muster(&["apply", "--hosts", "10.77.0.11"])
        .fails(&[&address(2), "no cluster is created"]);
    let status = lab.muster(&["status"]).ok().out;
    assert!(
        status
            .lines()
            .any(|row| row.contains(&address(2)) && row.contains("unreachable")),
        "{status}"
    );
    lab.on(2, "systemctl start ssh");
    assert_eq!(lab.snapshot(), before);
}

fn a_killed_create_is_finished_with_one_start_a_host(lab: &Lab) {
    lab.kill_at(&["apply"], "h1 (10.77.0.11): health");
    lab.kill_at(&["apply"], "h3 (10.77.0.13): health");
    lab.create();
    assert_eq!(lab.starts(), [1, 1, 1]);
    lab.assert_tidy();
}
