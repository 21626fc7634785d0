//! What is tried before an upgrade changes a host: the new version on a copy of the data, and its images.

use serde_json::json;

use crate::harness::{Lab, NEW, OLD, eventually};
use crate::runner::Suite;

const AUDIT_LOG: &str = "/srv/audit/log";
/// The PID of the copy's API server, which is the newer of the two.
const COPY: &str = "[ $(pgrep -cx kube-apiserver) = 2 ] && pgrep -nx kube-apiserver";

pub fn suite() -> Suite {
    crate::suite!(
        set_up: a_rehearsal_reports_the_new_version_and_changes_nothing,
        an_argument_that_the_new_version_has_dropped_stops_the_apply,
        a_rehearsal_that_is_killed_leaves_nothing,
        a_missing_image_stops_the_apply,
    )
}

/// The API server writes an audit log, reads a file in the data directory, and has a feature gate that
/// v1.34 no longer knows.
fn set_up() -> Lab {
    let lab = Lab::cluster("rehearsal", 1, 1);
    lab.use_version(OLD);
    lab.on(1, "mkdir -m 777 /srv/audit");
    give_policy(&lab, "/srv/policy.json");
    set_argument(&lab, "audit-log-path", AUDIT_LOG);
    let tokens = "/var/lib/k0s/own/tokens.csv";
    lab.add_file(
        [1],
        json!({"data": "open-sesame,ann,1", "dst": tokens, "perm": "0644"}),
    );
    set_argument(&lab, "token-auth-file", tokens);
    set_argument(&lab, "feature-gates", "LegacySidecarContainers=false");
    lab.create();
    lab.kubectl("create secret generic precious --from-literal k=v");
    lab.use_version(NEW);
    lab
}

fn set_argument(lab: &Lab, name: &str, value: &str) {
    lab.edit(|spec| spec["k0s"]["config"]["spec"]["api"]["extraArgs"][name] = value.into());
}

/// The policy logs only the deletions of Leases, which nothing but a rehearsal makes.
fn give_policy(lab: &Lab, path: &str) {
    let leases = json!([{"group": "coordination.k8s.io", "resources": ["leases"]}]);
    let rules = json!([{"level": "Metadata", "verbs": ["delete"], "resources": leases, "namespaces": ["kube-system"]}]);
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules});
    lab.add_file(
        [1],
        json!({"data": policy.to_string(), "dst": path, "perm": "0644"}),
    );
    set_argument(lab, "audit-policy-file", path);
}

fn drop_the_gate(lab: &Lab) {
    set_argument(lab, "feature-gates", "WatchList=true");
}

/// The live processes, the files, and every key of etcd with its version but for what renews itself.
fn traces(lab: &Lab) -> String {
    let keys = "etcdctl get / --prefix --write-out fields | grep -E '^.(Key|ModRevision)' | paste - - \
        | grep -vE '/(leases|masterleases|events|minions|endpoints|endpointslices|certificatesigningrequests)/'";
    let host = format!(
        "pgrep -x 'k0s|etcd|kube-.*'; ls -A /srv /usr/local/bin /var/lib/muster /var/lib/k0s; cat {AUDIT_LOG} /proc/mounts; ip -o address"
    );
    lab.with_etcd(1, keys) + &lab.on(1, &host) + &lab.pid(2)
}

fn a_rehearsal_reports_the_new_version_and_changes_nothing(lab: &Lab) {
    lab.await_health();
    lab.restoring_the_file(|| {
        drop_the_gate(lab);
        give_policy(lab, "/srv/new/policy.json");
        let before = traces(lab);
        let plan = lab.muster(&["plan", "--rehearse"]).ok().out;
        let plan = Vec::from_iter(plan.split_whitespace()).join(" ");
        let started = format!("k0s {NEW} starts and leads with etcd,");
        for words in [&started, "kube-scheduler", "kinds, with", "2 to upgrade"] {
            assert!(plan.contains(words), "{plan}");
        }
        assert!(!plan.contains("with 0 Secrets"), "{plan}");
        assert_eq!(traces(lab), before);
    });
}

fn an_argument_that_the_new_version_has_dropped_stops_the_apply(lab: &Lab) {
    let before = traces(lab);
    let words = [
        "kube-apiserver exits",
        "unrecognized feature gate: LegacySidecarContainers",
        NEW,
    ];
    lab.muster(&["apply"]).fails(&words);
    assert_eq!(traces(lab), before);
}

/// muster is killed, and then the script on the host that would have removed the copy.
fn a_rehearsal_that_is_killed_leaves_nothing(lab: &Lab) {
    let before = traces(lab);
    lab.restoring_the_file(|| {
        drop_the_gate(lab);
        let mut run = lab.start(&["plan", "--rehearse"]);
        eventually("the copy runs", || lab.try_on(1, COPY).code == 0);
        let copy = lab.on(1, COPY);
        run.kill().unwrap();
        run.wait().unwrap();
        let links = lab.on(
            1,
            &format!("nsenter -t {copy} -n ip -o link show up | cut -d ' ' -f 2"),
        );
        assert_eq!(links, "lo:");
        let write = lab.try_on(1, &format!("nsenter -t {copy} -m touch /srv/audit/more"));
        assert!(write.err.contains("Read-only"), "{}", write.err);
        lab.on(1, "kill -KILL $(ps -o ppid= -p $(pgrep -x unshare))");
    });
    eventually("the copy is gone", || {
        lab.try_on(1, "test -e /var/lib/muster/scratch").code != 0
    });
    let without_staged_binary = |traces: &str| {
        let lines = traces
            .lines()
            .filter(|line| !line.starts_with(".muster-new") && *line != "staged");
        Vec::from_iter(lines).join("\n")
    };
    assert_eq!(without_staged_binary(&traces(lab)), before);
    lab.await_free_lock();
}

fn a_missing_image_stops_the_apply(lab: &Lab) {
    let before = lab.pids();
    lab.restoring_the_file(|| {
        drop_the_gate(lab);
        lab.edit(|spec| spec["k0s"]["config"]["spec"]["images"]["pause"]["version"] = "2".into());
        lab.muster(&["apply", "--skip-preflight=rehearsal"])
            .fails(&["h2 cannot get lab.invalid/idle:2", "nothing was changed"]);
    });
    assert_eq!(lab.pids(), before);
    assert_eq!(lab.kubectl("-n kube-system get jobs -o name"), "");
    lab.assert_tidy();
}
