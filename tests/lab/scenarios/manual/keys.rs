//! The how-tos about keys, followed on a cluster of their own and judged from outside.

use std::fs;

use serde_json::json;

use super::reader::Reader;
use crate::harness::{Lab, eventually};
use crate::runner::Suite;
use crate::traffic;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: encrypt_secrets,
        encrypt_backups,
        keep_an_audit_log,
        replace_the_ca,
    )
}

fn set_up() -> Lab {
    let lab = Lab::boot("keys", &["controller+worker", "worker"]);
    lab.add_flag([1], "--no-taints");
    lab.create();
    lab
}

fn how_to<'a>(lab: &'a Lab, name: &str) -> Reader<'a> {
    Reader::open(lab, &format!("docs/how-to/{name}.md"))
}

fn encrypt_secrets(lab: &Lab) {
    let mut page = how_to(lab, "encrypt-secrets");
    lab.plant("early");
    eventually("etcd has stored it", || lab.has_in_plain_text(1, "early"));
    let mut said = String::new();
    assert_eq!(lab.restarts(|| said += &page.section("Turn it on")), [3, 0]);
    assert!(lab.keys_in_etcd() == "key1" && !lab.has_in_plain_text(1, "early"));
    let old = lab.secret_keys(1);
    lab.muster(&["backup", "-o", "key1.tar.gz"]).ok();

    said += &page.finish();
    assert!(!said.contains("No changes"), "{said}");
    let new = lab.secret_keys(1);
    assert!(
        lab.keys_in_etcd() == "key2" && new.len() == 1 && new != old && lab.has_planted("early")
    );
    for key in old.iter().chain(&new) {
        let on_operator = lab
            .run(&["grep", "-rlF", "--", key, "home", "k0sctl.yaml"])
            .out;
        let on_host = lab.try_on(
            1,
            &format!(
                "grep -rlF -- '{key}' /var/lib/muster /etc/k0s; journalctl | grep -F -- '{key}'"
            ),
        );
        assert_eq!(
            (said.contains(key), &*on_operator, &*on_host.out),
            (false, "", "")
        );
    }
    assert_eq!(
        lab.on(1, "stat -c %a /var/lib/k0s/pki/muster-encryption.yaml"),
        "640"
    );

    // The backup from before the rotation brings its own key.
    lab.muster(&["restore", "--force", "key1.tar.gz"]).ok();
    assert!(lab.secret_keys(1) == old && lab.has_planted("early"));
    lab.assert_converged();
}

fn encrypt_backups(lab: &Lab) {
    let mut page = how_to(lab, "encrypt-backups");
    assert_eq!(
        lab.restarts(|| drop(page.section("Name the recipients"))),
        [0, 0]
    );
    assert!(page.finish().contains("The backup is encrypted with age"));
    let opens = |name: &str| {
        lab.run(&[
            "sh",
            "-c",
            &format!("age -d -i backups.key {name} | tar -tz | grep -q pki/ca.key"),
        ])
        .code
            == 0
    };
    assert!(opens("cluster.tar.gz.age"));
    let verify = ["backup", "--verify", "cluster.tar.gz.age"];
    lab.muster(&verify)
        .fails(&["is encrypted with age; give --identity"]);
    lab.run(&["age-keygen", "-o", "other.key"]).ok();
    lab.muster(&[&verify[..], &["--identity", "other.key"]].concat())
        .fails(&["cannot be decrypted with other.key"]);

    let schedule = json!({"copy": "mkdir -p /srv/away; cp $MUSTER_BACKUP /srv/away"});
    lab.muster(&["patch", &format!("--set=spec.options.backups={schedule}")])
        .ok();
    assert!(lab.apply().err.contains("[age-missing]"));
    let tick = "systemctl start muster-backup.service || cat /run/muster/backup-failure; ls /srv/away 2>/dev/null || true";
    assert_eq!(
        lab.on(1, tick),
        "the backup is not copied, as the program age is missing to encrypt it"
    );
    lab.run(&[
        "sh",
        "-c",
        "ssh -i key root@10.77.0.11 'cat >/usr/bin/age; chmod +x /usr/bin/age' <$(command -v age)",
    ])
    .ok();
    assert!(lab.on(1, tick).ends_with(".tar.gz.age"));
    lab.run(&[
        "sh",
        "-c",
        "ssh -i key root@10.77.0.11 'cat /srv/away/*' >copied.age",
    ])
    .ok();
    assert!(opens("copied.age"));
    lab.muster(&[
        "patch",
        "--unset=spec.options.backups",
        "--unset=spec.options.encryptBackupsTo",
    ])
    .ok();
    lab.apply();
}

fn keep_an_audit_log(lab: &Lab) {
    let mut page = how_to(lab, "keep-an-audit-log");
    // As an earlier cluster has left it, whose API server had another user ID.
    lab.on(1, "mkdir -m 700 /var/log/muster-audit; touch /var/log/muster-audit/audit.log; chown -R 4242 /var/log/muster-audit");
    assert_eq!(lab.restarts(|| drop(page.section("Turn it on"))), [1, 0]);
    lab.plant("audited");
    lab.kubectl("create role audited --verb=get --resource=pods");
    assert!(page.finish().contains("\"level\":\"Metadata\""));
    let log = lab.on(1, "cat /var/log/muster-audit/audit.log");
    let lines = Vec::from_iter(
        log.lines()
            .filter(|line| line.contains("\"name\":\"audited\"")),
    );
    let has_body = |resource: &str| {
        lines
            .iter()
            .find(|line| line.contains(resource))
            .unwrap()
            .contains("requestObject")
    };
    assert_eq!(["/secrets", "/roles"].map(has_body), [false, true]);
    assert_eq!(
        lab.on(1, "stat -c '%U %a' /var/log/muster-audit"),
        "kube-apiserver 700"
    );
    lab.assert_converged();
}

fn replace_the_ca(lab: &Lab) {
    let mut page = how_to(lab, "replace-the-ca");
    lab.deploy(2, 1);
    lab.keep_credentials();
    store_immutable_token(lab, "frozen");
    let pids = lab.pids();
    assert!(
        page.section("Read the plan")
            .contains("older backups hold the old keys")
    );
    assert_eq!(lab.pids(), pids);

    let mut said = String::new();
    let disturbed = traffic::disturbed(lab, || said = page.until("Drop the old CA"));
    assert_eq!(disturbed, ["idle"; 2]);
    assert!(
        said.contains("the Secret default/frozen is immutable"),
        "{said}"
    );
    assert_eq!(lab.answers_to_old_credentials(1..=1), ["200"; 2]);
    assert!(
        lab.muster(&["status"])
            .out
            .contains("[rotation-unfinished]")
    );

    assert_eq!(lab.run(&["stat", "-c", "%a", "ann.yaml"]).out.trim(), "600");
    let disturbed = traffic::disturbed(lab, || {
        page.section("Drop the old CA");
        lab.fetch_kubeconfig();
    });
    assert_eq!(disturbed, [""; 0]);
    assert_eq!(lab.answers_to_old_credentials(1..=1), ["401"; 2]);
    lab.run(&["kubectl", "--kubeconfig", "ann.yaml", "auth", "whoami"])
        .ok();
    lab.await_logs(1..=1, pod_host(lab));
    lab.assert_converged();

    lab.kubectl("delete deployment/idle");
    lab.keep_credentials();
    page.finish();
    assert_ne!(
        lab.pki(1, "ca.crt"),
        fs::read_to_string(lab.path("ca.pem")).unwrap()
    );
    assert_eq!(lab.answers_to_old_credentials(1..=1), ["200"; 2]);
    lab.assert_converged();
    lab.assert_tidy();
}

fn store_immutable_token(lab: &Lab, name: &str) {
    let account = json!({"kubernetes.io/service-account.name": "default"});
    lab.kubectl_apply(&json!({"apiVersion": "v1", "kind": "Secret",
        "type": "kubernetes.io/service-account-token", "metadata": {"name": name, "annotations": account}}));
    lab.kubectl(&format!(
        "wait secret/{name} --for=jsonpath={{.data.token}}"
    ));
    lab.kubectl(&format!(r#"patch secret/{name} -p {{"immutable":true}}"#));
}

fn pod_host(lab: &Lab) -> usize {
    let node = lab.kubectl("get pods -o jsonpath={.items[0].spec.nodeName}");
    node[1..].parse().unwrap()
}
