//! Backups, resets and rebuilds, and what each keeps.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::{Lab, eventually};

fn object(kind: &str, name: &str, orphan: bool) -> Value {
    let annotations = if orphan {
        json!({"kapp.k14s.io/delete-strategy": "orphan"})
    } else {
        json!({})
    };
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "app", "annotations": annotations}, "data": {"k": "dmFsdWU="}})
}

fn files(lab: &Lab, host: usize) -> Vec<String> {
    let list = "find / /var/lib -xdev \\( -path /var/log/journal -o -path /var/lib/systemd -o -path /var/tmp -o -name '*lastlog*' -o -name 'wtmp*' \\) -prune -o -print; cut -d: -f1 /etc/passwd";
    lab.on(host, list).lines().map(str::to_owned).collect()
}

#[test]
fn what_is_marked_survives() {
    let lab = Lab::cluster("rebuild", 1, 1);
    let fresh = [files(&lab, 1), files(&lab, 2)];
    lab.add_file(
        [2],
        json!({"data": "kept", "dst": "/var/lib/k0s/marked/file", "deleteStrategy": "orphan"}),
    );
    lab.add_file([2], json!({"data": "gone", "dst": "/etc/plain.conf"}));
    lab.create();
    pruning_spares_orphans(&lab);
    a_rebuild_survives_a_kill(&lab);

    lab.deploy(1, 1);
    lab.kubectl("create configmap before --from-literal=k=v");
    let hooks = |action: &str| json!({"before": [format!("echo {action} >>/run/hooks")], "after": ["echo done >>/run/hooks"]});
    lab.edit_hosts([1], |host| {
        host["hooks"] = json!({"backup": hooks("backup"), "reset": hooks("reset")})
    });
    lab.muster(&["backup", "-o", "backup.tar.gz"]).ok();
    assert_eq!(
        std::fs::metadata(lab.path("backup.tar.gz"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    let volume = "/var/lib/k0s/kubelet/pods/1234/volumes/kubernetes.io~csi/data/mount";
    let foreign = "/var/lib/k0s/kubelet/disk 1";
    lab.on(2, &format!("mkdir -p /srv/disk '{foreign}'; echo precious >/srv/disk/data; mount --bind /srv/disk '{foreign}'; systemctl stop k0sworker"));
    lab.on(
        2,
        &format!("mkdir -p {volume}; mount --bind /srv/disk {volume}"),
    );
    lab.muster(&["reset"]).fails(&["--force"]);
    let reset = lab.muster(&["reset", "--force"]).ok();
    assert!(
        reset.out.contains("keep /var/lib/k0s/marked/file")
            && reset.err.contains(&format!("kept {foreign}")),
        "{}{}",
        reset.out,
        reset.err
    );
    assert_eq!(lab.on(2, &format!("cat /srv/disk/data /var/lib/k0s/marked/file; umount '{foreign}'; rm -r /srv/disk; pgrep -c 'containerd|sleep' || true")), "precious\nkept0");
    let extra = |host: usize| {
        files(&lab, host)
            .into_iter()
            .filter(|path| !fresh[host - 1].contains(path))
            .collect::<Vec<_>>()
    };
    assert_eq!(extra(1), [""; 0]);
    assert_eq!(lab.on(1, "cat /run/hooks"), "backup\ndone\nreset\ndone");
    let mut left = extra(2);
    left.sort();
    assert_eq!(
        left,
        [
            "/var/lib/k0s",
            "/var/lib/k0s/kubelet",
            foreign,
            "/var/lib/k0s/marked",
            "/var/lib/k0s/marked/file"
        ]
    );
    lab.muster(&["reset", "--force"]).ok();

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

fn pruning_spares_orphans(lab: &Lab) {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "app"}});
    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "things.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": {"plural": "things", "kind": "Thing"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}});
    let thing = json!({"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "one", "namespace": "app"}});
    *lab.manifests.borrow_mut() = vec![
        thing,
        object("Secret", "tls", true),
        object("ConfigMap", "plain", false),
        definition,
        namespace,
    ];
    lab.edit(|_| {});
    lab.apply();
    assert_eq!(lab.plan()["objects"], json!([]));
    for (name, kind, owner) in [
        ("child", "Secret", "secrets/tls"),
        ("inherited", "ConfigMap", "configmaps/plain"),
    ] {
        let owner = lab.get(&format!("/api/v1/namespaces/app/{owner}")).unwrap();
        let mut child = object("Secret", name, true);
        child["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": kind, "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}]);
        lab.kubectl_apply(&child);
    }

    lab.manifests.borrow_mut().clear();
    lab.edit_hosts([2], |host| {
        drop(host["files"].as_array_mut().unwrap().pop())
    });
    assert!(
        lab.apply()
            .out
            .contains("ConfigMap app/plain: it has left the file")
    );
    lab.kubectl("-n app get configmap plain");
    lab.on(2, "test -e /etc/plain.conf");
    let pruned = lab.muster(&["apply", "--prune"]).ok().out;
    for kept in [
        "Secret app/tls is kept",
        "Secret app/child is kept",
        "Secret app/inherited is kept",
        "Namespace app is kept",
    ] {
        assert!(pruned.contains(kept), "{pruned}");
    }
    eventually("the rest is gone", || {
        lab.get("/api/v1/namespaces/app/configmaps/plain").is_none()
            && lab.get("/apis/example.com/v1/things").is_none()
    });
    assert_eq!(lab.kubectl("-n app get secrets -o name").lines().count(), 3);
    lab.on(2, "test ! -e /etc/plain.conf");
    lab.muster(&["plan", "--prune", "--detailed-exitcode"]).ok();
}

fn a_rebuild_survives_a_kill(lab: &Lab) {
    lab.on(
        1,
        "mkdir /var/lib/k0s/mine; echo mine >/var/lib/k0s/mine/file",
    );
    lab.kubectl("create configmap unmarked");
    let cached = || {
        (
            lab.on(1, "stat -c '%i %y' /usr/local/bin/k0s"),
            lab.on(
                2,
                "stat -c '%i %y' /usr/local/bin/k0s /var/lib/k0s/images/idle.tar",
            ),
        )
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
        let mut run = lab.start(&rebuild);
        assert!(
            BufReader::new(run.stderr.take().unwrap())
                .lines()
                .any(|line| line.unwrap().contains(moment)),
            "{moment}"
        );
        run.kill().unwrap();
        run.wait().unwrap();
        eventually("the lock is free", || {
            lab.try_on(1, "test ! -e /run/muster/lock; flock /var/lib/muster true")
                .code
                == 0
                || lab.try_on(1, "test ! -e /var/lib/muster").code == 0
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
        lab.kubectl("-n app get secrets tls child inherited -o jsonpath={.items[*].data.k}"),
        "dmFsdWU= dmFsdWU= dmFsdWU="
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
