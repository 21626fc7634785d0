//! Two clusters of one controller each, on an old version.

use std::collections::BTreeSet;

use serde_json::json;

use crate::harness::{Lab, NEW, OLD, Ran, address};
use crate::release_page;
use crate::runner::Suite;

const OLDEST: &str = "v1.32.8+k0s.0";

pub fn suite() -> Suite {
    crate::suite!(set_up: the_lab_tells_minor_versions_apart, a_skipped_minor_is_refused, a_host_of_another_cluster_is_refused, a_full_etcd_is_named, one_apply_crosses_two_minors_from_the_release_page)
}

fn set_up() -> Lab {
    let lab = Lab::boot("skew", &["controller", "controller"]);
    lab.use_version(OLDEST);
    for host in 0..2 {
        lab.restoring_the_file(|| {
            lab.edit(|spec| spec["hosts"] = json!([spec["hosts"][host]]));
            lab.apply();
        });
    }
    lab
}

/// All labs find a k0s's Kubernetes programs by its size, so two of one size would mix their versions.
fn the_lab_tells_minor_versions_apart(lab: &Lab) {
    let size = |version| std::fs::metadata(lab.k0s(version)).unwrap().len();
    let sizes = BTreeSet::from([OLDEST, OLD, NEW].map(size));
    assert_eq!(sizes.len(), 3, "{sizes:?}");
}

fn a_skipped_minor_is_refused(lab: &Lab) {
    let before = lab.snapshot();
    lab.restoring_the_file(|| {
        lab.edit(|spec| spec["hosts"].as_array_mut().unwrap().truncate(1));
        lab.use_version(NEW);
        lab.muster(&["apply"]).fails(&[
            "skips a minor version",
            "newest v1.33 first",
            "spec.options.upgrade.via",
        ]);
    });
    assert_eq!(lab.snapshot(), before);
}

fn a_host_of_another_cluster_is_refused(lab: &Lab) {
    let before = lab.snapshot();
    for command in ["apply", "reset", "rebuild"] {
        lab.muster(&[command, "--force"])
            .fails(&[&address(2), "[other-cluster]"]);
    }
    assert_eq!(lab.snapshot(), before);
}

fn a_full_etcd_is_named(lab: &Lab) {
    let alarm = |action: &str| {
        let credentials =
            "--cacert etcd/ca.crt --cert apiserver-etcd-client.crt --key apiserver-etcd-client.key";
        let body = json!({"action": action, "memberID": 1, "alarm": "NOSPACE"});
        lab.on(1, &format!("cd /var/lib/k0s/pki; curl -fsS {credentials} -d '{body}' https://127.0.0.1:2379/v3/maintenance/alarm"));
    };
    lab.restoring_the_file(|| {
        lab.edit(|spec| spec["hosts"].as_array_mut().unwrap().truncate(1));
        alarm("ACTIVATE");
        let status = lab.muster(&["status"]).ok().out;
        assert!(
            status.contains("alarm NOSPACE") && status.contains("leader"),
            "{status}"
        );
        lab.use_version(OLD);
        lab.muster(&["apply"]).fails(&["alarm NOSPACE"]);
        alarm("DEACTIVATE");
    });
}

/// The second host becomes a worker, which the operator downloads for.
fn one_apply_crosses_two_minors_from_the_release_page(lab: &Lab) {
    lab.control(&["wipe", "2"]);
    let image = json!({"src": lab.payload("idle.tar"), "dstDir": "/var/lib/k0s/images"});
    lab.edit_hosts([2], |host| {
        (host["role"], host["installFlags"], host["files"]) =
            ("worker".into(), json!([]), json!([image]))
    });
    lab.create();
    release_page::serve(lab, &[OLD, NEW]);
    lab.edit_hosts([2], |host| host["uploadBinary"] = true.into());
    lab.edit(|spec| spec["k0s"]["version"] = NEW.into());

    let apply = || {
        let plan = Ran::of(release_page::muster(lab, &["apply"]).spawn().unwrap())
            .ok()
            .out;
        assert!(
            plan.contains(&format!("~ k0s {OLD}: 1 controller\n")),
            "{plan}"
        );
    };
    assert_eq!(lab.restarts(apply), [2, 1]);
    assert_eq!([1, 2].map(|host| lab.on(host, "k0s version")), [NEW; 2]);
    assert_eq!(
        lab.on(1, "cd /var/lib/muster; ls before-*"),
        "before-upgrade.tar.gz\nbefore-v1.33.tar.gz"
    );
    lab.assert_converged();
    lab.assert_tidy();
}
