//! The tutorial and the how-tos, followed on one cluster and judged from outside.
//!
//! The tutorial builds the cluster that the how-tos work on. A scenario that runs alone follows the
//! tutorial that far first. Between a page's sections, a scenario does only what the page leaves to
//! its reader or to the world around it.

use std::fs;

use serde_json::{Value, json};

use super::reader::{AgentGuard, Reader};
use crate::harness::{DISABLED, Lab, NEW, OLD, address};
use crate::release_page;
use crate::runner::Suite;

const TUTORIAL: &str = "docs/tutorial.md";
/// The tutorial's cluster. The other hosts stay bare until a controller is to be replaced.
const HOSTS: [usize; 3] = [1, 4, 5];
const WORKERS: [usize; 2] = [4, 5];

/// A how-to's scenario has the name of its page.
pub fn suite() -> Suite {
    crate::suite!(
        set_up: every_how_to_has_a_scenario,
        tutorial,
        change_a_flag,
        run_from_ci,
        take_a_node_out,
        patch_the_os,
        upgrade,
        rebuild_a_lab,
        work_without_internet,
        remove_a_worker,
        back_up_and_restore,
        replace_a_controller,
        the_tutorial_cleans_up,
    )
}

/// Bare hosts that can download k0s from its usual place, and no k0sctl.yaml.
fn set_up() -> Lab {
    let lab = Lab::cluster("guides", 3, 3);
    release_page::serve(&lab, &[OLD, NEW]);
    for host in lab.listed() {
        lab.on(
            host,
            "mkdir -p /etc/ssl/certs; cat /etc/page-ca.pem >>/etc/ssl/certs/ca-certificates.crt",
        );
    }
    fs::remove_file(lab.path("k0sctl.yaml")).unwrap();
    lab
}

fn every_how_to_has_a_scenario(_: &Lab) {
    let scenarios = [suite().scenarios, super::keys::suite().scenarios].concat();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/how-to")).unwrap() {
        let page = entry.unwrap().path();
        let wanted = page
            .file_stem()
            .unwrap()
            .to_str()
            .unwrap()
            .replace('-', "_");
        assert!(
            scenarios.iter().any(|(name, _)| *name == wanted),
            "no scenario `{wanted}` follows {}",
            page.display()
        );
    }
}

/// Adds to the reader's file what any cluster in the lab needs, as it can pull no image.
fn fit_to_the_lab(lab: &Lab) {
    let config: Value = serde_saphyr::from_str(include_str!("../../k0s.yaml")).unwrap();
    let config = format!("--set=spec.k0s.config={config}");
    lab.muster(&["patch", &config]).ok();
    let images = json!([{"src": lab.payload("idle.tar"), "dstDir": "/var/lib/k0s/images"}]);
    for entry in [1, 2] {
        let files = format!("--set=spec.hosts[{entry}].files={images}");
        lab.muster(&["patch", &files]).ok();
    }
    let flag = format!("--add-flag={DISABLED}");
    lab.muster(&["patch", "--hosts=controller", &flag]).ok();
}

/// Follows the tutorial until the cluster is up.
fn create(lab: &Lab) -> Reader<'_> {
    let mut page = Reader::open(lab, TUTORIAL);
    page.until("Read the plan");
    fit_to_the_lab(lab);
    page.until("Run a workload");
    lab.fetch_kubeconfig();
    page
}

fn require_cluster(lab: &Lab) {
    if lab.pid(1) == "0" {
        create(lab);
    }
}

fn how_to<'a>(lab: &'a Lab, name: &str) -> Reader<'a> {
    require_cluster(lab);
    Reader::open(lab, &format!("docs/how-to/{name}.md"))
}

/// The hosts on which k0s started while these commands ran, each as often as it did.
fn started(lab: &Lab, commands: impl FnOnce() -> String) -> Vec<usize> {
    let counts = lab.restarts(|| drop(commands()));
    (1..)
        .zip(counts)
        .flat_map(|(host, count)| vec![host; count])
        .collect()
}

fn on_each(lab: &Lab, script: &str) -> [String; 3] {
    HOSTS.map(|host| lab.on(host, script))
}

fn assert_serving(lab: &Lab) {
    assert!(WORKERS.iter().all(|worker| lab.is_ready(*worker)));
    lab.assert_tidy();
}

fn tutorial(lab: &Lab) {
    let mut page = create(lab);
    assert_eq!(lab.starts(), [1, 0, 0, 1, 1, 0]);
    assert_eq!(lab.members(1), ["h1"]);
    assert_eq!(on_each(lab, "k0s version"), [OLD; 3]);
    lab.on(1, "systemctl is-active muster-backup.timer");

    page.section("Run a workload");
    let roll = || page.section("Roll out a change");
    assert_eq!(started(lab, roll), [4, 5]);
    for worker in WORKERS {
        assert!(lab.proc(worker, "cmdline").concat().contains("tier=web"));
        assert_eq!(lab.node(worker)["metadata"]["labels"]["tier"], "web");
    }
    let web = lab.get("/apis/apps/v1/namespaces/default/deployments/web");
    assert_eq!(web.unwrap()["status"]["readyReplicas"], 1);

    let pids = lab.pids();
    page.until("Clean up");
    assert_eq!(lab.pids(), pids);
    assert_serving(lab);
    // Moving it again in each how-to would add a minute, and show nothing new.
    lab.kubectl("delete deployment web");
}

fn change_a_flag(lab: &Lab) {
    let mut page = how_to(lab, "change-a-flag");
    let room = || WORKERS.map(|worker| lab.node(worker)["status"]["capacity"]["pods"].clone());
    let canary = || page.until("Roll it out to the rest");
    assert_eq!(started(lab, canary), [4]);
    assert_eq!(room(), ["200", "110"]);
    assert_eq!(started(lab, || page.finish()), [5]);
    assert_eq!(room(), ["200", "200"]);
    // The file has only this host's address.
    let by_name = lab.muster(&["patch", "--dry-run", "--hosts=h4", "--env=A=1"]);
    assert_eq!(by_name.ok().out.matches("A:").count(), 1);
    lab.assert_converged();
}

fn run_from_ci(lab: &Lab) {
    let mut page = how_to(lab, "run-from-ci");
    let _agent = AgentGuard(lab);
    // The pull request.
    lab.muster(&["patch", "--hosts", &address(5), "--env=GOGC=50"])
        .ok();
    // A runner has nothing in its home, and gets the rest as variables.
    let read = |name: &str| fs::read_to_string(lab.path(name)).unwrap();
    page.export("DEPLOY_KEY", &read("key"));
    page.export("HOST_KEYS", &read("home/.ssh/known_hosts"));
    page.export("GITHUB_ACTOR", "deploy-bot");
    fs::rename(lab.path("home/.ssh"), lab.path("ssh-away")).unwrap();

    let before = lab.snapshot();
    page.until("Apply the plan that was approved");
    assert_eq!(lab.snapshot(), before);
    assert!(read("comment.md").contains("GOGC"));

    assert_eq!(started(lab, || page.finish()), [5]);
    assert!(lab.has_env(5, "GOGC=50"));
    let summary = read("events.jsonl").lines().last().unwrap().to_owned();
    assert_eq!(serde_json::from_str::<Value>(&summary).unwrap()["ok"], true);
    lab.on(1, "grep -rq deploy-bot /var/lib/muster/history");
    fs::rename(lab.path("ssh-away"), lab.path("home/.ssh")).unwrap();
}

/// Installs a package, and makes apt's only source a directory with its next version, which asks
/// for a reboot on h4.
const PUBLISH_AN_UPDATE: &str = r#"mkdir -p /srv/apt/package/DEBIAN; cd /srv/apt
    build() {
      printf 'Package: example\nVersion: %s\nArchitecture: all\nMaintainer: lab\nDescription: example\n' $1 \
        >package/DEBIAN/control
      dpkg-deb --build package example.deb
    }
    build 1; dpkg --install example.deb
    printf '#!/bin/sh\n[ $(uname -n) != h4 ] || touch /run/reboot-required\n' >package/DEBIAN/postinst
    chmod 755 package/DEBIAN/postinst; build 2
    { cat package/DEBIAN/control; echo "Filename: ./example.deb"; echo "Size: $(stat -c %s example.deb)"
      echo "SHA256: $(sha256sum <example.deb | cut -c1-64)"; } >Packages
    rm -f /etc/apt/sources.list.d/*
    echo 'deb [trusted=yes] file:/srv/apt ./' >/etc/apt/sources.list"#;

fn take_a_node_out(lab: &Lab) {
    let mut page = how_to(lab, "take-a-node-out");
    let status = page.until("Put it back");
    assert!(
        status.contains("is held by") && status.contains(": new disk"),
        "{status}"
    );
    assert_eq!(lab.node(4)["spec"]["unschedulable"], true);
    assert_eq!(
        lab.kubectl("get pods -o name --field-selector spec.nodeName=h4"),
        ""
    );

    page.finish();
    assert!(lab.node(4)["spec"]["unschedulable"].is_null());
    assert_serving(lab);
}

fn patch_the_os(lab: &Lab) {
    let mut page = how_to(lab, "patch-the-os");
    on_each(lab, PUBLISH_AN_UPDATE);
    let installed = || on_each(lab, "dpkg-query --show -f '${Version}' example");
    let boots = || on_each(lab, "cat /proc/sys/kernel/random/boot_id");
    let before = boots();
    page.until("Patch the hosts");
    assert_eq!(installed(), ["1"; 3]);

    page.finish();
    assert_eq!(installed(), ["2"; 3]);
    let rebooted = Vec::from_iter(boots().iter().zip(&before).map(|(now, then)| now != then));
    assert_eq!(rebooted, [false, true, false]);
    assert_serving(lab);
}

fn upgrade(lab: &Lab) {
    let page = how_to(lab, "upgrade");
    assert_eq!(started(lab, || page.finish()), [1, 4, 5]);
    let (kubernetes, _) = NEW.split_once('+').unwrap();
    let version = lab.request(1, "GET", "/version", None).unwrap();
    assert!(version.contains(kubernetes), "{version}");
    for worker in WORKERS {
        let version = lab.node(worker)["status"]["nodeInfo"]["kubeletVersion"].to_string();
        assert!(version.contains(kubernetes), "{version}");
    }
    lab.run(&["tar", "-tzf", "before-upgrade.tar.gz"]).ok();
    assert_serving(lab);
}

fn rebuild_a_lab(lab: &Lab) {
    let mut page = how_to(lab, "rebuild-a-lab");
    lab.kubectl("create secret generic unmarked");
    let identity = || lab.get("/api/v1/namespaces/kube-system").unwrap()["metadata"]["uid"].clone();
    let (old_cluster, pids) = (identity(), lab.pids());
    page.until("Rebuild the cluster");
    assert_eq!(lab.pids(), pids);
    lab.on(4, "touch /var/lib/k0s/cache/kept /var/lib/k0s/lost");

    // The requests below carry the old cluster's credentials.
    page.finish();
    assert_ne!(identity(), old_cluster);
    let secret = lab.get("/api/v1/namespaces/default/secrets/site-key");
    assert_eq!(secret.unwrap()["data"]["key"], "ZXhhbXBsZQ==");
    assert_eq!(lab.kubectl("get secrets -o name"), "secret/site-key");
    lab.on(
        4,
        "test -e /var/lib/k0s/cache/kept; test ! -e /var/lib/k0s/lost",
    );
    assert_serving(lab);
}

/// The release page stays down, so a later scenario's new hosts are installed without it too.
fn work_without_internet(lab: &Lab) {
    let mut page = how_to(lab, "work-without-internet");
    page.until("Apply inside the site");
    // Only the archive is carried in.
    lab.on(1, "systemctl stop page");
    fs::remove_dir_all(lab.path("home/.cache")).unwrap();

    let mut printed = String::new();
    let apply = || {
        printed = page.finish();
        String::new()
    };
    assert_eq!(started(lab, apply), [4, 5]);
    assert!(!printed.contains("download"), "{printed}");
    let published = lab.on(1, "sha256sum </srv/bundle-$(k0s version)");
    for worker in WORKERS {
        let bundle = "sha256sum </var/lib/k0s/images/k0s-airgap-bundle.tar";
        assert_eq!(lab.on(worker, bundle), published);
    }
    assert_serving(lab);
}

fn remove_a_worker(lab: &Lab) {
    let mut page = how_to(lab, "remove-a-worker");
    lab.kubectl("cordon h4");
    lab.kubectl("create deployment moved --image=lab.invalid/idle:1");
    lab.kubectl("rollout status deployment/moved --timeout=3m");
    lab.kubectl("uncordon h4");
    let nodes = || lab.kubectl("get pods -l app=moved -o jsonpath={.items[*].spec.nodeName}");
    let pids = lab.pids();
    page.until("Remove it");
    assert_eq!(lab.pids(), pids);
    assert_eq!(nodes(), "h5");

    page.section("Remove it");
    assert_eq!(lab.pids()[..4], pids[..4]);
    assert_bare(lab, 5);
    assert_eq!(lab.kubectl("get nodes -o name"), "node/h4");
    assert_eq!(nodes(), "h4");
    lab.kubectl("delete deployment moved");

    // The worker joins again, for the scenarios that follow.
    assert_eq!(started(lab, || page.finish()), [5]);
    assert_serving(lab);
}

/// A kubelet may be slow to hear of a pod after a restore, so no later scenario starts one.
fn back_up_and_restore(lab: &Lab) {
    let mut page = how_to(lab, "back-up-and-restore");
    let exists = |name: &str| {
        let maps = lab.kubectl("get configmaps -o name");
        maps.lines().any(|map| map == format!("configmap/{name}"))
    };
    lab.kubectl("create configmap earlier");
    let (pids, workers) = (lab.pids(), WORKERS.map(|worker| lab.pid(worker)));
    page.until("Restore it");
    assert_eq!(lab.pids(), pids);
    lab.run(&["tar", "-tzf", "cluster.tar.gz"]).ok();
    lab.on(1, "systemctl is-active muster-backup.timer");

    lab.kubectl("delete configmap earlier");
    lab.kubectl("create configmap later");
    page.finish();
    assert_eq!(["earlier", "later"].map(exists), [true, false]);
    assert_eq!(WORKERS.map(|worker| lab.pid(worker)), workers);
    lab.on(1, "ls /var/lib/muster/before-restore-*.tar.gz");
    lab.assert_converged();
    assert_serving(lab);
}

/// What the reader does in an editor.
fn edit_host_list(lab: &Lab, edit: impl FnOnce(&mut Vec<Value>)) {
    let path = lab.path("k0sctl.yaml");
    let mut file: Value = serde_saphyr::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
    edit(file["spec"]["hosts"].as_array_mut().unwrap());
    fs::write(path, serde_saphyr::to_string(&file).unwrap()).unwrap();
}

/// As the page asks of those who come from the tutorial.
fn grow_to_three_controllers(lab: &Lab) {
    edit_host_list(lab, |hosts| {
        for host in [2, 3] {
            let mut entry = hosts[0].clone();
            entry["ssh"]["address"] = address(host).into();
            hosts.insert(host - 1, entry);
        }
    });
    lab.muster(&["apply"]).ok();
    assert_eq!(lab.members(1), ["h1", "h2", "h3"]);
}

fn replace_a_controller(lab: &Lab) {
    let mut page = how_to(lab, "replace-a-controller");
    grow_to_three_controllers(lab);
    page.until("Read the plan");
    // The page has its reader copy the old controller's entry.
    edit_host_list(lab, |hosts| {
        let mut entry = hosts[2].clone();
        entry["ssh"]["address"] = address(6).into();
        entry["reset"] = false.into();
        hosts.push(entry);
    });
    let replace = || page.until("Check that it worked");
    assert_eq!(started(lab, replace), [6]);
    assert_eq!(lab.members(6), ["h1", "h2", "h6"]);
    assert!(lab.request(6, "GET", "/readyz", None).is_some());
    assert_bare(lab, 3);

    edit_host_list(lab, |hosts| drop(hosts.remove(2)));
    page.finish();
    assert_serving(lab);
}

fn assert_bare(lab: &Lab, host: usize) {
    assert_eq!(lab.pid(host), "0");
    let remains = "ls -d /var/lib/k0s /usr/local/bin/k0s /etc/systemd/system/k0s* /etc/systemd/system/muster* 2>/dev/null || true";
    assert_eq!(lab.on(host, remains), "", "on h{host}");
}

fn the_tutorial_cleans_up(lab: &Lab) {
    require_cluster(lab);
    Reader::open(lab, TUTORIAL).section("Clean up");
    for host in lab.listed() {
        assert_bare(lab, host);
    }
}
