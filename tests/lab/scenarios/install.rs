//! A release's files on a host with no Rust, from which muster then builds a cluster of the other two.

use std::process::Command;

use crate::harness::{Lab, NEW, muster_path};
use crate::runner::Suite;

const OPERATOR: usize = 3;
const INSTALL: &str =
    "curl -fsS http://127.0.0.1:8080/install.sh | MUSTER_RELEASE=http://127.0.0.1:8080 sh";

pub fn suite() -> Suite {
    crate::suite!(
        set_up: a_damaged_download_installs_nothing,
        the_script_installs_a_muster_that_builds_a_cluster,
        the_package_installs_a_muster_that_builds_a_cluster,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("install", 1, 2);
    lab.edit(|spec| spec["hosts"].as_array_mut().unwrap().truncate(2));
    let mut pack = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/pack"));
    let packed = pack
        .args([muster_path(), lab.path("release")])
        .output()
        .unwrap();
    assert!(packed.status.success(), "{packed:?}");

    let file = std::fs::read_to_string(lab.path("k0sctl.yaml")).unwrap();
    let file = file
        .replace(&lab.k0s(NEW), "/root/k0s")
        .replace(&lab.path("key"), "/root/key")
        .replace(&lab.payload("idle.tar"), "/opt/lab/idle.tar");
    std::fs::write(lab.path("h3/root/root/k0sctl.yaml"), file).unwrap();
    lab.run(&["cp", "-r", "release", "key", "h3/root/root"])
        .ok();
    lab.run(&["cp", &lab.k0s(NEW), "h3/root/root/k0s"]).ok();
    lab.on(
        OPERATOR,
        "! command -v cargo; systemd-run -q busybox httpd -f -p 8080 -h /root/release",
    );
    lab
}

/// Whatever an earlier scenario has built is taken down first.
fn assert_builds_a_cluster(lab: &Lab, prefix: &str) {
    assert_eq!(
        lab.on(OPERATOR, "command -v muster"),
        format!("{prefix}/bin/muster")
    );
    let extras =
        "man/man1/muster-apply.1.gz bash-completion/completions/muster doc/muster/docs/runbook.md";
    lab.on(OPERATOR, &format!("cd {prefix}/share && ls {extras}"));
    lab.on(OPERATOR, "cd /root && muster reset --force");
    assert_eq!(lab.on(1, "pgrep -c kube-apiserver || :"), "0");
    lab.on(OPERATOR, "cd /root && muster apply");
    lab.fetch_kubeconfig();
    assert!(lab.is_ready(2));
}

fn a_damaged_download_installs_nothing(lab: &Lab) {
    lab.on(OPERATOR, "printf x >>$(ls /root/release/muster-*.tar.gz)");
    lab.try_on(OPERATOR, INSTALL)
        .fails(&["does not match sha256sums.txt"]);
    assert_eq!(lab.on(OPERATOR, "find /usr/local -name '*muster*'"), "");
    lab.on(OPERATOR, "truncate -s -1 /root/release/muster-*.tar.gz");
}

fn the_script_installs_a_muster_that_builds_a_cluster(lab: &Lab) {
    lab.on(OPERATOR, INSTALL);
    assert_builds_a_cluster(lab, "/usr/local");
    lab.on(OPERATOR, "rm /usr/local/bin/muster");
}

fn the_package_installs_a_muster_that_builds_a_cluster(lab: &Lab) {
    lab.on(OPERATOR, "dpkg -i /root/release/muster_*.deb");
    assert_builds_a_cluster(lab, "/usr");
    lab.on(OPERATOR, "dpkg -r muster; [ ! -e /usr/bin/muster ]");
}
