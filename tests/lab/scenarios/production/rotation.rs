//! Encryption and rotations, with three controllers behind a virtual IP, k0s's own network, and traffic.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::balancing::{assert_always_answered, use_virtual_ip};
use crate::harness::{Lab, NEW, eventually};
use crate::runner::Suite;
use crate::traffic;

const CONTROLLERS: RangeInclusive<usize> = 1..=3;
const WORKERS: RangeInclusive<usize> = 4..=5;
/// It joins once the CAs have been replaced.
const SPARE: usize = 6;

pub fn suite() -> Suite {
    crate::suite!(
        set_up: no_secret_is_unreadable_while_encryption_is_turned_on,
        no_secret_is_unreadable_while_its_key_is_replaced_with_kills,
        no_request_fails_while_the_cas_are_replaced,
        a_worker_joins_and_a_backup_restores_afterwards,
        a_rotation_is_killed_in_each_phase_while_a_worker_is_off,
        old_kubeconfigs_outlast_an_extension,
        no_secret_is_unreadable_while_encryption_is_turned_off,
    )
}

/// The callers of `callers.yaml`, which note their calls on their hosts, as a rotation replaces them.
fn deploy_callers(lab: &Lab) {
    let mut callers: Value = serde_saphyr::from_str(include_str!("../../callers.yaml")).unwrap();
    let pod = &mut callers["spec"]["template"]["spec"];
    pod["volumes"] =
        json!([{"name": "calls", "hostPath": {"path": "/srv/calls", "type": "FileOrCreate"}}]);
    pod["containers"][0]["volumeMounts"] = json!([{"name": "calls", "mountPath": "/calls"}]);
    lab.kubectl_apply(&callers);
    WORKERS.for_each(|worker| await_calls(lab, worker));
}

fn await_calls(lab: &Lab, worker: usize) {
    let script = ": >/srv/calls; sleep 3; grep -qx ok /srv/calls; ! grep -qvx ok /srv/calls";
    eventually("a pod's calls are answered", || {
        lab.try_on(worker, script).code == 0
    });
}

fn set_up() -> Lab {
    let lab = Lab::cluster("rotation", 3, 3);
    lab.give_bundles(4..=SPARE, NEW);
    lab.use_own_networking(4..=SPARE);
    use_virtual_ip(&lab);
    lab.edit_hosts([SPARE], |host| host["maintenance"] = true.into());
    lab.create();
    traffic::deploy(&lab, include_str!("../../services.yaml"));
    lab.kubectl("delete deployment/two statefulset/three");
    lab.kubectl("-n kube-system rollout status deployment/coredns --timeout=3m");
    deploy_callers(&lab);
    lab.plant("early");
    lab
}

fn assert_no_call_fails(lab: &Lab, action: impl FnOnce()) {
    WORKERS.for_each(|worker| await_calls(lab, worker));
    action();
    let calls: String = WORKERS
        .map(|worker| lab.on(worker, "cat /srv/calls") + "\n")
        .collect();
    let failed = Vec::from_iter(calls.lines().filter(|line| *line != "ok"));
    println!(
        "{} of {} calls to a Service failed",
        failed.len(),
        calls.lines().count()
    );
    assert!(
        failed.is_empty() && calls.lines().count() > 100,
        "{failed:#?}"
    );
}

/// Writes a Secret through each API server in turn, and reads it and an old one through all three.
/// A server that restarts does not answer, but one that answers has to know the Secret.
fn assert_always_readable(lab: &Lab, action: impl FnOnce()) {
    let script = r#"ask() { host=$1 name=$2; shift 2
          curl -sm 3 --noproxy '*' --cacert ca.pem --cert admin.pem -w ' %{http_code}' "$@" \
            "https://10.77.0.1$host:6443/api/v1/namespaces/default/secrets/$name" | tr -d '\n' |
            sed 's/.* \(20[01]\|000\)$/\1/'; echo; }
        n=0
        while sleep 0.2; do
          n=$((n + 1))
          ask $((n % 3 + 1)) 'live?fieldManager=lab' -X PATCH -H 'content-type: application/apply-patch+yaml' \
            -d "{apiVersion: v1, kind: Secret, metadata: {name: live}, stringData: {value: v$n}}"
          for host in 1 2 3; do ask $host live; done
          ask $((n % 3 + 1)) early
        done & read -r _; kill $!"#;
    let answers = lab.run_during(&["sh", "-c", script], action).out;
    let count = |status: &str| {
        answers
            .lines()
            .filter(|line| line.starts_with(status))
            .count()
    };
    let others = Vec::from_iter(answers.lines().filter(|line| line.len() > 3));
    println!(
        "{} answered, {} unanswered, and these errors: {others:#?}",
        count("20"),
        count("000")
    );
    let is_of_a_restart = |line: &&str| {
        ["403", "429", "503", "504"]
            .iter()
            .any(|status| line.ends_with(status))
            || line.contains("etcdserver")
    };
    assert!(count("20") > 200 && others.iter().all(is_of_a_restart));
    for host in CONTROLLERS {
        let log = lab.on(host, "journalctl -u k0scontroller | grep -ciE 'unable to transform|no matching (key|prefix)' || true");
        assert_eq!(log, "0", "h{host} has failed to decrypt");
    }
}

fn no_secret_is_unreadable_while_encryption_is_turned_on(lab: &Lab) {
    eventually("every member has stored the Secret", || {
        CONTROLLERS
            .into_iter()
            .all(|host| lab.has_in_plain_text(host, "early"))
    });
    lab.edit(|spec| spec["options"]["encryptSecrets"] = true.into());
    assert_no_call_fails(lab, || {
        assert_always_readable(lab, || assert_eq!(lab.apply_restarts(), [3, 3, 3, 0, 0, 0]))
    });
    lab.plant("late");
    assert_eq!(lab.keys_in_etcd(), "key1");
    for (host, name) in CONTROLLERS.flat_map(|host| [(host, "early"), (host, "late")]) {
        assert!(!lab.has_in_plain_text(host, name) && lab.has_planted(name));
    }
}

fn encrypt_secrets(lab: &Lab) {
    lab.edit(|spec| spec["options"]["encryptSecrets"] = true.into());
    lab.apply();
}

fn no_secret_is_unreadable_while_its_key_is_replaced_with_kills(lab: &Lab) {
    encrypt_secrets(lab);
    let (rotate, old) = (
        ["rotate", "secrets-key", "--force"],
        lab.secret_keys(1).remove(0),
    );
    let some_has = |holds: &dyn Fn(&[String]) -> bool| {
        CONTROLLERS
            .into_iter()
            .any(|host| holds(&lab.secret_keys(host)))
    };
    assert_always_readable(lab, || {
        lab.kill_when(&rotate, "a new key is read", || {
            some_has(&|keys| keys.len() == 2)
        });
        lab.kill_when(&rotate, "it writes", || some_has(&|keys| keys[0] != old));
        assert!(lab.muster(&["status"]).out.contains("rotation-unfinished"));
        lab.kill_when(&rotate, "the old key is dropped", || {
            some_has(&|keys| !keys.contains(&old))
        });
        lab.muster(&rotate).ok();
    });
    assert_eq!(lab.keys_in_etcd(), "key2");
    assert!(!some_has(&|keys| keys.contains(&old)) && lab.has_planted("early"));
    lab.assert_converged();
    lab.assert_tidy();
}

/// Everything that the controllers sign with, and that a rotation replaces.
fn signers(lab: &Lab, host: usize) -> [String; 4] {
    ["ca.key", "etcd/ca.key", "sa.key", "front-proxy-ca.key"].map(|name| lab.pki(host, name))
}

fn assert_replaced(lab: &Lab, before: &[String; 4]) {
    lab.fetch_kubeconfig();
    for host in CONTROLLERS {
        let now = signers(lab, host);
        assert!(now.iter().zip(before).all(|(now, before)| now != before));
        assert_eq!(now[..3], signers(lab, 1)[..3]);
    }
    assert_eq!(lab.answers_to_old_credentials(CONTROLLERS), ["401"; 6]);
    let accepted =
        lab.get("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication");
    assert_eq!(
        accepted.unwrap()["data"]["client-ca-file"],
        lab.pki(1, "ca.crt")
    );
    WORKERS.for_each(|worker| lab.await_logs(CONTROLLERS, worker));
    // kube-proxy and CoreDNS have to learn of a new pod.
    lab.kubectl("rollout restart deployment/one");
    lab.kubectl("rollout status deployment/one --timeout=3m");
    WORKERS.for_each(|worker| await_calls(lab, worker));
}

fn no_request_fails_while_the_cas_are_replaced(lab: &Lab) {
    let stored = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
        "metadata": {"name": "stored", "annotations": {"kubernetes.io/service-account.name": "default"}}});
    lab.kubectl_apply(&stored);
    lab.keep_credentials();
    let before = signers(lab, 1);
    assert_no_call_fails(lab, || {
        assert_always_answered(lab, 2, || {
            drop(lab.muster(&["rotate", "ca", "--force", "--pause"]).ok())
        });
        assert_eq!(lab.answers_to_old_credentials(CONTROLLERS), ["200"; 6]);
        lab.assert_converged();
        lab.fetch_kubeconfig();
        assert_always_answered(lab, 2, || {
            drop(lab.muster(&["rotate", "ca", "--force"]).ok())
        });
    });
    let token = lab.kubectl("get secret stored -o go-template={{.data.token|base64decode}}");
    assert_replaced(lab, &before);
    std::fs::write(
        lab.path("old.token"),
        format!("Authorization: Bearer {token}"),
    )
    .unwrap();
    assert_eq!(lab.answers_to_old_credentials(1..=1), ["401", "200"]);
    lab.assert_converged();
    lab.assert_tidy();
}

fn a_worker_joins_and_a_backup_restores_afterwards(lab: &Lab) {
    lab.edit_hosts([SPARE], |host| host["maintenance"] = false.into());
    assert_eq!(lab.apply_restarts(), [0, 0, 0, 0, 0, 1]);
    await_calls(lab, SPARE);
    lab.await_logs(CONTROLLERS, SPARE);
    lab.muster(&["backup", "-o", "after.tar.gz"]).ok();
    lab.muster(&["backup", "--verify", "after.tar.gz"]).ok();
}

fn a_rotation_is_killed_in_each_phase_while_a_worker_is_off(lab: &Lab) {
    lab.edit_hosts([SPARE], |host| host["maintenance"] = false.into());
    lab.apply();
    let rotate = ["rotate", "ca", "--force", "--allow=replace-new-ca"];
    lab.keep_credentials();
    let before = signers(lab, 1);
    lab.control(&["off", &SPARE.to_string()]);
    lab.muster(&rotate)
        .fails(&["h6, which would lose the API while in service"]);
    eventually("its Node is not Ready", || !lab.is_ready(SPARE));
    lab.edit(|spec| spec["options"]["concurrency"]["workerDisruptionCount"] = 2.into());

    let has_begun = |phase: &str| {
        CONTROLLERS
            .into_iter()
            .any(|host| lab.pki(host, "muster-ca.json").contains(phase))
    };
    let trusted = |worker| {
        lab.try_on(worker, "grep authority-data /var/lib/k0s/kubelet.conf")
            .out
    };
    let is_changing = |before: &[String]| {
        WORKERS
            .zip(before)
            .any(|(worker, before)| trusted(worker) != *before)
    };
    for phase in [
        "trustBoth",
        "signTokens",
        "nodes",
        "signAll",
        "nodes",
        "dropOld",
    ] {
        let present = Vec::from_iter(WORKERS.map(trusted));
        lab.kill_when(&rotate, phase, || match phase {
            "nodes" => is_changing(&present),
            _ => has_begun(phase),
        });
        assert!(lab.muster(&["status"]).out.contains("rotation-unfinished"));
    }
    lab.muster(&rotate).ok();
    assert_replaced(lab, &before);

    lab.control(&["boot", &SPARE.to_string()]);
    assert!(lab.muster(&["status"]).out.contains("missed a rotation"));
    lab.apply();
    await_calls(lab, SPARE);
    lab.await_logs(CONTROLLERS, SPARE);
    lab.await_health();
    lab.assert_tidy();
}

fn old_kubeconfigs_outlast_an_extension(lab: &Lab) {
    lab.edit(|spec| spec["options"]["concurrency"]["workerDisruptionCount"] = 1.into());
    lab.keep_credentials();
    let (before, ca) = (signers(lab, 1), lab.pki(1, "ca.crt"));
    assert_no_call_fails(lab, || {
        assert_always_answered(lab, 1, || {
            drop(lab.muster(&["rotate", "ca", "--force", "--keep-key"]).ok())
        })
    });
    assert_eq!(signers(lab, 1)[..3], before[..3]);
    assert_ne!(lab.pki(1, "ca.crt"), ca);
    assert_eq!(lab.answers_to_old_credentials(CONTROLLERS), ["200"; 6]);
    WORKERS.for_each(|worker| lab.await_logs(CONTROLLERS, worker));
    lab.assert_converged();
}

fn no_secret_is_unreadable_while_encryption_is_turned_off(lab: &Lab) {
    encrypt_secrets(lab);
    lab.edit(|spec| spec["options"]["encryptSecrets"] = false.into());
    assert_always_readable(lab, || assert_eq!(lab.apply_restarts(), [3, 3, 3, 0, 0, 0]));
    assert_eq!(lab.keys_in_etcd(), "k8s");
    assert!(lab.secret_keys(1).is_empty() && lab.has_planted("early"));
}
