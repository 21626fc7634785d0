//! Backups and resets, what each keeps, and what stops a rebuild.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::Lab;
use crate::manual::runbook;
use crate::objects::config_map;
use crate::runner::Suite;
use crate::secrets::no_output_shows_a_secret_from_any_string_of_the_file;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: a_rebuild_with_a_bad_k0s_yaml_leaves_the_old_cluster_running,
        a_dry_run_of_each_command_changes_nothing,
        mistyped_marks_and_paths_are_refused,
        a_machine_that_the_file_keeps_is_never_wiped,
        a_damaged_state_file_says_how_to_go_on,
        a_file_that_has_left_the_config_stays_until_it_is_pruned,
        no_output_shows_a_secret_from_any_string_of_the_file,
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
        lab.edit(|spec| spec["k0s"]["version"] = serde_json::Value::Null);
        lab.edit(|spec| spec["k0s"]["config"]["spec"]["network"]["podCIDR"] = "not a range".into());
        lab.muster(&["rebuild", "--force"])
            .fails(&["podCIDR", "[mistake]"]);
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
            .contains("from h1 (10.77.0.11)")
    );
    assert_eq!(lab.snapshot(), before);
}

fn mistyped_marks_and_paths_are_refused(lab: &Lab) {
    for (name, verb, mark) in [
        ("labelled", "label", "delete-strategy=orphan"),
        ("underscored", "annotate", "delete_strategy=orphan"),
        ("misspelt", "annotate", "delete-strategy=Orphaned"),
        ("right", "annotate", "delete-strategy=orphan"),
    ] {
        lab.kubectl(&format!("create configmap {name}"));
        lab.kubectl(&format!("{verb} configmap {name} muster/{mark}"));
    }
    let backup = "/var/lib/muster/before-upgrade.tar.gz";
    lab.on(1, &format!("touch {backup}"));
    let keep = ["--keep=/var/lib/k0s/images", "--keep=/var/lib/k0s/imagse"];
    let pids = lab.pids();
    let refused = lab
        .muster(&["rebuild", "--force", keep[0], keep[1]])
        .fails(&[
            "default/labelled",
            "default/misspelt",
            "imagse",
            "[keep-path-missing]",
        ]);
    assert_eq!(refused.err.matches("[mistyped-keep-mark]").count(), 3);
    assert_eq!(lab.pids(), pids);

    lab.kubectl("delete configmap labelled underscored misspelt");
    let shown = lab.muster(&["rebuild", "--dry-run", keep[0]]).ok().out;
    for expected in ["ConfigMap default/right is kept", &format!("keep {backup}")] {
        assert!(shown.contains(expected), "{shown}");
    }
    lab.on(1, &format!("rm {backup}"));
    lab.kubectl("delete configmap right");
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
        runbook::assert_fails_as_quoted(
            lab.muster(command),
            &["/var/lib/muster/state.json is damaged. Delete it"],
        );
    }
    let repair = || drop(runbook::follow(lab, "A damaged state.json"));
    assert_eq!(lab.restarts(repair), [0, 0]);
    lab.assert_converged();
}

fn a_file_that_has_left_the_config_stays_until_it_is_pruned(lab: &Lab) {
    let drop_in = "/etc/k0s/containerd.d/extra.toml";
    lab.set_manifests(vec![config_map("left", "1")]);
    lab.restoring_the_file(|| {
        lab.add_file([2], json!({"data": "gone", "dst": "/etc/plain.conf"}));
        lab.add_file([2], json!({"data": "version = 2\n", "dst": drop_in}));
        lab.apply();
    });
    lab.set_manifests(Vec::new());
    assert_eq!(lab.muster(&["plan", "--detailed-exitcode"]).code, 2);
    let status: Value =
        serde_json::from_str(&lab.muster(&["status", "-o", "json"]).ok().out).unwrap();
    assert_eq!(status["hosts"][1]["drift"], "restart");
    lab.muster(&["apply"]).ok();
    lab.on(2, &format!("ls /etc/plain.conf {drop_in}"));

    assert_eq!(
        lab.restarts(|| drop(lab.muster(&["apply", "--prune=files"]).ok())),
        [0, 1]
    );
    lab.on(
        2,
        &format!("test ! -e /etc/plain.conf; test ! -e {drop_in}"),
    );
    lab.kubectl("get configmap left");
    lab.assert_converged();
    lab.muster(&["apply", "--prune=objects"]).ok();
    assert!(
        lab.get("/api/v1/namespaces/default/configmaps/left")
            .is_none()
    );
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
    let damage = "head -c 2000 backup.tar.gz >cut.tar.gz; mkdir open; cd open; tar xf ../backup.tar.gz; \
        tar czf ../empty.tar.gz pki k0s.yaml; truncate -s -4096 etcd-snapshot.db; tar czf ../short.tar.gz *";
    lab.run(&["sh", "-ec", damage]).ok();
    let pids = lab.pids();
    for (archive, problem) in [
        ("cut.tar.gz", "not a whole k0s backup"),
        ("empty.tar.gz", "has no etcd snapshot"),
        ("short.tar.gz", "snapshot is cut short"),
    ] {
        lab.muster(&["rebuild", "--force", "--restore-from", archive])
            .fails(&[problem]);
    }
    assert_eq!(lab.pids(), pids);

    lab.muster(&["reset", "--force"]).ok();
    assert_eq!(lab.on(1, "cat /run/hooks"), "backup\ndone\nreset\ndone");
    lab.muster(&["apply", "--restore-from", "backup.tar.gz"])
        .ok();
    assert_eq!(
        lab.kubectl("get configmap before -o jsonpath={.data.k}"),
        "v"
    );
    lab.assert_converged();

    // An archive of k0s's own lacks all that muster adds.
    lab.on(1, "cd $(mktemp -d); k0s backup --save-path .; mv *.tar.gz /var/lib/muster/before-upgrade.tar.gz");
    lab.kubectl("delete configmap before");
    lab.muster(&["restore", "--force", "latest"]).ok();
    lab.kubectl("get configmap before");
    lab.on(1, "rm /var/lib/muster/before-*.tar.gz");
}

fn a_reset_leaves_only_what_is_marked_or_mounted(lab: &Lab) {
    lab.deploy(1, 1);
    // As the portmap plugin writes them: one for a pod of this host's, and one of another runtime's.
    let rules = "id=$(ls /run/k0s/containerd/io.containerd.runtime.v2.task/k8s.io | head -1); nat='iptables -t nat'; $nat -N CNI-HOSTPORT-DNAT; \
        for pair in foreign:other $id:ours; do $nat -N CNI-DN-${pair#*:}; \
        $nat -A CNI-HOSTPORT-DNAT -m comment --comment \"dnat name: \\\"n\\\" id: \\\"${pair%:*}\\\"\" -j CNI-DN-${pair#*:}; done";
    lab.on(2, rules);
    // Two as kube-router writes them, and one of the host's own.
    let routes = "ip route add 10.244.9.0/24 via 10.77.0.11 proto 17; ip route add fd00:9::/64 dev lo proto 17; \
        ip route add 10.244.8.0/24 via 10.77.0.11 proto static";
    lab.on(2, routes);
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
    let rules = lab.on(2, "iptables -t nat -S");
    assert!(
        rules.contains("-j CNI-DN-other") && !rules.contains("ours"),
        "{rules}"
    );
    let routes = lab.on(2, "ip route; ip -6 route; ip route del 10.244.8.0/24");
    assert!(
        routes.contains("10.244.8.0/24") && !routes.contains("proto 17"),
        "{routes}"
    );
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
