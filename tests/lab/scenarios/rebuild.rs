//! Backups, resets and rebuilds, and what each keeps.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::{Lab, eventually};
use crate::objects::{add_orphan_child, object};
use crate::runner::Suite;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: a_rebuild_with_a_bad_k0s_yaml_leaves_the_old_cluster_running,
        a_dry_run_of_each_command_changes_nothing,
        a_machine_that_the_file_keeps_is_never_wiped,
        a_damaged_state_file_says_how_to_go_on,
        a_file_that_has_left_the_config_stays_until_it_is_pruned,
        a_rebuild_that_is_killed_twice_keeps_what_is_marked,
        a_backup_restores_onto_reset_hosts,
        a_reset_leaves_only_what_is_marked_or_mounted,
    )
}

fn files(lab: &Lab, host: usize) -> String {
    let list = "find / /var/lib -xdev \\( -path /var/log/journal -o -path /var/lib/systemd -o -path /var/tmp -o -name '*lastlog*' -o -name 'wtmp*' \\) -prune -o -print; cut -d: -f1 /etc/passwd";
    lab.on(host, list)
}

/// The files and users that a host did not have when it booted.
fn new_files(lab: &Lab, host: usize) -> Vec<String> {
    let fresh = std::fs::read_to_string(lab.path(&format!("fresh{host}"))).unwrap();
    let fresh: std::collections::BTreeSet<&str> = fresh.lines().collect();
    let mut new: Vec<String> = files(lab, host)
        .lines()
        .filter(|path| !fresh.contains(path))
        .map(str::to_owned)
        .collect();
    new.sort();
    new
}

fn set_up() -> Lab {
    let lab = Lab::cluster("rebuild", 1, 1);
    for host in 1..=2 {
        std::fs::write(lab.path(&format!("fresh{host}")), files(&lab, host)).unwrap();
    }
    lab.add_file(
        [2],
        json!({"data": "kept", "dst": "/var/lib/k0s/marked/file", "deleteStrategy": "orphan"}),
    );
    lab.create();
    lab
}

fn a_rebuild_with_a_bad_k0s_yaml_leaves_the_old_cluster_running(lab: &Lab) {
    lab.kubectl("create configmap survivor");
    let pids = lab.pids();
    lab.restoring_the_file(|| {
        lab.edit(|spec| spec["k0s"]["config"]["spec"]["network"]["podCIDR"] = "not a range".into());
        lab.muster(&["rebuild", "--force"]).fails(&[
            "k0s refuses k0s.yaml",
            "podCIDR",
            "nothing was changed",
        ]);
    });
    assert_eq!(lab.pids(), pids);
    lab.kubectl("get configmap survivor");
    assert!(lab.is_ready(2));
    lab.assert_converged();
    lab.assert_tidy();
}

fn a_dry_run_of_each_command_changes_nothing(lab: &Lab) {
    let before = lab.snapshot();
    for (command, step) in [
        ("reset", "delete k0s and /var/lib/k0s"),
        ("rebuild", "validate the flags"),
        ("restart", "restart k0sworker"),
    ] {
        for format in ["text", "markdown", "json"] {
            let shown = lab
                .muster(&[command, "--dry-run", "--verbose", "-o", format])
                .ok()
                .out;
            assert!(shown.contains(step), "{shown}");
            if format == "json" {
                let document: Value = serde_json::from_str(&shown).unwrap();
                let plan = if command == "rebuild" {
                    assert_eq!(document["hosts"], serde_json::json!([]));
                    &document["plan"]
                } else {
                    &document
                };
                assert_eq!(plan["hosts"].as_array().unwrap().len(), 2);
            }
        }
    }
    assert!(
        lab.muster(&["backup", "--dry-run"])
            .ok()
            .out
            .contains("from 10.77.0.11")
    );
    assert_eq!(lab.snapshot(), before);
}

fn a_machine_that_the_file_keeps_is_never_wiped(lab: &Lab) {
    let before = lab.snapshot();
    for host in 1..=2 {
        let alias = format!("10.77.1.{host}");
        lab.on(host, &format!("ip address add {alias}/16 dev eth0"));
        lab.restoring_the_file(|| {
            lab.edit(|spec| {
                let mut entry = spec["hosts"][host - 1].clone();
                entry["ssh"]["address"] = alias.as_str().into();
                entry["reset"] = true.into();
                spec["hosts"].as_array_mut().unwrap().push(entry);
            });
            lab.muster(&["apply"]).fails(&["are the same machine"]);
            lab.muster(&["apply", "--hosts", &alias])
                .fails(&["are the same machine"]);
        });
        lab.on(host, &format!("ip address del {alias}/16 dev eth0"));
    }
    assert_eq!(lab.snapshot(), before);
}

fn a_damaged_state_file_says_how_to_go_on(lab: &Lab) {
    lab.on(2, "echo '{' >/var/lib/muster/state.json");
    for command in [&["plan"][..], &["apply"], &["reset", "--force"]] {
        lab.muster(command)
            .fails(&["/var/lib/muster/state.json is damaged. Delete it"]);
    }
    lab.on(2, "rm /var/lib/muster/state.json");
    assert_eq!(lab.apply_restarts(), [0, 0]);
}

fn a_file_that_has_left_the_config_stays_until_it_is_pruned(lab: &Lab) {
    lab.restoring_the_file(|| {
        lab.add_file([2], json!({"data": "gone", "dst": "/etc/plain.conf"}));
        lab.apply();
    });
    lab.apply();
    lab.on(2, "test -e /etc/plain.conf");
    lab.muster(&["apply", "--prune"]).ok();
    lab.on(2, "test ! -e /etc/plain.conf");
}

fn a_rebuild_that_is_killed_twice_keeps_what_is_marked(lab: &Lab) {
    lab.kubectl("create namespace app");
    lab.kubectl_apply(&object("Secret", "tls", true));
    add_orphan_child(lab, "child", "Secret", "secrets/tls");
    lab.kubectl("create configmap unmarked");
    lab.on(
        1,
        "mkdir /var/lib/k0s/mine; echo mine >/var/lib/k0s/mine/file",
    );
    let cached = || {
        [
            lab.on(1, "stat -c '%i %y' /usr/local/bin/k0s"),
            lab.on(
                2,
                "stat -c '%i %y' /usr/local/bin/k0s /var/lib/k0s/images/idle.tar",
            ),
        ]
    };
    let before = cached();
    let rebuild = [
        "rebuild",
        "--force",
        "--keep-ca",
        "--keep",
        "/var/lib/k0s/mine",
    ];
    for moment in ["10.77.0.11: reset", "10.77.0.12: install"] {
        lab.kill_at(&rebuild, moment);
        eventually("the reset has run to its end", || {
            lab.try_on(1, "test ! -e /var/lib/muster || flock /var/lib/muster true")
                .code
                == 0
        });
        assert_eq!(
            lab.run(&["sh", "-c", "stat -c %a home/.local/state/muster/*"])
                .ok()
                .out,
            "600\n"
        );
    }
    assert!(!lab.muster(&rebuild).ok().err.contains("send:"));
    assert_eq!(cached(), before);
    // Through the kubeconfig of the cluster that is gone.
    assert_eq!(
        lab.kubectl("-n app get secrets tls child -o jsonpath={.items[*].data.k}"),
        "dmFsdWU= dmFsdWU="
    );
    assert!(
        lab.get("/api/v1/namespaces/default/configmaps/unmarked")
            .is_none()
            && lab.is_ready(2)
    );
    assert_eq!(
        lab.on(1, "cat /var/lib/k0s/mine/file; rm -r /var/lib/k0s/mine"),
        "mine"
    );
    assert_eq!(lab.run(&["ls", "home/.local/state/muster"]).ok().out, "");
    lab.assert_converged();
}

fn a_backup_restores_onto_reset_hosts(lab: &Lab) {
    lab.kubectl("create configmap before --from-literal=k=v");
    let hooks = |action: &str| json!({"before": [format!("echo {action} >>/run/hooks")], "after": ["echo done >>/run/hooks"]});
    lab.edit_hosts([1], |host| {
        host["hooks"] = json!({"backup": hooks("backup"), "reset": hooks("reset")})
    });
    assert_eq!(
        lab.muster(&["backup", "-o", "backup.tar.gz"]).ok().out,
        "backup.tar.gz\n"
    );
    assert_eq!(
        std::fs::metadata(lab.path("backup.tar.gz"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    lab.muster(&["reset", "--force"]).ok();
    assert_eq!(lab.on(1, "cat /run/hooks"), "backup\ndone\nreset\ndone");

    lab.run(&["sh", "-c", "head -c 2000 backup.tar.gz >cut.tar.gz"])
        .ok();
    lab.muster(&["apply", "--restore-from", "cut.tar.gz"])
        .fails(&["not a whole k0s backup"]);
    lab.muster(&["apply", "--restore-from", "backup.tar.gz"])
        .ok();
    assert_eq!(
        lab.kubectl("get configmap before -o jsonpath={.data.k}"),
        "v"
    );
    lab.assert_converged();
}

fn a_reset_leaves_only_what_is_marked_or_mounted(lab: &Lab) {
    lab.deploy(1, 1);
    let volume = "/var/lib/k0s/kubelet/pods/1234/volumes/kubernetes.io~csi/data/mount";
    let foreign = "/var/lib/k0s/kubelet/disk 1";
    lab.on(2, &format!("mkdir -p /srv/disk '{foreign}'; echo precious >/srv/disk/data; mount --bind /srv/disk '{foreign}'; systemctl stop k0sworker"));
    lab.on(
        2,
        &format!("mkdir -p {volume}; mount --bind /srv/disk {volume}"),
    );
    assert!(
        lab.muster(&["reset"])
            .fails(&["--force"])
            .out
            .contains("keep /var/lib/k0s/marked/file")
    );
    let reset = lab.muster(&["reset", "--force"]).ok();
    assert!(
        reset.err.contains(&format!("kept {foreign}")),
        "{}",
        reset.err
    );
    let look = format!(
        "cat /srv/disk/data /var/lib/k0s/marked/file; umount '{foreign}'; rm -r /srv/disk; pgrep -c 'containerd|sleep' || true"
    );
    assert_eq!(lab.on(2, &look), "precious\nkept0");
    assert_eq!(new_files(lab, 1), [""; 0]);
    assert_eq!(
        new_files(lab, 2),
        [
            "/var/lib/k0s",
            "/var/lib/k0s/kubelet",
            foreign,
            "/var/lib/k0s/marked",
            "/var/lib/k0s/marked/file"
        ]
    );
    lab.muster(&["reset", "--force"]).ok();
}
