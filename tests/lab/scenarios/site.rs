//! A private site: no internet, a registry of its own, and a file with groups.

use serde_json::{Value, json};

use crate::harness::{DISABLED, Lab, NEW, OLD, Ran, address, eventually};
use crate::release_page;
use crate::runner::Suite;

const WORKER: usize = 2;
const REGISTRY: &str = "10.77.0.11:5000";
const PASSWORD: &str = "open-sesame";
const CTR: &str = "ctr -a /run/k0s/containerd.sock -n k8s.io";

pub fn suite() -> Suite {
    crate::suite!(
        set_up: an_install_needs_a_filled_cache_and_no_server,
        a_pod_pulls_through_a_mirror_with_a_password,
        a_node_pulls_a_system_image_before_a_controller_moves,
        a_mirror_that_leaves_the_file_is_no_longer_used,
        an_upgrade_needs_no_server_and_the_old_bundle_leaves,
        rewriting_the_file_with_groups_plans_no_change,
    )
}

fn set_up() -> Lab {
    let lab = Lab::cluster("site", 1, 1);
    release_page::serve(&lab, &[OLD, NEW]);
    lab.edit_hosts(lab.listed(), |host| host["files"] = json!([]));
    lab.add_flag([WORKER], "--kubelet-extra-args=--max-pods=50 --v=1");
    lab.edit(|spec| {
        spec["k0s"]["version"] = OLD.into();
        spec["options"]["airgap"] = true.into();
    });
    lab
}

fn an_install_needs_a_filled_cache_and_no_server(lab: &Lab) {
    let online = |args: &[&str]| Ran::of(release_page::muster(lab, args).spawn().unwrap());
    for version in [OLD, NEW] {
        let fetch = [
            "fetch",
            "--k0s-version",
            version,
            "--arch",
            release_page::architecture(),
        ];
        assert_eq!(online(&fetch).ok().out.lines().count(), 2);
    }
    lab.on(1, "systemctl stop page");

    online(&["apply", "--k0s-version", "v1.33.13"]).fails(&["muster fetch"]);
    assert_eq!(lab.pids(), ["0", "0"]);
    lab.create();
    lab.deploy(1, 0);
}

fn an_upgrade_needs_no_server_and_the_old_bundle_leaves(lab: &Lab) {
    let bundles = || lab.on(WORKER, "cd /var/lib/k0s/images; cat $(ls -A) | sha256sum");
    assert_eq!(
        bundles(),
        lab.on(1, &format!("sha256sum </srv/bundle-{OLD}"))
    );
    lab.edit(|spec| spec["k0s"]["version"] = NEW.into());
    assert_eq!(lab.apply_restarts(), [1, 1]);
    assert_eq!(
        bundles(),
        lab.on(1, &format!("sha256sum </srv/bundle-{NEW}"))
    );
    assert!(
        NEW.starts_with(
            &lab.node(WORKER)["status"]["nodeInfo"]["kubeletVersion"]
                .as_str()
                .unwrap()[..7]
        )
    );
    lab.assert_tidy();
}

fn rewriting_the_file_with_groups_plans_no_change(lab: &Lab) {
    let before = lab.snapshot();
    lab.edit(|spec| {
        spec["groups"] = json!({
            "all": {"ssh": {"keyPath": lab.path("key")}},
            "controller": {"installFlags": [DISABLED]},
            "worker": {"installFlags": ["--kubelet-extra-args=--max-pods=110 --v=1"]},
            "small": {"role": "worker", "installFlags": ["--kubelet-extra-args=--max-pods=50"]},
        });
        spec["hosts"] = json!([
            {"role": "controller", "ssh": {"address": address(1)}},
            {"groups": ["small"], "ssh": {"address": address(WORKER)}},
        ]);
    });
    lab.apply();
    assert_eq!(lab.snapshot(), before);
    assert_eq!(
        lab.muster(&["exec", "--hosts", "small", "--", "hostname"])
            .ok()
            .out
            .matches("h1")
            .count(),
        0
    );
}

fn start_registry(lab: &Lab) {
    let config = json!({
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": "/srv/images"}},
        "http": {"addr": ":5000", "tls": {"certificate": "/srv/page.pem", "key": "/srv/page.key"}},
        "auth": {"htpasswd": {"realm": "lab", "path": "/srv/users"}},
    });
    lab.on(
        1,
        &format!(
            r#"echo '{config}' >/srv/registry.yaml
        perl -e 'print "puller:", crypt("{PASSWORD}", q($2y$05$) . "a" x 22), "\n"' >/srv/users
        systemd-run -q -u registry /opt/lab/tools/docker-registry serve /srv/registry.yaml"#
        ),
    );
    eventually("the registry listens", || {
        lab.try_on(1, "ss -ltn | grep -q :5000").code == 0
    });
    for name in ["mirrored", "direct", "pause"] {
        let push = format!("{CTR} images push --tlscacert /etc/page-ca.pem -u puller:{PASSWORD}");
        lab.on(
            WORKER,
            &format!("{push} {REGISTRY}/team/{name}:1 lab.invalid/idle:1 >/dev/null"),
        );
    }
}

/// What becomes of a pod with this image: `running`, or why it waits.
fn pull(lab: &Lab, image: &str) -> String {
    let container = json!({"name": "c", "image": image, "imagePullPolicy": "Always"});
    let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 0});
    lab.kubectl_apply(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "puller"}, "spec": spec}),
    );
    let mut state = Value::Null;
    eventually("the pull has ended", || {
        let pod = lab
            .get("/api/v1/namespaces/default/pods/puller")
            .unwrap_or_default();
        state = pod["status"]["containerStatuses"][0]["state"].clone();
        state["running"].is_object() || state["waiting"]["message"].is_string()
    });
    lab.kubectl("delete pod puller");
    state["waiting"]["message"]
        .as_str()
        .unwrap_or("running")
        .to_owned()
}

fn a_pod_pulls_through_a_mirror_with_a_password(lab: &Lab) {
    start_registry(lab);
    let set_password = |password: &str| {
        lab.edit(|spec| {
            spec["options"]["registries"] = json!({
                "private.invalid": {"mirrors": [REGISTRY]},
                REGISTRY: {"username": "puller", "password": password, "ca": "page-ca.pem"},
            })
        })
    };
    set_password("a-wrong-one");
    assert_eq!(lab.apply_restarts(), [0, 1]);
    assert_ne!(pull(lab, "private.invalid/team/mirrored:1"), "running");

    set_password(PASSWORD);
    let ran = lab.muster(&["apply", "--debug"]).ok();
    assert_eq!(pull(lab, "private.invalid/team/mirrored:1"), "running");
    assert_eq!(pull(lab, &format!("{REGISTRY}/team/direct:1")), "running");

    let encoded = lab.on(1, &format!("printf puller:{PASSWORD} | base64"));
    assert!(
        ![PASSWORD, &encoded]
            .iter()
            .any(|secret| ran.out.contains(secret) || ran.err.contains(secret))
    );
    let search = format!(
        "su ops -c 'grep -rls -D skip -e {PASSWORD} -e {encoded} /etc/k0s /run/k0s/*.toml /var/lib/muster /var/lib/k0s/kubelet' || true"
    );
    assert_eq!(lab.on(WORKER, &search), "");
}

/// A hook stops the upgrade at the controller's turn.
fn a_node_pulls_a_system_image_before_a_controller_moves(lab: &Lab) {
    let image = "private.invalid/team/pause";
    let is_there = || {
        lab.on(WORKER, &format!("{CTR} images list -q"))
            .contains(image)
    };
    let before = lab.pids();
    assert!(!is_there());
    lab.restoring_the_file(|| {
        lab.edit(|spec| {
            spec["k0s"]["version"] = NEW.into();
            let images = &mut spec["k0s"]["config"]["spec"]["images"];
            images["pause"] = json!({"image": image, "version": "1"});
            images["default_pull_policy"] = "IfNotPresent".into();
            spec["hosts"][0]["hooks"] = json!({"upgrade": {"before": ["echo not yet >&2; false"]}});
        });
        lab.muster(&["apply", "--skip-preflight=rehearsal"])
            .fails(&["not yet"]);
    });
    assert!(is_there());
    assert_eq!(lab.pids(), before);
}

fn a_mirror_that_leaves_the_file_is_no_longer_used(lab: &Lab) {
    lab.edit(|spec| spec["options"]["registries"] = Value::Null);
    assert_eq!(lab.apply_restarts(), [0, 1]);
    assert!(pull(lab, "private.invalid/team/mirrored:1").contains("https://private.invalid/"));
    assert_eq!(
        lab.on(
            WORKER,
            "find /etc/k0s/registries /var/lib/k0s/kubelet/config.json -type f 2>/dev/null || true"
        ),
        ""
    );
}
